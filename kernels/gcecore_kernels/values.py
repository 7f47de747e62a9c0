"""Naming a bad value, where the host can see it. Kernels only find that there is one."""

from numbers import Real

import numpy as np


def check_settings(q: object, threshold: object) -> None:
    """None stands for a value that is absent, or that cannot be seen from the host."""
    if q is not None and not 0 <= _number("q", q) <= 1:
        raise ValueError(f"q must be in [0, 1], not {q}")
    if threshold is not None and not 0 < _number("threshold", threshold) < 1:
        raise ValueError(f"threshold must be in (0, 1), not {threshold}")


def _number(name: str, value: object) -> float:
    if type(value) is float or isinstance(value, Real) or getattr(value, "shape", None) == ():
        return value  # type: ignore[return-value]
    raise TypeError(f"{name} must be a single number, not {type(value).__name__}")


def check_offsets(offsets: np.ndarray, slots: int) -> None:
    if offsets[0] != 0:
        raise ValueError(f"offsets must start at 0, not {offsets[0]}")
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = int(falls.argmax())
        raise ValueError(f"offsets must never fall, but offsets[{at}:{at + 2}] is {offsets[at : at + 2].tolist()}")
    if offsets[-1] > slots:
        raise ValueError(f"offsets end at {offsets[-1]}, past the {slots} entries of labels")


def check_votes(
    labels: np.ndarray, offsets: np.ndarray | None, classes: int, annotators: np.ndarray | None = None, rows: int = 0,
    ignore_index: float | None = None,
) -> None:  # fmt: skip
    """Raise an error that names the first bad offset, label or annotator, if there is one. Annotators broadcast."""
    if offsets is not None:
        check_offsets(offsets, labels.size)
        labels, annotators = labels[: offsets[-1]], None if annotators is None else annotators[: offsets[-1]]
    ignored = -1 if ignore_index is None else int(ignore_index)
    if labels.size and labels.max() >= classes and (strays := (labels >= classes) & (labels != ignored)).any():
        at = _first(strays)
        raise ValueError(
            f"labels{list(at)} is {labels[at]}, but class_logits has only K = {classes} classes"
            + f". If it means no vote, pass ignore_index={labels[at]}" * (int(labels[at]) in (255, 65_535))
        )
    if annotators is not None and (is_unknown := (annotators < 0) | (annotators >= rows)).any():
        strays = (labels >= 0) & (labels != ignored) & is_unknown
        if strays.any():
            at = tuple(np.remainder(_first(strays)[labels.ndim - annotators.ndim :], annotators.shape).tolist())
            raise ValueError(
                f"annotators{list(at)} is {annotators[at]}, but the codes are from 0 to R - 1 = {rows - 1}"
            )


def _first(marks: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(marks.argmax(), marks.shape)))


def check_rows(rows: np.ndarray, items: int) -> None:
    if rows.size and rows.max() >= items:
        at = _first(rows >= items)
        raise ValueError(f"rows{list(at)} is {rows[at]}, but the votes have only {items:,} items, numbered from 0")

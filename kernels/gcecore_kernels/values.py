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
    labels: np.ndarray, offsets: np.ndarray | None, classes: int, annotators: np.ndarray | None = None, rows: int = 0
) -> None:
    """Raise an error that names the first bad offset, label or annotator, if there is one."""
    if offsets is not None:
        check_offsets(offsets, labels.size)
        labels = labels[: offsets[-1]]
    if labels.size and labels.max() >= classes:
        at = np.argwhere(labels >= classes)[0].tolist()
        raise ValueError(f"labels{at} is {labels[tuple(at)]}, but class_logits has only K = {classes} classes")
    if annotators is not None:
        annotators = annotators[: len(labels)]
        if (strays := (labels >= 0) & ((annotators < 0) | (annotators >= rows))).any():
            at = np.argwhere(strays)[0].tolist()
            raise ValueError(
                f"annotators{at} is {annotators[tuple(at)]}, but the codes are from 0 to R - 1 = {rows - 1}"
            )


def check_rows(rows: np.ndarray, items: int) -> None:
    if rows.size and rows.max() >= items:
        at = int((rows >= items).argmax())
        raise ValueError(f"rows[{at}] is {rows[at]}, but the votes have only {items:,} items, whose rows start at 0")

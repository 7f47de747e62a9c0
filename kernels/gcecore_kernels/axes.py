"""The shapes that a loss takes, beyond (N, K). Written once, for every framework.

One axis holds an array's *columns*: its classes, votes or features. Every place along the others is an item.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import values
from .arrays import Array
from .call import MAX_CLASSES, Shapes, show
from .op import ANNOTATORS, CLASS_LOGITS, LABELS, OFFSETS, WEIGHTS, Op

Shape = tuple[int, ...]
Arguments = Sequence[Any]  # one for each of an operation's inputs


class Axes(NamedTuple):
    """The options that every loss has. See `gcecore.tgce_loss`."""

    axis: int | None = None
    ignore_index: int | None = None
    class_weights: Any = None
    binary: bool = False


PLAIN = Axes()


def shape_of(x: object) -> Shape:
    return tuple(getattr(x, "shape", ()))


def with_axis(shape: Sequence[Any], axis: int, size: object) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis:])


def without_axis(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def is_plain(arguments: Arguments, axes: Axes) -> bool:
    """Whether the operation can be given these as they are. If anything is wrong with them, it will say so."""
    if not (axes.axis is None and axes.ignore_index is None and axes.class_weights is None and axes.binary is False):
        return False
    labels = getattr(arguments[LABELS], "shape", ())
    if len(labels) != 2:
        return len(labels) < 2
    for x in arguments[ANNOTATORS : WEIGHTS + 1]:  # noqa: SIM110  a generator costs a small call too much
        if x is not None and getattr(x, "shape", labels) != labels:
            return False
    return True


def check_axes(axis: object, ignore_index: object, binary: object) -> None:
    for name, value in (("axis", axis), ("ignore_index", ignore_index)):
        if value is not None and (isinstance(value, bool) or not isinstance(value, (int, np.integer))):
            raise TypeError(f"{name} must be a whole number or None, not {type(value).__name__}")
        if value is not None and value >= 2**31:
            raise ValueError(f"{name} must be below 2^31, not {value}")
    if not isinstance(binary, bool):
        raise TypeError(f"binary must be True or False, not {type(binary).__name__}")


def place_of(axis: int | None, rank: int) -> int:
    """Counted from the first axis. None is the last."""
    if axis is not None and not -rank <= axis < rank:
        raise ValueError(f"axis must be from {-rank} to {rank - 1}, for arrays of {rank} axes, not {axis}")
    return rank - 1 if axis is None else int(axis) % rank


def as_one_vote[A: Array](labels: A | None, class_logits: object, axes: Axes) -> tuple[A, Axes]:
    """One label an item, with an axis for its votes. Single logits need no `axis`."""
    check_axes(axes.axis, axes.ignore_index, axes.binary)
    given, logits = shape_of(labels), shape_of(class_logits)
    if labels is None or not given or not (len(given) + 1 == len(logits) or (axes.binary and given == logits)):
        wanted = "the shape of class_logits" + ", less its class axis" * (not axes.binary)
        raise ValueError(f"labels must be an array of {wanted}, not {given}: class_logits has shape {logits}")
    if axes.binary and given == logits:
        axes = axes._replace(axis=-1)
    elif axes.axis is None and len(logits) > 2:
        raise ValueError(f"class_logits has shape {logits}, so axis must say where the classes are")
    return labels[(slice(None),) * place_of(axes.axis, len(given) + 1) + (None,)], axes  # type: ignore[return-value]


class Fitted(NamedTuple):
    """Shapes that fit each other."""

    axis: int
    items: Shape
    classes: int
    shapes: dict[int, Shape]  # by place, of each array that has columns: with every axis, be it of length 1


def shapes_in(arguments: Arguments, axes: Axes) -> Shapes:
    """What `fit` takes: the arguments' shapes, and then that of the class weights."""
    check_axes(axes.axis, axes.ignore_index, axes.binary)
    return tuple([None if x is None else getattr(x, "shape", ()) for x in (*arguments, axes.class_weights)])


def fit(op: Op, shapes: Shapes, given_axis: int | None, binary: bool) -> Fitted:
    """Check the shapes. An error shows those that were expected."""
    *given, class_weights = [None if shape is None else tuple(shape) for shape in shapes]
    logits, labels, is_padded = given[CLASS_LOGITS] or (), given[LABELS] or (), given[OFFSETS] is None
    if len(labels) < 2 if is_padded else len(labels) != 1:
        raise ValueError(f"labels must have an axis for the votes, or shape (M,) together with offsets, not {labels}")
    if given_axis is None and len(labels) > 2:
        raise ValueError(
            f"labels has shape {labels}, so axis must say where the classes and the votes are: "
            "axis=1 for (B, K, H, W) and (B, A, H, W), or axis=-1 for (B, T, K) and (B, T, A)"
        )
    rank = max(len(labels), 2)
    if is_padded and len(logits) == rank + 1:
        raise ValueError(
            f"labels must have as many axes as class_logits, {logits}, with the votes in place of the classes, "
            f"not shape {labels}. For one label an item, use gce_loss"
        )
    axis = place_of(given_axis, rank)
    full = with_axis(logits, axis, 1) if binary and len(logits) == rank - 1 else logits
    if len(full) != rank or not (full[axis] == 1 if binary else 2 <= full[axis] <= MAX_CLASSES):
        seen = without_axis(labels, axis) if is_padded else ("N",)
        several = "" if binary else f"{show(with_axis(seen, axis, 'K'))} with K from 2 to 2^24, or "
        raise ValueError(f"class_logits must have shape {several}{show(seen)} with binary=True, not {logits}")
    items, classes, fitted = without_axis(full, axis), max(full[axis], 2), {CLASS_LOGITS: full}
    if class_weights is not None and class_weights != (classes,):
        raise ValueError(f"class_weights must have shape ({classes},), not {class_weights}")
    if not is_padded and given[OFFSETS] != (items[0] + 1,):
        raise ValueError(f"offsets must have shape ({items[0] + 1},), not {given[OFFSETS]}")

    for place, declared in enumerate(op.inputs):
        name, shape, is_by_vote = declared.name, given[place], declared.axes == ("votes",)
        if shape is None or not (is_by_vote or declared.axes == ("N", "D")):
            continue
        if is_by_vote and not is_padded:
            if shape != labels:
                raise ValueError(f"{name} must have the shape of labels, {labels}, not {shape}")
        elif is_by_vote and place != LABELS:
            fitted[place] = _broadcast_shape(name, shape, labels, axis)
        elif len(shape) == rank and without_axis(shape, axis) == items:
            fitted[place] = shape
        else:
            wanted = show(with_axis(items, axis, "A" if is_by_vote else "D"))
            raise ValueError(f"{name} must have shape {wanted}, not {shape}: class_logits has shape {logits}")
    return Fitted(axis, items, classes, fitted)


def _broadcast_shape(name: str, shape: Shape, labels: Shape, axis: int) -> Shape:
    """As in NumPy, but a short shape must reach the votes' axis: (A,) would run along the width of a mask."""
    full = (1,) * (len(labels) - len(shape)) + shape
    is_long_enough = len(labels) - axis <= len(shape) <= len(labels)
    if is_long_enough and all(size == 1 or size == whole for size, whole in zip(full, labels, strict=True)):
        return full
    example = with_axis((1,) * (len(labels) - 1), axis, labels[axis])
    raise ValueError(
        f"{name} must have the shape of labels, {labels}, or one that broadcasts to it, such as {example}, not {shape}"
    )


def check_votes(op: Op, arguments: Arguments, axes: Axes, as_numpy: Callable[[Any], np.ndarray]) -> None:
    """Name the first bad value, by its place in the user's own array."""
    classes = fit(op, shapes_in(arguments, axes), axes.axis, axes.binary).classes
    labels = as_numpy(arguments[LABELS])
    offsets, annotators = (x if x is None else as_numpy(x) for x in (arguments[OFFSETS], arguments[ANNOTATORS]))
    tables = [shape_of(x) for x, declared in zip(arguments, op.inputs, strict=True) if declared.is_table]
    rows = max([shape[0] for shape in tables if shape], default=0)
    values.check_votes(labels, offsets, classes, annotators, rows, axes.ignore_index)

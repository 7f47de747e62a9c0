"""From arrays with any number of axes to rows of items, which every operation takes. It copies what does not lie so."""

from math import prod
from types import ModuleType
from typing import Any

from .arrays import Array, Framework
from .axes import Arguments, Axes, Fitted, fit, shape_of, shapes_in
from .op import ANNOTATORS, CLASS_LOGITS, LABELS, OFFSETS, WEIGHTS, Op


def moved[A: Array](xp: ModuleType, x: A, axis: int, place: int) -> A:
    return x if axis == place else xp.moveaxis(x, axis, place)


def in_rows(
    framework: Framework, op: Op, real: Any, given: Arguments, axes: Axes, fitted: Fitted, is_mean: bool
) -> list[Any]:
    """The arrays have every axis, and the labels are of a signed type."""
    xp, arrays, size = framework.xp, list(given), prod(fitted.items)
    for place, shape in fitted.shapes.items():
        whole = fitted.shapes[LABELS] if op.inputs[place].axes == ("votes",) else shape
        x = arrays[place] if shape == whole else xp.broadcast_to(arrays[place], whole)
        arrays[place] = xp.reshape(moved(xp, x, fitted.axis, len(fitted.items)), (size, whole[fitted.axis]))
    if axes.binary:
        arrays[CLASS_LOGITS] = xp.concatenate([xp.zeros_like(arrays[CLASS_LOGITS]), arrays[CLASS_LOGITS]], axis=1)
    if axes.ignore_index is not None:
        arrays[LABELS] = xp.where(arrays[LABELS] == axes.ignore_index, -1, arrays[LABELS])
    if axes.class_weights is not None:
        worth = worth_of(framework, real, arrays[LABELS], arrays[OFFSETS], axes._replace(ignore_index=None))
        if is_mean:  # the kernels divide by the number of votes, and the mean is over their worth
            votes = xp.sum(worth_of(framework, real, arrays[LABELS], arrays[OFFSETS], Axes()))
            worth = worth * (votes / xp.where(xp.sum(worth) == 0, 1.0, xp.sum(worth)))
        arrays[WEIGHTS] = worth if arrays[WEIGHTS] is None else worth * framework.cast(arrays[WEIGHTS], real)
    return arrays


def worth_of(framework: Framework, real: Any, labels: Array, offsets: Array | None, axes: Axes) -> Array:
    """What each slot counts for in a mean: its vote's class weight, or 0. The labels are of a signed type."""
    xp, is_vote = framework.xp, labels >= 0
    if axes.ignore_index is not None:
        is_vote = is_vote & (labels != axes.ignore_index)
    if offsets is not None:
        is_vote = is_vote & (framework.arange(labels.shape[0], labels) < offsets[-1])
    if axes.class_weights is None:
        return framework.cast(is_vote, real)
    weights = framework.cast(axes.class_weights, real)
    return xp.where(is_vote, framework.take_rows(weights, xp.clip(labels, 0, weights.shape[0] - 1)), 0.0)


def grid_in_rows(framework: Framework, op: Op, real: str, given: Arguments, is_mean: bool) -> list[Any]:
    """A grid's call as one of `op`, which takes rows."""
    xp, (*arrays, matrices, class_weights, ignore_index) = framework.xp, given
    for place, x in enumerate(arrays):
        if len(shape_of(x)) == 4:
            outer, before, inner, after = x.shape
            arrays[place] = xp.reshape(xp.moveaxis(x, 1, 2), (outer, inner, before * after))
    if arrays[LABELS].dtype.itemsize < 4:
        arrays[LABELS] = framework.cast(arrays[LABELS], "int32")
    if matrices is not None:  # each column of each outer place is an annotator
        outer, width, *square = matrices.shape
        arrays[ANNOTATORS] = xp.reshape(framework.arange(outer * width, matrices), (outer, 1, width))
        arrays.append(xp.reshape(matrices, (-1, *square)))
    axes = Axes(-1, None, class_weights, bool(arrays[CLASS_LOGITS].shape[-1] == 1))
    fitted = fit(op, shapes_in(arrays, axes), -1, axes.binary)
    return in_rows(framework, op, real, arrays, axes._replace(ignore_index=ignore_index), fitted, is_mean)

"""From arrays with any number of axes to those that an operation takes: rows of items, or a grid of them.

Rows are a copy, unless the arrays already lie so. A grid is a view, which only some operations have kernels for.
"""

from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Framework
from .axes import Arguments, Axes, Fitted, Shape, fit, shape_of, with_axis, without_axis
from .call import Plan, choose_backend, coerce, make_plan, reduction_code
from .op import (
    CLASS_LOGITS,
    LABELS,
    MEAN,
    OFFSETS,
    RELIABILITY_LOGITS,
    WEIGHTS,
    Backend,
    Input,
    Op,
    Reduction,
    Signature,
)

LONGEST_GRID_ROW = 64  # logits that lie in longer rows suit the kernels for rows

_CLASS_WEIGHTS = Signature([Input("constants", ("K",), "class_weights")])  # to check their type by


class Arranged(NamedTuple):
    op: Op
    arguments: list[Any]
    fitted: Fitted
    spans: dict[int, Shape]  # by place: the items that an argument now has entries for, with 1 where it broadcasts

    def shaped[A: Array](self, xp: ModuleType, loss: A) -> A:
        """Losses by item get the items' shape."""
        return xp.reshape(loss, self.fitted.items) if len(loss.shape) else loss

    def restored(self, place: int, gradient: np.ndarray, original: np.ndarray) -> np.ndarray:
        """NumPy's gradient by an argument, as that by the user's own array."""
        if place not in self.spans:
            return gradient
        axis, given = self.fitted.axis, self.fitted.shapes[place]
        rows = columns_last(np, gradient) if self.op.in_rows else gradient
        rows = rows[..., 1:] if place == CLASS_LOGITS and rows.shape[-1] > given[axis] else rows
        whole = np.moveaxis(rows.reshape(*self.spans[place], rows.shape[-1]), -1, axis)
        summed = tuple(at for at, size in enumerate(given) if size != whole.shape[at])
        dtype = original.dtype if "float" in original.dtype.name else whole.dtype
        return np.asarray(whole.sum(summed, np.float64) if summed else whole, dtype).reshape(original.shape)


def arrange(
    framework: Framework, op: Op, plan: Plan, arguments: Arguments, axes: Axes, reduction: Reduction, backend: Backend
) -> Arranged:
    """The same loss, as a call that `is_plain`. The items keep their order. The plan is that of these arguments."""
    fitted, arrays = fit(op, arguments, axes), list(arguments)
    if axes.class_weights is not None:
        make_plan(framework, _CLASS_WEIGHTS, (axes.class_weights.dtype,), plan.real, "int32")
    for place, shape in fitted.shapes.items():
        start = (slice(None),) * fitted.axis if place == CLASS_LOGITS else ()
        if added := len(shape) - len(shape_of(arrays[place])):
            arrays[place] = arrays[place][start + (None,) * added]
    is_fused = choose_backend(backend, "cpu") != "reference"
    if is_fused and op.in_grid and arrays[OFFSETS] is None and 0 not in fitted.shapes[LABELS]:
        places = {place: _place_in_memory(framework, arrays[place], fitted.axis) for place in fitted.shapes}
        if places[CLASS_LOGITS] < len(fitted.items) or fitted.classes <= LONGEST_GRID_ROW:
            return _in_grid(framework, op.in_grid, plan.real, arrays, axes, fitted, places)
    arrays = coerce(framework, plan._replace(casts=tuple([x for x in plan.casts if x[0] == LABELS])), arrays)
    arrays = in_rows(framework, op, plan.real, arrays, axes, fitted, reduction_code(reduction) == MEAN)
    return Arranged(op, arrays, fitted, dict.fromkeys(fitted.shapes, fitted.items))


def in_rows(
    framework: Framework, op: Op, real: Any, given: Arguments, axes: Axes, fitted: Fitted, is_mean: bool
) -> list[Any]:
    """The arrays have every axis, and the labels are of a signed type."""
    xp, arrays, size = framework.xp, list(given), prod(fitted.items)
    for place, shape in fitted.shapes.items():
        whole = fitted.shapes[LABELS] if op.inputs[place].axes == ("votes",) else shape
        x = arrays[place] if shape == whole else xp.broadcast_to(arrays[place], whole)
        arrays[place] = xp.reshape(xp.moveaxis(x, fitted.axis, -1), (size, whole[fitted.axis]))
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


def _place_in_memory(framework: Framework, x: Array, axis: int) -> int:
    """Where the columns' axis must go for an array to lie in order. If nowhere, the array will be copied."""
    for place in reversed(range(len(x.shape))) if framework.is_contiguous else ():
        if framework.is_contiguous(framework.xp.moveaxis(x, axis, place)):  # type: ignore[misc]
            return place
    return axis


def _cut(fitted: Fitted, places: dict[int, int]) -> int:
    """How many of the items' axes are outer ones: those before the columns, or else so that broadcasts are kept."""
    last = len(fitted.items)
    for place in (CLASS_LOGITS, LABELS):
        if places[place] < last:
            return places[place]
    cut, spans = 0, [without_axis(shape, fitted.axis) for shape in fitted.shapes.values()]
    long = [at for at in range(last) if fitted.items[at] != 1]
    for before, at in zip(long, long[1:], strict=False):  # noqa: RUF007  torch.compile cannot trace `pairwise`
        cut = at if any((span[before] == 1) != (span[at] == 1) for span in spans) else cut
    return cut


def _in_grid(
    framework: Framework, op: Op, real: str, arrays: list[Any], axes: Axes, fitted: Fitted, places: dict[int, int]
) -> Arranged:
    """An array that broadcasts along only some of the outer axes, or of the inner ones, is expanded along those."""
    xp, axis, cut, spans = framework.xp, fitted.axis, _cut(fitted, places), {}
    for place, shape in fitted.shapes.items():
        x, span, columns = arrays[place], without_axis(shape, axis), shape[axis]
        outer = span[:cut] if prod(span[:cut]) == 1 else fitted.items[:cut]
        inner = span[cut:] if prod(span[cut:]) == 1 else fitted.items[cut:]
        spans[place] = (*outer, *inner)
        if place == RELIABILITY_LOGITS and shape != fitted.shapes[LABELS]:  # its gradient is a long sum
            x = framework.cast(x, real)
        if spans[place] != span:
            x = xp.broadcast_to(x, with_axis(spans[place], axis, columns))
        if places[place] == len(fitted.items):
            arrays[place] = xp.reshape(xp.moveaxis(x, axis, -1), (prod(outer), 1, prod(inner), columns))
        else:
            arrays[place] = xp.reshape(xp.moveaxis(x, axis, cut), (prod(outer), columns, prod(inner), 1))
    ignore_index = -1.0 if axes.ignore_index is None else float(axes.ignore_index)
    return Arranged(op, [*arrays, axes.class_weights, ignore_index], fitted, spans)


def columns_last[A: Array](xp: ModuleType, x: A) -> A:
    """An array of a grid as (outer, inner, columns)."""
    outer, before, inner, after = x.shape
    return xp.reshape(xp.moveaxis(x, 1, 2), (outer, inner, before * after))


def grid_in_rows(framework: Framework, op: Op, real: str, given: Arguments, is_mean: bool) -> list[Any]:
    """A grid's call as one of `op`, which takes rows."""
    *arrays, class_weights, ignore_index = (
        columns_last(framework.xp, x) if len(shape_of(x)) == 4 else x for x in given
    )
    if arrays[LABELS].dtype.itemsize < 4:
        arrays[LABELS] = framework.cast(arrays[LABELS], "int32")
    axes = Axes(-1, None, class_weights, bool(arrays[CLASS_LOGITS].shape[-1] == 1))
    return in_rows(
        framework, op, real, arrays, axes._replace(ignore_index=ignore_index), fit(op, arrays, axes), is_mean
    )

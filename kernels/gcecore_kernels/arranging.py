"""From arrays with any number of axes to those that an operation takes: rows of items, or a grid of them.

Rows are a copy, unless the arrays already lie so. A grid is a view, which only some operations have kernels for.
"""

from math import prod
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Framework
from .axes import Arguments, Axes, Fitted, Shape, fit, shape_of, shapes_in, with_axis, without_axis
from .call import Plan, Shapes, choose_backend, coerce, make_plan, reduction_code, remembering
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


class Move(NamedTuple):
    """How an array comes to lie in a grid."""

    span: Shape  # the items that it has entries for, with 1 where it broadcasts
    expanded: Shape | None  # its shape, if it broadcasts along only some of the outer axes, or of the inner ones
    place: int  # of the columns' axis in memory
    shape: Shape  # in the grid


class Arranged(NamedTuple):
    op: Op
    arguments: list[Any]
    fitted: Fitted
    moves: dict[int, Move]  # by place. There are none for rows

    def shaped[A: Array](self, xp: ModuleType, loss: A) -> A:
        """Losses by item get the items' shape."""
        return xp.reshape(loss, self.fitted.items) if len(loss.shape) else loss

    def restored(self, place: int, gradient: np.ndarray, original: np.ndarray) -> np.ndarray:
        """NumPy's gradient by an argument, as that by the user's own array."""
        if place not in self.fitted.shapes:
            return gradient
        axis, items, given = self.fitted.axis, self.fitted.items, self.fitted.shapes[place]
        if move := self.moves.get(place):
            whole = _moved(np, gradient.reshape(with_axis(move.span, move.place, given[axis])), move.place, axis)
        else:
            rows = gradient[:, 1:] if place == CLASS_LOGITS and given[axis] == 1 else gradient
            whole = _moved(np, rows.reshape(*items, rows.shape[1]), len(items), axis)
        if whole.shape != given:
            whole = np.sum(whole, tuple(np.flatnonzero(np.not_equal(given, whole.shape))), np.float64)
        return np.asarray(whole, original.dtype if original.dtype.kind not in "biu" else gradient.dtype).reshape(
            original.shape
        )


def _moved[A: Array](xp: ModuleType, x: A, axis: int, place: int) -> A:
    return x if axis == place else xp.moveaxis(x, axis, place)


def arrange(
    framework: Framework, op: Op, plan: Plan, arguments: Arguments, axes: Axes, reduction: Reduction, backend: Backend,
    is_traced: bool = False,
) -> Arranged:  # fmt: skip
    """The same loss, as a call that `is_plain`. The items keep their order. The plan is that of these arguments."""
    shapes, arrays, may_be_grid = (
        shapes_in(arguments, axes),
        list(arguments),
        choose_backend(backend, "cpu") != "reference",
    )
    strides = framework.strides and tuple(
        [framework.strides(x) if shape else () for x, shape in zip(arrays, shapes, strict=False)]
    )
    fitted, moves = (_lay_out if is_traced else _remembered)(op, shapes, strides, axes.axis, axes.binary, may_be_grid)
    if axes.class_weights is not None:
        make_plan(framework, _CLASS_WEIGHTS, (axes.class_weights.dtype,), plan.real, "int32")
    for place, shape in fitted.shapes.items():
        if added := len(shape) - len(arrays[place].shape):
            arrays[place] = arrays[place][(slice(None),) * fitted.axis * (place == CLASS_LOGITS) + (None,) * added]
    if not (moves and op.in_grid):
        arrays = coerce(framework, plan._replace(casts=tuple([x for x in plan.casts if x[0] == LABELS])), arrays)
        is_mean = reduction_code(reduction) == MEAN
        return Arranged(op, in_rows(framework, op, plan.real, arrays, axes, fitted, is_mean), fitted, {})

    for place, move in moves.items():
        x = arrays[place]
        if place == RELIABILITY_LOGITS and fitted.shapes[place] != fitted.shapes[LABELS]:  # its gradient is a long sum
            x = framework.cast(x, plan.real)
        x = x if move.expanded is None else framework.xp.broadcast_to(x, move.expanded)
        arrays[place] = _moved(framework.xp, x, fitted.axis, move.place).reshape(move.shape)
    ignore_index = -1.0 if axes.ignore_index is None else float(axes.ignore_index)
    return Arranged(op.in_grid, [*arrays, axes.class_weights, ignore_index], fitted, moves)


def _lay_out(
    op: Op, shapes: Shapes, strides: tuple[Shape, ...] | None, given_axis: int | None, binary: bool, may_be_grid: bool
) -> tuple[Fitted, dict[int, Move]]:
    fitted = fit(op, shapes, given_axis, binary)
    if not (may_be_grid and op.in_grid) or shapes[OFFSETS] is not None or 0 in fitted.shapes[LABELS]:
        return fitted, {}
    axis, items, last = fitted.axis, fitted.items, len(fitted.items)
    places = {
        x: _place_in_memory(shape, None if strides is None else strides[x], axis) for x, shape in fitted.shapes.items()
    }
    if places[CLASS_LOGITS] == last and fitted.classes > LONGEST_GRID_ROW:
        return fitted, {}
    cut, moves = _cut(fitted, places), {}
    for x, shape in fitted.shapes.items():
        span, columns = without_axis(shape, axis), shape[axis]
        outer = span[:cut] if prod(span[:cut]) == 1 else items[:cut]
        inner = span[cut:] if prod(span[cut:]) == 1 else items[cut:]
        expanded = None if outer + inner == span else with_axis(outer + inner, axis, columns)
        if places[x] == last:
            moves[x] = Move(outer + inner, expanded, last, (prod(outer), 1, prod(inner), columns))
        else:
            moves[x] = Move(outer + inner, expanded, cut, (prod(outer), columns, prod(inner), 1))
    return fitted, moves


_remembered = remembering(_lay_out)


def _place_in_memory(shape: Shape, strides: Shape | None, axis: int) -> int:
    """How many of the items' axes lie before the columns'. An array that lies in no such order will be copied."""
    added = len(shape) - len(strides or shape)
    for at in range(len(shape)) if shape[axis] != 1 else ():
        if at != axis and shape[at] != 1 and (strides[at - added] < strides[axis - added] if strides else at > axis):
            return at - (at > axis)
    return len(shape) - 1


def _cut(fitted: Fitted, places: dict[int, int]) -> int:
    """How many of the items' axes are outer ones: those before the columns, or else so that broadcasts are kept."""
    last = len(fitted.items)
    for place in (CLASS_LOGITS, LABELS):
        if places[place] < last:
            return places[place]
    cut, spans = 0, [without_axis(shape, fitted.axis) for shape in fitted.shapes.values()]
    long = [at for at in range(last) if fitted.items[at] != 1]
    for step in range(1, len(long)):
        cut = long[step] if any((span[long[step - 1]] == 1) != (span[long[step]] == 1) for span in spans) else cut
    return cut


def in_rows(
    framework: Framework, op: Op, real: Any, given: Arguments, axes: Axes, fitted: Fitted, is_mean: bool
) -> list[Any]:
    """The arrays have every axis, and the labels are of a signed type."""
    xp, arrays, size = framework.xp, list(given), prod(fitted.items)
    for place, shape in fitted.shapes.items():
        whole = fitted.shapes[LABELS] if op.inputs[place].axes == ("votes",) else shape
        x = arrays[place] if shape == whole else xp.broadcast_to(arrays[place], whole)
        arrays[place] = xp.reshape(_moved(xp, x, fitted.axis, len(fitted.items)), (size, whole[fitted.axis]))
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
    xp, (*arrays, class_weights, ignore_index) = framework.xp, given
    for place, x in enumerate(arrays):
        if len(shape_of(x)) == 4:
            outer, before, inner, after = x.shape
            arrays[place] = xp.reshape(xp.moveaxis(x, 1, 2), (outer, inner, before * after))
    if arrays[LABELS].dtype.itemsize < 4:
        arrays[LABELS] = framework.cast(arrays[LABELS], "int32")
    axes = Axes(-1, None, class_weights, bool(arrays[CLASS_LOGITS].shape[-1] == 1))
    fitted = fit(op, shapes_in(arrays, axes), -1, axes.binary)
    return in_rows(framework, op, real, arrays, axes._replace(ignore_index=ignore_index), fitted, is_mean)

"""From arrays with any number of axes to a call that an operation takes: on a grid if it can be, and else on rows.

A grid is a view of the arrays as they lie. Only some operations have kernels for one.
"""

from collections.abc import Sequence
from math import nan, prod
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from .arrays import Array, Framework
from .axes import Arguments, Axes, Fitted, Shape, fit, shapes_in, with_axis, without_axis
from .call import Plan, Shapes, choose_backend, coerce, make_plan, reduction_code, remembering
from .op import (
    ANNOTATORS,
    CLASS_LOGITS,
    LABELS,
    MATRICES,
    MEAN,
    OFFSETS,
    RELIABILITY_LOGITS,
    Backend,
    Input,
    Op,
    Reduction,
    Signature,
)
from .reference import log_softmax, softmax_gradient
from .rows import in_rows, moved

LONGEST_GRID_ROW = 64  # logits that lie in longer rows suit the kernels for rows
MOST_MATRIX_CLASSES, ITEMS_A_CLASS = 32, 4  # a matrix is made for each column of a grid, so it must serve a long run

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
    annotators: Any = None  # of a grid's matrices

    def shaped[A: Array](self, xp: ModuleType, loss: A) -> A:
        """Losses by item get the items' shape."""
        return xp.reshape(loss, self.fitted.items) if len(loss.shape) else loss

    def restored(self, op: Op, given: Arguments, gradients: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
        """NumPy's gradients by the arguments, as those by the user's own arrays, which were for `op`."""
        found = [
            self._restored(place, x) if x is not None and place in self.fitted.shapes else x
            for place, x in enumerate(gradients)
        ]
        if self.annotators is not None and found[MATRICES] is not None:
            assert op.as_matrices and op.as_matrices.gradients
            d_logits = softmax_gradient(np.nan_to_num(self.arguments[MATRICES]), np.asarray(found[MATRICES], float))
            found[MATRICES:] = op.as_matrices.gradients(
                given[MATRICES:], self.annotators, d_logits.reshape(-1, *d_logits.shape[2:])
            )
        return [
            None
            if x is None or d is None
            else np.asarray(d, d.dtype if x.dtype.kind in "biu" else x.dtype).reshape(x.shape)
            for x, d in zip(given, found, strict=False)
        ]

    def _restored(self, place: int, gradient: np.ndarray) -> np.ndarray:
        axis, items, given = self.fitted.axis, self.fitted.items, self.fitted.shapes[place]
        if move := self.moves.get(place):
            whole = moved(np, gradient.reshape(with_axis(move.span, move.place, given[axis])), move.place, axis)
        else:
            rows = gradient[:, 1:] if place == CLASS_LOGITS and given[axis] == 1 else gradient
            whole = moved(np, rows.reshape(*items, rows.shape[1]), len(items), axis)
        if whole.shape == given:
            return whole
        return np.sum(whole, tuple(np.flatnonzero(np.not_equal(given, whole.shape))), np.float64)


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
        arrays[place] = moved(framework.xp, x, fitted.axis, move.place).reshape(move.shape)
    ignore_index = -1.0 if axes.ignore_index is None else float(axes.ignore_index)
    matrices, annotators = _matrices(framework, op, plan, arrays) if op.as_matrices else (None, None)
    arrays[ANNOTATORS] = None
    return Arranged(
        op.in_grid, [*arrays[:MATRICES], matrices, axes.class_weights, ignore_index], fitted, moves, annotators
    )


def _matrices(framework: Framework, op: Op, plan: Plan, arrays: Arguments) -> tuple[Array, Array]:
    """A grid's matrices, and whose they are. An unknown annotator's are NaN, which only a vote would use."""
    assert op.as_matrices
    casts = tuple([x for x in plan.casts if x[0] == ANNOTATORS or x[0] >= MATRICES])
    xp, coerced = framework.xp, cast("list[Any]", coerce(framework, plan._replace(casts=casts), arrays))
    (outer, before, _, after), codes, tables = arrays[LABELS].shape, coerced[ANNOTATORS], coerced[MATRICES:]
    codes = xp.reshape(xp.broadcast_to(codes.reshape(codes.shape[0], -1), (outer, before * after)), (-1,))
    annotators = xp.clip(codes, 0, tables[-1].shape[0] - 1)
    logs = log_softmax(framework, op.as_matrices.logits(framework, tables, annotators))
    logs = xp.where((codes == annotators)[:, None, None], logs, nan)
    return xp.reshape(logs, (outer, before * after, *logs.shape[1:])), annotators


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
    return fitted, {} if op.as_matrices and not _suits_matrices(op, shapes, fitted, moves) else moves


def _suits_matrices(op: Op, shapes: Shapes, fitted: Fitted, moves: dict[int, Move]) -> bool:
    """Rows take the rest, and say what is wrong with a table."""
    sizes = {"K": fitted.classes, "R": (shapes[len(op.inputs) - 1] or (0,))[0]}
    for place in range(MATRICES, len(op.inputs)):
        if shapes[place] is not None and tuple(shapes[place] or ()) != tuple([sizes[x] for x in op.inputs[place].axes]):
            return False
    is_long = moves[LABELS].shape[2] >= ITEMS_A_CLASS * fitted.classes
    return is_long and sizes["R"] > 0 and moves[ANNOTATORS].shape[2] == 1 and fitted.classes <= MOST_MATRIX_CLASSES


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

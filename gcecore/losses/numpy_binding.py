"""Binding any operation to NumPy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from gcecore_kernels import reference, values
from gcecore_kernels.arranging import arrange
from gcecore_kernels.arrays import NUMPY, Result, as_numpy
from gcecore_kernels.axes import Axes, check_votes, is_plain
from gcecore_kernels.call import Call, Plan, cached_plan, coerce, make_call, remembering
from gcecore_kernels.op import ANNOTATORS, LABELS, OFFSETS, THRESHOLD, Backend, Op, Q, Reduction

if TYPE_CHECKING:
    from gcecore_kernels.cpu.runtime.kernel import Kernel

Arrays = Sequence[np.ndarray | None]


@remembering
def _prepare(
    op: Op, kinds: tuple[tuple[np.dtype, tuple[int, ...]] | None, ...], reduction: Reduction, backend: Backend
) -> tuple[Plan, Call]:
    plan = cached_plan(NUMPY, op, tuple([x and x[0] for x in kinds]), "float64", "int64")
    call = make_call(op, plan, tuple([x and x[1] for x in kinds]), reduction, backend, "cpu")
    if call.backend == "triton":
        raise ValueError("backend 'triton' does not take NumPy arrays: use it through torch or JAX")
    return plan, call


def evaluate(
    op: Op, arguments: Sequence[ArrayLike | None], reduction: Reduction, backend: Backend, axes: Axes,
    wants_gradient: bool,
) -> tuple[np.ndarray, Arrays]:  # fmt: skip
    """An operation's loss and the gradient by each of its inputs, from one argument for each."""
    values.check_settings(arguments[Q], arguments[THRESHOLD])
    order: Literal["C", "K"] = "C" if axes.axis is None else "K"  # masks may lie channels last
    given = [x if x is None else as_numpy(y.name, x, order) for y, x in zip(op.inputs, arguments, strict=True)]
    if is_plain(given, axes):
        return _evaluate(op, given, reduction, backend, wants_gradient)
    if axes.class_weights is not None:
        axes = axes._replace(class_weights=as_numpy("class_weights", axes.class_weights))
    plan = cached_plan(NUMPY, op, tuple([x if x is None else x.dtype for x in given]), "float64", "int64")
    with np.errstate(all="ignore"):
        arranged = arrange(NUMPY, op, plan, given, axes, reduction, backend)
    try:
        arrays = [x if x is None else np.asarray(x, order="C") for x in arranged.arguments]
        loss, gradients = _evaluate(arranged.op, arrays, reduction, backend, wants_gradient)
    except ValueError:
        check_votes(op, given, axes, np.asarray)
        raise
    if arranged.annotators is not None and np.isnan(loss).any():  # a grid's kernel never sees the annotators
        check_votes(op, given, axes, np.asarray)
    return arranged.shaped(np, loss), arranged.restored(op, given, gradients)


def _evaluate(
    op: Op, given: Arrays, reduction: Reduction, backend: Backend, wants_gradient: bool
) -> tuple[np.ndarray, Arrays]:
    plan, call = _prepare(op, tuple([x if x is None else (x.dtype, x.shape) for x in given]), reduction, backend)
    arrays, wanted = coerce(NUMPY, plan, given) if plan.casts else given, plan.differentiable if wants_gradient else ()
    loss, gradients = (_reference if call.backend == "reference" else _fused)(call, arrays, wanted)
    for place, name, _ in plan.casts:
        if place in wanted and "float" in name:
            gradients[place] = np.asarray(gradients[place], cast(np.ndarray, given[place]).dtype)
    return loss, gradients


def _fused(call: Call, arrays: Arrays, wanted: Sequence[int]) -> tuple[np.ndarray, list[np.ndarray | None]]:
    try:
        loss, gradients, _ = call.op.kernel("numba").launch(_run, call, arrays, wanted, None)
    except ValueError:
        _check_votes(call, arrays)
        raise
    return loss[()], gradients


def _check_votes(call: Call, arrays: Arrays) -> None:
    labels = cast(np.ndarray, arrays[LABELS])
    values.check_votes(labels, arrays[OFFSETS], call.classes, arrays[ANNOTATORS], call.annotators)


def _run(kernel: "Kernel", integers: Sequence[int], buffers: Sequence[np.ndarray | Result | None]) -> Arrays:
    made = cast(Arrays, [np.empty(x.shape, x.dtype) if type(x) is Result else x for x in buffers])
    kernel.check(kernel(integers, *made))
    return made


def _reference(call: Call, arrays: Arrays, wanted: Sequence[int]) -> tuple[np.ndarray, list[np.ndarray | None]]:
    _check_votes(call, arrays)
    with np.errstate(all="ignore"):
        loss, gradients = reference.loss(NUMPY, call, arrays), reference.gradients(call, arrays) if wanted else ()
    return cast(np.ndarray, loss), [
        np.asarray(gradients[place], x.dtype) if x is not None and place in wanted else None
        for place, x in enumerate(arrays)
    ]

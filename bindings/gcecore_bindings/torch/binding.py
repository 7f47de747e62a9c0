"""Binding any operation to torch."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from gcecore_kernels import reference, values
from gcecore_kernels.arranging import arrange
from gcecore_kernels.arrays import DType
from gcecore_kernels.axes import PLAIN, Arguments, Axes, is_plain
from gcecore_kernels.axes import check_votes as check_votes_on_axes
from gcecore_kernels.call import (
    Call,
    Plan,
    Shapes,
    cached_plan,
    coerce,
    gradient_waits,
    make_call,
    make_plan,
    reduction_code,
    remembering,
)
from gcecore_kernels.op import LABELS, MEAN, OFFSETS, THRESHOLD, Backend, Op, Q, Reduction
from gcecore_kernels.rows import worth_of

from .autograd import fused
from .tensors import DTYPES, TORCH, Tensors, are_plain, check_votes, is_eager, is_transformed, types_of


def _prepare(
    op: Op, dtypes: tuple[DType | None, ...], shapes: Shapes, reduction: Reduction, backend: Backend, device: str,
    unfit: str, is_sparse: bool,
) -> tuple[Plan, Call]:  # fmt: skip
    plan = make_plan(TORCH, op, dtypes, "float32", "int64")
    return plan, make_call(op, plan, shapes, reduction, backend, device, unfit, is_sparse)


_remembered = remembering(_prepare)


def checked(
    op: Op, arguments: Sequence[Tensor | float | None], reduction: Reduction, backend: Backend, is_sparse: bool = False
) -> tuple[Plan, Call, Tensors]:
    """From one argument for each of an operation's inputs to what its back end takes."""
    dtypes, is_compiling, unfit = types_of(op, arguments), torch.compiler.is_compiling(), ""
    z, tensors = cast(Tensor, arguments[0]), cast("list[Tensor | None]", list(arguments))
    q, threshold = (None if isinstance(x, Tensor) else x for x in (arguments[Q], arguments[THRESHOLD]))
    if not is_compiling:  # where a comparison would tie the graph to this value
        values.check_settings(q, threshold)
    if is_transformed():
        unfit = "torch.func or forward-mode derivatives"
    elif torch.is_grad_enabled() and any(getattr(arguments[x], "requires_grad", False) for x in op.constants):
        unfit = "gradients by weights, q or threshold"
    shapes = tuple([x.shape if isinstance(x, Tensor) else None if x is None else () for x in arguments])
    options = reduction, backend, "cpu" if z is None or z.is_cpu else z.device.type, unfit, bool(is_sparse)
    plan, call = (_prepare if is_compiling else _remembered)(op, dtypes, shapes, *options)
    for place in op.settings:
        if arguments[place] is not None:
            tensors[place] = _setting(
                cast("Tensor | float", arguments[place]), DTYPES[plan.real], z.device, is_compiling
            )
    tensors = coerce(TORCH, plan, tensors)
    if call.backend == "numba" and not z.is_cpu:
        raise ValueError(f"backend 'numba' needs CPU tensors, and these are on {z.device}: use 'auto'")
    if call.backend != "numba" and z.is_cpu and are_plain(tensors):  # the CPU kernels make their own checks
        check_votes(call, tensors)
    return plan, call, tensors


def evaluate(
    op: Op,
    arguments: Sequence[Tensor | float | None],
    reduction: Reduction,
    backend: Backend,
    axes: Axes = PLAIN,
    group: "dist.ProcessGroup | None" = None,
    is_sparse: bool = False,
) -> Tensor:
    """An operation's loss, from one argument for each of its inputs."""
    if axes.class_weights is not None:
        axes = axes._replace(class_weights=_class_weights(axes.class_weights, arguments[0]))
    if group is not None and reduction_code(reduction) == MEAN:
        return _share_of_mean(evaluate(op, arguments, "sum", backend, axes, None, is_sparse), arguments, axes, group)
    if is_plain(arguments, axes):
        return _evaluate(op, arguments, reduction, backend, is_sparse)
    is_traced = not is_eager()
    plan = (make_plan if is_traced else cached_plan)(TORCH, op, types_of(op, arguments), "float32", "int64")
    arranged = arrange(TORCH, op, plan, arguments, axes, reduction, "reference" if is_sparse else backend, is_traced)
    can_see = not is_traced and cast(Tensor, arguments[LABELS]).is_cpu
    try:
        loss = _evaluate(arranged.op, arranged.arguments, reduction, backend, is_sparse)
    except ValueError:
        if can_see:
            check_votes_on_axes(op, arguments, axes, _as_numpy)
        raise
    if can_see and arranged.annotators is not None and loss.isnan().any():  # a grid's kernel never sees the annotators
        check_votes_on_axes(op, arguments, axes, _as_numpy)
    return arranged.shaped(torch, loss)


def _as_numpy(x: Tensor) -> np.ndarray:
    return x.numpy(force=True)


def _class_weights(given: object, z: object) -> Tensor:
    device = z.device if isinstance(z, Tensor) else None
    if isinstance(given, (list, tuple, np.ndarray)):
        is_double = getattr(z, "dtype", None) == torch.float64
        return torch.tensor(given, dtype=torch.float64 if is_double else torch.float32, device=device)
    if not isinstance(given, Tensor):
        raise TypeError(f"class_weights must be a tensor or a list, not {type(given).__name__}")
    return given.to(device)


def _evaluate(
    op: Op, arguments: Sequence[Tensor | float | None], reduction: Reduction, backend: Backend, is_sparse: bool
) -> Tensor:
    plan, call, tensors = checked(op, arguments, reduction, backend, is_sparse)
    if call.backend == "reference":
        return cast(Tensor, reference.loss(TORCH, call, tensors))
    return fused(call, tensors, plan.differentiable, gradient_waits(call, plan))


def _setting(value: Tensor | float, dtype: torch.dtype, device: torch.device, is_compiling: bool) -> Tensor:
    """A single number as a tensor. Filling one on the device needs no copy from the host."""
    if isinstance(value, Tensor):
        return value.to(device)
    if is_compiling:  # a float stays an input of the graph only as an operand
        return torch.ones((), dtype=dtype, device=device) * value
    return torch.scalar_tensor(float(value), dtype=dtype, device=device)


def _share_of_mean(total: Tensor, arguments: Arguments, axes: Axes, group: "dist.ProcessGroup | None") -> Tensor:
    """DistributedDataParallel averages over ranks, so each divides its sum by the mean number of votes."""
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"group must be a process group, such as torch.distributed.group.WORLD, not {type(group).__name__}"
        )
    votes = cast(Tensor, worth_of(TORCH, total.dtype, arguments[LABELS].long(), arguments[OFFSETS], axes)).sum()
    dist.all_reduce(votes, group=group)
    return total * dist.get_world_size(group) / votes.where(votes != 0, 1)

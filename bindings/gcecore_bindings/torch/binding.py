"""Binding any operation to torch."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

from gcecore_kernels import reference, values
from gcecore_kernels.arrays import DType
from gcecore_kernels.call import Call, Plan, Shapes, coerce, gradient_waits, make_call, make_plan, remembering
from gcecore_kernels.op import MEAN, SUM, THRESHOLD, WEIGHTS, Backend, Op, Q, Reduction

from .autograd import fused
from .tensors import DTYPES, TORCH, Tensors, are_plain, check_votes, find_votes, is_transformed, types_of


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
    constants = arguments[WEIGHTS : THRESHOLD + 1]
    if is_transformed():
        unfit = "torch.func or forward-mode derivatives"
    elif torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in constants):
        unfit = "gradients by weights, q or threshold"
    shapes = tuple([x.shape if isinstance(x, Tensor) else () for x in arguments])
    options = reduction, backend, "cpu" if z is None or z.is_cpu else z.device.type, unfit, bool(is_sparse)
    plan, call = (_prepare if is_compiling else _remembered)(op, dtypes, shapes, *options)
    for place in (Q, THRESHOLD):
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
    group: "dist.ProcessGroup | None" = None,
    is_sparse: bool = False,
) -> Tensor:
    """An operation's loss, from one argument for each of its inputs."""
    plan, call, tensors = checked(op, arguments, reduction, backend, is_sparse)
    is_shared = group is not None and call.reduction == MEAN
    call = call._replace(reduction=SUM) if is_shared else call
    if call.backend == "reference":
        loss = cast(Tensor, reference.loss(TORCH, call, tensors))
    else:
        loss = fused(call, tensors, plan.differentiable, gradient_waits(call, plan))
    return _share_of_mean(loss, tensors, group) if is_shared else loss


def _setting(value: Tensor | float, dtype: torch.dtype, device: torch.device, is_compiling: bool) -> Tensor:
    """q or the threshold as a tensor. Filling one on the device needs no copy from the host."""
    if isinstance(value, Tensor):
        return value.to(device)
    if is_compiling:  # a float stays an input of the graph only as an operand
        return torch.ones((), dtype=dtype, device=device) * value
    return torch.scalar_tensor(float(value), dtype=dtype, device=device)


def _share_of_mean(total: Tensor, tensors: Tensors, group: "dist.ProcessGroup | None") -> Tensor:
    """DistributedDataParallel averages over ranks, so each divides its sum by the mean number of votes."""
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"group must be a process group, such as torch.distributed.group.WORLD, not {type(group).__name__}"
        )
    votes = find_votes(tensors).sum()
    dist.all_reduce(votes, group=group)
    return total * dist.get_world_size(group) / votes.clamp(min=1)

"""Binding any operation to torch."""

from collections.abc import Sequence
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

from gcecore_kernels import reference, values
from gcecore_kernels.call import cached_plan, coerce, gradient_waits, make_call, make_plan
from gcecore_kernels.op import MEAN, SUM, THRESHOLD, WEIGHTS, Backend, Op, Q, Reduction

from .autograd import fused
from .tensors import DTYPES, TORCH, Tensors, are_plain, check_votes, find_votes, is_transformed, types_of


def evaluate(
    op: Op,
    arguments: Sequence[Tensor | float | None],
    reduction: Reduction,
    backend: Backend,
    group: "dist.ProcessGroup | None" = None,
    is_sparse: bool = False,
) -> Tensor:
    """An operation's loss, from one argument for each of its inputs."""
    is_compiling = torch.compiler.is_compiling()
    plan = (make_plan if is_compiling else cached_plan)(TORCH, op, types_of(op, arguments), "float32", "int64")
    z, tensors = cast(Tensor, arguments[0]), cast(list[Tensor | None], list(arguments))
    if not is_compiling:  # where a comparison would tie the graph to this value
        values.check_settings(*[None if isinstance(x, Tensor) else x for x in (arguments[Q], arguments[THRESHOLD])])
    for place in (Q, THRESHOLD):
        tensors[place] = _setting(arguments[place], DTYPES[plan.real], z.device, is_compiling)
    tensors, unfit = coerce(TORCH, plan, tensors), ""
    if is_transformed():
        unfit = "torch.func or forward-mode derivatives"
    elif torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors[WEIGHTS : THRESHOLD + 1]):
        unfit = "gradients by weights, q or threshold"
    call = make_call(
        op, plan, tensors, reduction, backend, "cpu" if z.is_cpu else z.device.type, unfit, bool(is_sparse)
    )
    if call.backend == "numba" and not z.is_cpu:
        raise ValueError(f"backend 'numba' needs CPU tensors, and these are on {z.device}: use 'auto'")
    if call.backend != "numba" and z.is_cpu and are_plain(tensors):  # the CPU kernels make their own checks
        check_votes(call, tensors)

    is_shared = group is not None and call.reduction == MEAN
    call = call._replace(reduction=SUM) if is_shared else call
    if call.backend == "reference":
        loss = cast(Tensor, reference.loss(TORCH, call, tensors))
    else:
        loss = fused(call, tensors, plan.differentiable, gradient_waits(call, plan))
    return _share_of_mean(loss, tensors, group) if is_shared else loss


def _setting(
    value: Tensor | float | None, dtype: torch.dtype, device: torch.device, is_compiling: bool
) -> Tensor | None:
    """q or the threshold as a tensor. Filling one on the device needs no copy from the host."""
    if value is None or isinstance(value, Tensor):
        return None if value is None else value.to(device)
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

"""A fused optimiser for sparse gradients."""

import math
from typing import Any

import torch
from torch import Tensor

from gcecore_kernels.call import cached_plan, coerce, measure, shapes_of

from .tensors import TORCH, packed, types_of


class RowAdam(torch.optim.Optimizer):
    """`torch.optim.SparseAdam` in one fused pass, for float32 and float64 parameters on the CPU."""

    def __init__(
        self, params: Any, lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        if not (lr >= 0 and eps > 0 and 0 <= min(betas) <= max(betas) < 1):
            raise ValueError(f"lr must be 0 or more, eps above 0 and betas in [0, 1), not {lr}, {eps} and {betas}")
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    def step(self, closure: Any = None) -> Any:
        loss = closure and closure()
        waiting = [(group, table) for group in self.param_groups for table in group["params"] if table.grad is not None]
        for _, table in waiting:
            if not table.grad.is_sparse or table.grad.sparse_dim() != 1:
                raise ValueError("RowAdam takes gradients that are sparse by row: pass sparse=True to the head")
            if not (
                table.is_cpu
                and table.is_contiguous()
                and not table.is_neg()
                and table.dtype in (torch.float32, torch.float64)
            ):
                raise ValueError(f"RowAdam cannot update {table.dtype} on {table.device}: use torch.optim.SparseAdam")
        for group, table in waiting:
            state, (beta1, beta2), shape = (self.state[table], group["betas"], (len(table), 2, *table.shape[1:]))
            if not state:
                state.update(step=0, moments=table.new_zeros(shape))
            if state["moments"].shape != shape or state["moments"].dtype != table.dtype:
                raise ValueError("the optimiser's state is of another table")
            state.update(step=state["step"] + 1, moments=packed(state["moments"]))
            size = group["lr"] * math.sqrt(1 - beta2 ** state["step"]) / (1 - beta1 ** state["step"])
            _adam(table, state["moments"], table.grad, table.new_tensor([size, beta1, beta2, group["eps"]]))
            torch.autograd.graph.increment_version(table)
        return loss


def _adam(table: Tensor, moments: Tensor, gradient: Tensor, settings: Tensor) -> None:
    """In place. Each entry of the sparse gradient stands in for an item with one vote."""
    from gcecore_kernels.cpu.row_adam import KERNELS, UPDATE, Update

    from .on_cpu import run

    rows, width = gradient._indices().T, table.shape[1:].numel()
    values, sources = table.detach().view(len(table), width), gradient._values().reshape(len(rows), width)
    update = Update(sources, rows, None, rows, None, None, values, moments.view(len(table), 2, width), settings)
    plan = cached_plan(TORCH, UPDATE, types_of(UPDATE, update), "float32", "int64")
    sizes, tensors = (
        measure(plan, shapes_of(update)),
        [None if x is None else packed(x) for x in coerce(TORCH, plan, update)],
    )
    run(KERNELS[plan.real], (sizes["N"], sizes["R"], sizes["D"]), tensors)

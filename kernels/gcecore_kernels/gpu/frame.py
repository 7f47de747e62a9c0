"""How every loss's main kernel begins and ends, and the scaling of its gradients afterwards."""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from .layout import slots_in_use


@triton.jit
def read_settings(
    q: Tensor, threshold: Tensor, findings: Tensor,
    K: constexpr, IS_MEAN: constexpr, HAS_THRESHOLD: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """q, the threshold's log, the reduction's factor, and the *poison*: NaN for bad input, added to every result."""
    q = tl.load(q).to(tl.float32)
    log_threshold = tl.log(tl.load(threshold).to(tl.float32) if HAS_THRESHOLD else tl.full((), 1 / K, tl.float32))
    is_valid = (tl.load(findings + 1) == 0) & (q >= 0) & (q <= 1) & (log_threshold < 0) & (log_threshold > -104)
    count = tl.load(findings).to(tl.float32) if IS_MEAN else tl.full((), 1, tl.float32)
    return q, log_threshold, 1 / tl.where(count == 0, 1, count), tl.where(is_valid, 0, float("nan"))


@triton.jit
def gradient_scales(
    upstream: Tensor, item: Tensor, is_item: Tensor, factor: Tensor,
    BY_ITEM: constexpr, HAS_UPSTREAM: constexpr,
) -> Tensor:  # fmt: skip
    scale = tl.zeros(item.shape, tl.float32) + factor
    if HAS_UPSTREAM:
        scale *= tl.load(upstream + item, is_item, 0) if BY_ITEM else tl.load(upstream)
    return scale


@triton.jit
def store_losses(
    losses: Tensor, loss: Tensor, item: Tensor, is_item: Tensor, factor: Tensor, BY_ITEM: constexpr
) -> None:
    """`losses` has an entry for each item if BY_ITEM, and otherwise for each program."""
    if BY_ITEM:
        tl.store(losses + item, loss * factor, is_item)
    else:
        tl.store(losses + tl.program_id(0), tl.sum(loss) * factor)


@triton.jit
def clear_padding(
    d_reliability: Tensor, offsets: Tensor, findings: Tensor, items: Tensor, slots: Tensor, poison: Tensor,
    LAYOUT: constexpr,
) -> None:  # fmt: skip
    """Write the slots that belong to no item."""
    used = tl.where(tl.load(findings + 1) == 0, slots_in_use(offsets, findings, items, slots, LAYOUT), 0)
    first = used + tl.program_id(0).to(tl.int64) * 512
    while first < slots:
        slot = first + tl.arange(0, 512)
        tl.store(d_reliability + slot, poison, slot < slots)
        first += tl.num_programs(0).to(tl.int64) * 512


@triton.jit(do_not_specialize=["size"])
def rescale(factor: Tensor, size: Tensor, values: Tensor, BLOCK: constexpr) -> None:
    """In place. A loss's upstream gradient is nearly always 1, and then no memory is touched."""
    factor = tl.load(factor)
    if factor != 1:
        first = tl.program_id(0).to(tl.int64) * BLOCK
        while first < size:
            index = first + tl.arange(0, BLOCK)
            tl.store(values + index, tl.load(values + index, index < size).to(tl.float32) * factor, index < size)
            first += tl.num_programs(0).to(tl.int64) * BLOCK

"""Where each item's votes lie, and whether they are valid.

The host cannot look at the votes without waiting, so `survey` runs first and leaves its findings on the
device. If any value is bad, the other kernels index by none of them, and give NaN.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor


@triton.jit
def slots_in_use(offsets: Tensor, items: Tensor, slots: Tensor, IS_CSR: constexpr) -> Tensor:
    if IS_CSR:
        return tl.load(offsets + items).to(tl.int64)
    else:
        return tl.cast(slots, tl.int64)


@triton.jit(do_not_specialize=["items", "slots", "classes", "rows"])
def survey(
    labels: Tensor, offsets: Tensor, annotators: Tensor, items: Tensor, slots: Tensor, classes: Tensor,
    rows: Tensor, findings: Tensor,
    IS_CSR: constexpr, HAS_ANNOTATORS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """Add the number of votes to findings[0], and that of bad values to findings[1]. Integers add in any order."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    used = slots_in_use(offsets, items, slots, IS_CSR)
    label = tl.load(labels + index, (index < used) & (index < slots), -1)
    is_bad = label >= classes
    if HAS_ANNOTATORS:
        annotator = tl.load(annotators + index, label >= 0, 0)
        is_bad |= (annotator < 0) | (annotator >= rows)
    if IS_CSR:
        start = tl.load(offsets + index, index <= items, 0).to(tl.int64)
        end = tl.load(offsets + index + 1, index < items, 0).to(tl.int64)
        is_bad |= (start < 0) | (start > slots) | ((index == 0) & (start != 0))
        is_bad |= (index < items) & ((end < start) | (end - start >= 1 << 30))
    tl.atomic_add(findings, tl.sum((label >= 0).to(tl.int32)).to(findings.dtype.element_ty), sem="relaxed")
    if tl.max(is_bad.to(tl.int32)) > 0:
        tl.atomic_add(findings + 1, 1, sem="relaxed")


@triton.jit
def tile_of(
    offsets: Tensor, findings: Tensor, items: Tensor, width: Tensor,
    IS_CSR: constexpr, ITEMS: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """This program's items, the first slot of each, and how many it has."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    inside = item < tl.where(tl.load(findings + 1) == 0, items, 0)
    if IS_CSR:
        start = tl.load(offsets + item, inside, 0).to(tl.int64)
        count = tl.load(offsets + item + 1, inside, 0) - start
    else:
        start = item * width
        count = tl.where(inside, width, 0)
    return item, start, count.to(tl.int32)


@triton.jit
def votes_from(labels: Tensor, start: Tensor, count: Tensor, first: Tensor, VOTES: constexpr) -> tuple[Tensor, ...]:
    """(ITEMS, VOTES): each item's slots from its `first` on, whether it has them, and their labels or -1."""
    place = first + tl.arange(0, VOTES)[None, :]
    slot, inside = start[:, None] + place, place < count[:, None]
    return slot, inside, tl.maximum(tl.load(labels + slot, inside, -1), -1).to(tl.int32)

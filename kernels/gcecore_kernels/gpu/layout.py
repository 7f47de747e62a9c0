"""Where each item's votes lie, and whether they are valid.

The host cannot look at the votes without waiting, so `survey` or `pick` runs first and leaves its findings on the
device. If any value is bad, the other kernels index by none of them, and give NaN.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

PADDED, CSR, PICKED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)  # `pick` says what the last one is


@triton.jit
def slots_in_use(offsets: Tensor, findings: Tensor, items: Tensor, slots: Tensor, LAYOUT: constexpr) -> Tensor:
    if LAYOUT == CSR:
        return tl.load(offsets + items).to(tl.int64)
    elif LAYOUT == PICKED:
        return tl.load(findings + 2).to(tl.int64)
    else:
        return tl.cast(slots, tl.int64)


@triton.jit(do_not_specialize=["items", "slots", "classes", "rows"])
def survey(
    labels: Tensor, offsets: Tensor, annotators: Tensor, items: Tensor, slots: Tensor, classes: Tensor,
    rows: Tensor, findings: Tensor,
    LAYOUT: constexpr, HAS_ANNOTATORS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """Add the number of votes to findings[0], and that of bad values to findings[1]. Integers add in any order."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    used = slots_in_use(offsets, findings, items, slots, LAYOUT)
    label = tl.load(labels + index, (index < used) & (index < slots), -1)
    is_bad = label >= classes
    if HAS_ANNOTATORS:
        annotator = tl.load(annotators + index, label >= 0, 0)
        is_bad |= (annotator < 0) | (annotator >= rows)
    if LAYOUT == CSR:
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
    LAYOUT: constexpr, ITEMS: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """This program's items, the first slot of each, and how many it has."""
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    inside = item < tl.where(tl.load(findings + 1) == 0, items, 0)
    if LAYOUT == CSR:
        start = tl.load(offsets + item, inside, 0).to(tl.int64)
        count = tl.load(offsets + item + 1, inside, 0) - start
    elif LAYOUT == PICKED:
        start, count = tl.load(offsets + 2 * item, inside, 0), tl.load(offsets + 2 * item + 1, inside, 0)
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


@triton.jit(do_not_specialize=["items", "set_items", "set_slots", "most", "classes", "table_rows"])
def pick(
    rows: Tensor, set_labels: Tensor, set_offsets: Tensor, set_annotators: Tensor, set_weights: Tensor,
    items: Tensor, set_items: Tensor, set_slots: Tensor, most: Tensor, classes: Tensor, table_rows: Tensor,
    labels: Tensor, spans: Tensor, annotators: Tensor, findings: Tensor, weights: Tensor,
    ITEMS: constexpr, VOTES: constexpr,
) -> None:  # fmt: skip
    """Fetch and check the picked items' votes. `spans` has each item's first slot, and how many it has.

    The findings are the numbers of items, of bad values and of slots. Programs take their slots in any order.
    """
    item = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)
    row = tl.load(rows + item, item < items, -1).to(tl.int64)
    is_item = (row >= 0) & (row < set_items)
    start = tl.load(set_offsets + row, is_item, 0).to(tl.int64)
    count = tl.load(set_offsets + row + 1, is_item, 0) - start
    is_bad = (row >= set_items) | (start < 0) | (count < 0) | (count > most) | (start > set_slots - count)
    count = tl.where(is_bad, 0, count)
    first = tl.atomic_add(findings + 2, tl.sum(count), sem="relaxed") + tl.cumsum(count, 0) - count
    tl.store(spans + 2 * item, first, item < items)
    tl.store(spans + 2 * item + 1, count, item < items)
    faults, longest, done = tl.max(is_bad.to(tl.int32)), tl.max(count), 0
    while done < longest:
        place = done + tl.arange(0, VOTES)[None, :]
        source, target, inside = start[:, None] + place, first[:, None] + place, place < count[:, None]
        label, annotator = tl.load(set_labels + source, inside, 0), tl.load(set_annotators + source, inside, 0)
        faults |= tl.max(((label >= classes) | (annotator < 0) | (annotator >= table_rows)).to(tl.int32))
        tl.store(labels + target, label, inside)
        tl.store(annotators + target, annotator, inside)
        tl.store(weights + target, tl.load(set_weights + source, inside, 0), inside)
        done += VOTES
    tl.atomic_add(findings, tl.sum(is_item.to(tl.int64)), sem="relaxed")
    if faults > 0:
        tl.atomic_add(findings + 1, 1, sem="relaxed")

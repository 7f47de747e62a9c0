"""Where each item's votes lie, whether they are valid, and how items are cut into chunks and tiles.

A slot is an entry of the per-vote arrays. It holds a vote unless its label is negative.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from .runtime.buffers import INT32, Buffer, integer_at, load_codes
from .runtime.jit import inline, outline
from .runtime.kernel import Fault
from .runtime.memory import Pointer, on_stack, pointer
from .runtime.simd import LANES, count, first_lanes
from .runtime.threads import threaded

MAX_CHUNKS = 256
MAX_ITEM_SLOTS = 1 << 30  # a tile counts in int32
SURVEY_CHUNK = 1 << 15  # offsets and labels that are worth a thread's while to check


class Layout(NamedTuple):
    """CSR offsets or, when they are absent, a padded table: CSR with even offsets."""

    items: int
    slots: int
    offsets: Buffer


@inline
def start_of(layout: Layout, item: int) -> int:
    """The item's first slot."""
    if layout.offsets.size:
        return integer_at(layout.offsets, item)
    return item * (layout.slots // max(layout.items, 1))


@inline
def count_chunks(work: int, work_per_chunk: int) -> int:
    """One chunk, unless there is enough work to pay for waking a thread."""
    return min(work // work_per_chunk, MAX_CHUNKS) if work >= 3 * work_per_chunk else 1


@outline
def first_item(layout: Layout, item_cost: int, slot_cost: int, chunk: int, chunks: int) -> int:
    """Where a chunk begins, such that all cost about the same, however uneven the votes are."""
    if chunk == 0 or chunk == chunks:
        return 0 if chunk == 0 else layout.items
    goal = (layout.items * item_cost + start_of(layout, layout.items) * slot_cost) // chunks * chunk
    low, high = 0, layout.items
    while low < high:
        middle = (low + high) >> 1
        if middle * item_cost + start_of(layout, middle) * slot_cost < goal:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _rebase(offsets: Pointer, items: int, bounds: Pointer) -> None:
    first = offsets[0]
    for i in range(items + 1):
        bounds[i] = offsets[i] - first


@inline
def take_tile(layout: Layout, first: int, items: int, room: int, bounds: Pointer) -> int:
    """How many of `items` items, from `first` on, fit in `room` slots: at least one.

    Item i of the tile has the slots from bounds[i] to bounds[i + 1], counted from the tile's start.
    """
    start = start_of(layout, first)
    while items > 1 and start_of(layout, first + items) - start > room:
        items = (items - 1) & -LANES if items > LANES else items * 3 >> 2
    if layout.offsets.size == 0:
        width = start_of(layout, 1)
        for i in range(items + 1):
            bounds[i] = i * width
    elif layout.offsets.format == INT32:
        _rebase(pointer(layout.offsets.address, np.int32) + first, items, bounds)
    else:
        _rebase(pointer(layout.offsets.address, np.int64) + first, items, bounds)
    return items


@inline
def _widest(offsets: Pointer, low: int, high: int) -> int:
    """The most slots in an item, or too many if the offsets fall."""
    kind = type(offsets[0])
    widest, signs = kind(0), kind(0)
    for i in range(low, high):
        width = kind(offsets[i + 1] - offsets[i])
        widest, signs = max(widest, width), kind(signs | width | offsets[i])
    return widest if signs >= 0 else MAX_ITEM_SLOTS


@inline
def _count_votes(labels: Pointer, low: int, high: int) -> tuple[int, int]:
    """The number of votes, and the largest label."""
    kind = type(labels[0])
    votes, largest = 0, kind(-1)
    for block in range(low, high, SURVEY_CHUNK):  # a narrow counter fits more lanes
        part = kind(0)
        for i in range(block, min(block + SURVEY_CHUNK, high)):
            part, largest = kind(part + kind(labels[i] >= 0)), max(largest, labels[i])
        votes += part
    return votes, largest


@inline
def _count_strays(labels: Buffer, annotators: Buffer, rows: int, low: int, high: int) -> int:
    """The number of votes whose annotator has no row."""
    strays = 0
    for at in range(low, high, LANES):
        inside = first_lanes(high - at)
        codes = load_codes(annotators, at, inside)
        if count(inside & ((codes < 0) | (codes >= rows))):
            strays += count((load_codes(labels, at, inside) >= 0) & ((codes < 0) | (codes >= rows)))
    return strays


@threaded
def _survey(
    chunk: int, chunks: int, layout: Layout, labels: Buffer, annotators: Buffer, rows: int, findings: Pointer
) -> None:
    found = findings + 4 * chunk
    low, high = layout.items * chunk // chunks, layout.items * (chunk + 1) // chunks
    if layout.offsets.size == 0:
        found[0] = start_of(layout, 1)
    elif layout.offsets.format == INT32:
        found[0] = _widest(pointer(layout.offsets.address, np.int32), low, high)
    else:
        found[0] = _widest(pointer(layout.offsets.address, np.int64), low, high)
    used = start_of(layout, layout.items)
    low, high = used * chunk // chunks, used * (chunk + 1) // chunks
    if labels.format == INT32:
        found[1], found[2] = _count_votes(pointer(labels.address, np.int32), low, high)
    else:
        found[1], found[2] = _count_votes(pointer(labels.address, np.int64), low, high)
    found[3] = _count_strays(labels, annotators, rows, low, high) if annotators.size else 0


_findings = on_stack(types.int64, 4 * MAX_CHUNKS)


@inline
def survey(layout: Layout, labels: Buffer, classes: int, annotators: Buffer, rows: int) -> tuple[int, int, int]:
    """Check offsets, labels and any annotators before anything is indexed by them.

    Returns a fault or 0, the number of votes, and the most slots in an item.
    """
    if start_of(layout, 0) != 0 or not 0 <= start_of(layout, layout.items) <= layout.slots:
        return Fault.OFFSETS.value, 0, 0
    chunks, findings = count_chunks(layout.items + layout.slots, SURVEY_CHUNK), _findings()
    _survey(chunks, chunks, layout, labels, annotators, rows, findings)
    widest, votes, largest, strays = 0, 0, -1, 0
    for chunk in range(chunks):
        found = findings + 4 * chunk
        widest, votes, largest = max(widest, found[0]), votes + found[1], max(largest, found[2])
        strays += found[3]
    if widest >= MAX_ITEM_SLOTS:
        return Fault.OFFSETS.value, 0, 0
    return Fault.LABELS.value if largest >= classes else Fault.ANNOTATORS.value if strays else 0, votes, widest

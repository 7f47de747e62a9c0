"""Fetching the picked items' votes from a whole set's, so that every later pass reads them in order."""

from typing import NamedTuple

import numpy as np
from numba import types

from ...op import Batch
from ..layout import MAX_CHUNKS, count_chunks
from ..runtime.buffers import INT32, INT64, Buffer, integer_at, prefer_huge_pages
from ..runtime.jit import inline, outline
from ..runtime.kernel import Fault
from ..runtime.memory import Pointer, item_size, malloc, on_stack, pointer, prefetch
from ..runtime.simd import LANES, Vec, first_lanes, load, store
from ..runtime.threads import threaded

CHUNK_ITEMS = 1 << 11
AHEAD = 16  # items between asking for their votes and reading them: a large set lies in main memory


class Tally(NamedTuple):
    """One word for each chunk."""

    slots: Pointer  # how many it has, and later the first of them
    items: Pointer
    faults: Pointer


_words = on_stack(types.int64, 3 * MAX_CHUNKS)


@threaded
def _locate(
    chunk: int, chunks: int, batch: Batch[Buffer, Buffer], rows: Buffer, ends: Pointer, starts: Pointer, tally: Tally
) -> None:
    """Each item's first slot in the set, and the end of its slots in the chunk."""
    slots, items, fault = 0, 0, 0
    for item in range(rows.size * chunk // chunks, rows.size * (chunk + 1) // chunks):
        row, start, end = integer_at(rows, item), 0, 0
        if row >= batch.offsets.size - 1:
            fault = Fault.ROWS.value
        elif row >= 0:
            start, end, items = integer_at(batch.offsets, row), integer_at(batch.offsets, row + 1), items + 1
            if not 0 <= start <= end <= batch.labels.size:
                fault = Fault.OFFSETS.value
        slots += end - start
        starts[item], ends[item] = start, slots
    tally.slots[chunk], tally.items[chunk], tally.faults[chunk] = slots, items, fault


@inline
def _copy(source: Pointer, target: Pointer, is_roomy: bool, inside: Vec) -> None:
    if is_roomy:
        store(target, load(source))
    else:
        store(target, load(source, inside, 0), inside)


@threaded
def _fetch(
    chunk: int, chunks: int, batch: Batch[Buffer, Buffer], picked: Batch[Buffer, Buffer], starts: Pointer,
    tally: Tally, real: Pointer,
) -> None:  # fmt: skip
    """Copy the votes, and count the items' ends from the batch's first slot."""
    items, ends = picked.offsets.size - 1, pointer(picked.offsets.address, np.int64) + 1
    labels, annotators = pointer(picked.labels.address, np.int32), pointer(picked.annotators.address, np.int32)
    set_labels, set_annotators = pointer(batch.labels.address, np.int32), pointer(batch.annotators.address, np.int32)
    weights, set_weights = pointer(picked.weights.address, real), pointer(batch.weights.address, real)
    low, high = items * chunk // chunks, items * (chunk + 1) // chunks
    at = first = tally.slots[chunk]
    end = first + (ends[high - 1] if high > low else 0)
    for item in range(low, high):
        coming = starts[min(item + AHEAD, items - 1)]
        prefetch(set_labels + coming)
        prefetch(set_annotators + coming)
        prefetch(set_weights + coming)
        ends[item] += first
        shift = starts[item] - at
        while at < ends[item]:  # whole vectors where they fit: the next item overwrites the excess
            is_roomy = at + LANES <= end and at + shift + LANES <= batch.labels.size
            inside = first_lanes(ends[item] - at)
            _copy(set_labels + (at + shift), labels + at, is_roomy, inside)
            _copy(set_annotators + (at + shift), annotators + at, is_roomy, inside)
            _copy(set_weights + (at + shift), weights + at, is_roomy, inside)
            at += LANES
        at = ends[item]


@outline
def pick(batch: Batch[Buffer, Buffer], rows: Buffer, real: Pointer) -> tuple[int, Batch[Buffer, Buffer], int]:
    """A fault or 0, the picked items' own batch, and how many there are. The caller frees its offsets and weights."""
    words, chunks = _words(), count_chunks(rows.size, CHUNK_ITEMS)
    tally = Tally(words, words + MAX_CHUNKS, words + 2 * MAX_CHUNKS)
    offsets = Buffer(malloc(16 * rows.size + 8), INT64, rows.size + 1)
    ends = pointer(offsets.address, np.int64) + 1
    slots, items, fault = 0, 0, 0 if offsets.address else Fault.MEMORY.value
    if not fault:
        pointer(offsets.address, np.int64)[0] = 0
        _locate(chunks, chunks, batch, rows, ends, ends + rows.size, tally)
        for chunk in range(chunks):
            tally.slots[chunk], slots = slots, slots + tally.slots[chunk]
            items, fault = items + tally.items[chunk], max(fault, tally.faults[chunk])

    size = (item_size(real) + 8) * slots + 1
    weights = Buffer(0 if fault else malloc(size), batch.weights.format, slots)
    labels = Buffer(weights.address + item_size(real) * slots, INT32, slots)
    annotators = Buffer(labels.address + 4 * slots, INT32, slots)
    z, _, _, _, reliability_logits, _, q, threshold = batch
    picked = Batch(z, labels, offsets, annotators, reliability_logits, weights, q, threshold)
    if not weights.address:
        return fault or Fault.MEMORY.value, picked, items
    prefer_huge_pages(weights.address, size)
    _fetch(chunks, chunks, batch, picked, ends + rows.size, tally, real)
    return 0, picked, items

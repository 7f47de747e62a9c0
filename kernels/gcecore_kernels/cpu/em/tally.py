"""The hierarchical model's M step: from the items' posteriors to each annotator's record."""

from typing import NamedTuple

import numpy as np

from ..runtime.buffers import Buffer
from ..runtime.jit import inline
from ..runtime.kernel import Kernel, reader
from ..runtime.memory import Pointer, pointer
from ..runtime.simd import LANES, first_lanes, fma, full, lane_numbers, load, store, total, where
from ..runtime.threads import threaded
from ..runtime.vectors import add_scaled, copy, products, zero
from .records import (
    EXPECTED,
    EXPECTED_MISSES,
    LEANING_STRENGTH,
    MISSED,
    MISSES,
    NO_LEANING,
    REACH,
    RUNS,
    SEEN,
    SHOWN,
    TOTALS,
    WRONG,
    Norms,
    run_at,
)
from .sparse import Sparse, chunks_for, codes, reals, rows_of_chunk, sum_rows

MOST_CHUNKS, MOST_COUNTS = 64, 1 << 22  # each chunk has its own K x K counts


class _Call(NamedTuple):
    padded: int  # K, up to whole vectors
    rows: int  # of counts: K, or 1 for all answers together
    starts: Buffer  # each annotator's first vote, when votes are in order of cell
    first_cells: Buffer  # and their first cell
    offsets: Buffer  # by cell
    items: Buffer
    answers: Buffer  # by cell
    proba: Buffer
    errors: Buffer
    mistakes: Buffer
    numbers: Buffer
    records: Buffer  # the result
    scratch: Buffer  # zeros. Each chunk has padded rows: its counts by answer and class, its misses, and one to work in


@inline
def _count(call: _Call, annotator: int, record: Pointer, counts: Pointer) -> None:
    """Fill in what the annotator was shown, what they missed, and what they wrongly answered."""
    width, offsets, proba = call.errors.size, pointer(call.offsets.address, np.int64), reals(call.proba)
    cells, wrong = pointer(call.first_cells.address, np.int64) + annotator, run_at(record, WRONG, width)
    all_missed = counts + call.rows * call.padded
    seen = misses = expected = nothing = full(record, 0)
    for k in range(0, width, LANES):
        store(wrong + k, nothing, first_lanes(width - k))
    for k in range(0, width, LANES):
        shown, missed, mask = nothing, nothing, first_lanes(width - k)
        for cell in range(cells[0], cells[1]):
            answer = codes(call.answers)[cell]
            row = sum_rows(call.items, offsets[cell], offsets[cell + 1], proba, width, k, nothing)
            miss = where(lane_numbers() == answer - k, 0, row)
            theirs = counts + (min(answer, call.rows - 1) * call.padded + k)
            shown, missed = shown + row, missed + miss
            store(theirs, load(theirs) + row)
            wrong[answer] += total(miss)
        store(all_missed + k, load(all_missed + k) + missed)
        store(run_at(record, SHOWN, width) + k, shown, mask)
        store(run_at(record, MISSED, width) + k, missed, mask)
        seen, misses = seen + shown, misses + missed
        expected = fma(shown, load(reals(call.errors) + k, mask, 0), expected)
    record[SEEN], record[MISSES], record[EXPECTED_MISSES] = total(seen), total(misses), total(expected)


@inline
def _compare(call: _Call, record: Pointer, reach: Pointer) -> None:
    """Fill in the wrong answers that the crowd would have given in the annotator's place, and so their reach."""
    width, strength = call.errors.size, reals(call.numbers)[LEANING_STRENGTH]
    if strength >= NO_LEANING:
        for k in range(width):
            run_at(record, REACH, width)[k] = 1
        return
    missed = run_at(record, MISSED, width)
    wrong, expected = run_at(record, WRONG, width), run_at(record, EXPECTED, width)
    for answer in range(width):
        expected[answer] = total(products(missed, reals(call.mistakes) + answer * width, width))
    zero(reach, width)
    for answer in range(width):
        leaning = (wrong[answer] + strength) / (expected[answer] + strength)
        add_scaled(reach, leaning, reals(call.mistakes) + answer * width, width)
    copy(reach, run_at(record, REACH, width), width)


@threaded
def _run_chunk(chunk: int, chunks: int, call: _Call) -> None:
    width, counts = call.errors.size, reals(call.scratch) + chunk * (call.rows + 2) * call.padded
    first, end = rows_of_chunk(call.starts, call.items, chunk, chunks)
    for annotator in range(first, end):
        record = reals(call.records) + annotator * (TOTALS + RUNS * width)
        _count(call, annotator, record, counts)
        _compare(call, record, counts + (call.rows + 1) * call.padded)


_read_call = reader(_Call)


@Kernel
def _tally(record: Pointer) -> int:
    call = _read_call(record)
    most = call.scratch.size // ((call.rows + 2) * call.padded)
    chunks = min(chunks_for(call.starts, call.items, call.errors.size), most)
    _run_chunk(chunks, chunks, call)
    return 0


def tally(
    by_cell: Sparse, first_cells: np.ndarray, answers: np.ndarray, proba: np.ndarray, norms: Norms, records: np.ndarray
) -> np.ndarray:
    """Fill in each annotator's record, and leave any further rows.

    Returns the crowd's votes, shaped as its `mistakes`, and below them a row of its misses of each class.
    """
    rows, width = norms.mistakes.shape
    scratch = np.zeros((np.clip(MOST_COUNTS // (rows * width), 1, MOST_CHUNKS), rows + 2, width + -width % LANES))
    inputs = by_cell.offsets[first_cells], first_cells, *by_cell, answers, proba, *norms.packed()
    _tally([scratch.shape[2], rows], *inputs, records, scratch)
    return scratch[:, : rows + 1, :width].sum(0)

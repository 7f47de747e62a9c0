"""The hierarchical model's E step: from the annotators' records to each item's posterior.

Each vote is first taken out of its own annotator's record, so that no vote vouches for itself.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from ..layout import MAX_CHUNKS
from ..runtime.buffers import Buffer
from ..runtime.jit import inline, outline
from ..runtime.kernel import Fault, Kernel, raise_fault, reader
from ..runtime.memory import Pointer, free, malloc, on_stack, pointer, prefetch
from ..runtime.simd import (
    LANES,
    Vec,
    first_lanes,
    fma,
    full,
    greatest,
    lane_numbers,
    load,
    lower_half,
    maximum,
    store,
    total,
    where,
)
from ..runtime.threads import threaded
from ..runtime.vecmath import exp, log
from ..runtime.vectors import copy, zero
from .posterior import TILE, replace
from .records import (
    CLASS_STRENGTH,
    ERROR,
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
    SKILL_STRENGTH,
    TOTALS,
    WRONG,
    Norms,
    run_at,
)
from .sparse import as_reals, chunks_for, codes, reals, rows_of_chunk

POSTERIORS, SCORES, CHANCES = range(3)  # what it writes
LEAST_CHANCE = 1e-12
FACTORS = 16  # chances that are multiplied before one log is taken of them all. More could underflow
AHEAD = 8  # votes between asking for a record and reading it


class Ballots(NamedTuple):
    """Votes in the order of their items. The kernel trusts these, unchecked."""

    offsets: np.ndarray  # int64, from 0
    annotators: np.ndarray  # int32: rows of the records
    answers: np.ndarray  # int32
    weights: np.ndarray | None  # the power that each vote's chances are raised to


class _Call(NamedTuple):
    output: int
    least_votes: int  # an item with fewer gets a posterior of zeros, and so teaches nothing
    offsets: Buffer
    annotators: Buffer
    answers: Buffer
    weights: Buffer
    own: Buffer  # the posteriors that the records were made of, if they hold these votes
    records: Buffer
    errors: Buffer
    mistakes: Buffer
    numbers: Buffer
    prior: Buffer
    tilts: Buffer  # optional: a row for each item, which multiplies the prior
    known: Buffer  # optional, by item: its class, or -1
    out: Buffer
    change: Buffer


class _Vote(NamedTuple):
    """What is the same for every class, with the vote itself left out."""

    record: Pointer
    own: Pointer
    answer: int
    misses: float  # misses : hits is the annotator's odds of a miss, over the crowd's
    hits: float
    leaning: float  # toward this answer
    left_out: float  # what leaving the vote out took from that


@inline
def _span(call: _Call, is_narrow: bool) -> int:
    """Loops over the classes end here. `is_narrow` is a constant where this is inlined, so they then vanish."""
    return 1 if is_narrow else call.errors.size


@inline
def _used(x: Vec, is_narrow: bool) -> Vec:
    """A vector of float64 is two registers. With few classes, this lets LLVM drop all the work on the second."""
    return lower_half(x) if is_narrow else x


@inline
def _dot(call: _Call, x: Pointer, y: Pointer, is_narrow: bool) -> float:
    sums = full(x, 0)
    for k in range(0, _span(call, is_narrow), LANES):
        mask = first_lanes(call.errors.size - k)
        sums = fma(load(x + k, mask, 0), load(y + k, mask, 0), sums)
    return total(_used(sums, is_narrow))


@inline
def _leave_out(call: _Call, at: int, own: Pointer, own_seen: float, own_expected: float, is_narrow: bool) -> _Vote:
    width, numbers, answer = call.errors.size, reals(call.numbers), codes(call.answers)[at]
    size = TOTALS + RUNS * width
    record = reals(call.records) + codes(call.annotators)[at] * size
    coming = reals(call.records) + codes(call.annotators)[min(at + AHEAD, call.annotators.size - 1)] * size
    for line in range(5):
        prefetch(coming + line * (size - 1) // 4)

    own_miss, prior_misses = own_seen - own[answer], numbers[SKILL_STRENGTH] * numbers[ERROR]
    seen = record[SEEN] - own_seen + numbers[SKILL_STRENGTH]
    misses = record[MISSES] - own_miss + prior_misses
    expected = record[EXPECTED_MISSES] - own_expected + prior_misses

    leaning, whole, strength = 1.0, 1.0, numbers[LEANING_STRENGTH]
    if strength < NO_LEANING:
        wrong, due = run_at(record, WRONG, width)[answer] + strength, run_at(record, EXPECTED, width)[answer] + strength
        own_due = _dot(call, own, reals(call.mistakes) + answer * width, is_narrow)
        leaning, whole = (wrong - own_miss) / (due - own_due), wrong / due
    return _Vote(record, own, answer, misses * (seen - expected), (seen - misses) * expected, leaning, whole - leaning)


@inline
def _chances(call: _Call, vote: _Vote, k: int) -> Vec:
    """The vote's chance if the truth is each of the classes from k on. Fractions are joined, for one division."""
    width, strength = call.errors.size, reals(call.numbers)[CLASS_STRENGTH]
    mask, is_answer = first_lanes(width - k), lane_numbers() == vote.answer - k
    own, errors = load(vote.own + k, mask, 0), load(reals(call.errors) + k, mask, 0)
    shown = load(run_at(vote.record, SHOWN, width) + k, mask, 0) - own
    missed = load(run_at(vote.record, MISSED, width) + k, mask, 0) - where(is_answer, 0, own)
    typical, whole = errors * vote.misses, fma(errors, vote.misses - vote.hits, vote.hits)
    misses, tries = fma(missed, whole, strength * typical), (shown + strength) * whole

    row = vote.answer * width if call.mistakes.size > width else 0
    mistakes = load(reals(call.mistakes) + (row + k), mask, 0)
    reach = fma(mistakes, -vote.left_out, load(run_at(vote.record, REACH, width) + k, mask, 1))
    numerator = where(is_answer, tries - misses, misses * mistakes * vote.leaning)
    return maximum(numerator / where(is_answer, tries, tries * reach), LEAST_CHANCE)


@outline
def _fold(factors: Pointer, logs: Pointer, width: int) -> None:
    """Move the factors into the logs."""
    for k in range(0, width, LANES):
        store(logs + k, load(logs + k) + log(maximum(load(factors + k), 1e-300)))
        store(factors + k, full(factors, 1))


@outline
def _unfold(factors: Pointer, logs: Pointer, width: int) -> None:
    """And back, up to a constant."""
    best = full(logs, -math.inf)
    for k in range(0, width, LANES):
        best = maximum(load(logs + k, first_lanes(width - k), -math.inf), best)
    for k in range(0, width, LANES):
        store(factors + k, exp(load(logs + k, first_lanes(width - k), -math.inf) - greatest(best)))


@inline
def _score(call: _Call, item: int, own: Pointer, factors: Pointer, logs: Pointer, is_narrow: bool) -> bool:
    """Leave the item's prior times its votes' chances as factors * exp(logs). Returns whether logs were needed."""
    offsets, width, span = pointer(call.offsets.address, np.int64) + item, call.errors.size, _span(call, is_narrow)
    seen, has_logs = full(own, 0), False
    for k in range(0, span, LANES):
        mask = first_lanes(width - k)
        tilts = load(reals(call.tilts) + (item * width + k), mask, 0) if call.tilts.size else full(own, 1)
        store(factors + k, _used(load(reals(call.prior) + k, mask, 0) * tilts, is_narrow))
        store(logs + k, full(logs, 0))
        seen += load(own + k, mask, 0)
    own_seen, own_expected = total(_used(seen, is_narrow)), _dot(call, own, reals(call.errors), is_narrow)
    for at in range(offsets[0], offsets[1]):
        vote = _leave_out(call, at, own, own_seen, own_expected, is_narrow)
        weight = reals(call.weights)[at] if call.weights.size else 1.0
        for k in range(0, span, LANES):
            chances = _used(_chances(call, vote, k), is_narrow)
            if call.output == CHANCES:
                store(reals(call.out) + (at * width + k), chances, first_lanes(width - k))
            elif weight == 1:
                store(factors + k, _used(load(factors + k) * chances, is_narrow))
            else:
                store(logs + k, _used(fma(log(chances), weight, load(logs + k)), is_narrow))
                has_logs = True
        if (at - offsets[0]) % FACTORS == FACTORS - 1:
            _fold(factors, logs, width)
            has_logs = True
    return has_logs


@inline
def _posterior(call: _Call, item: int, factors: Pointer, row: Pointer, is_narrow: bool) -> None:
    offsets, whole = pointer(call.offsets.address, np.int64) + item, full(factors, 0)
    for k in range(0, _span(call, is_narrow), LANES):
        whole += load(factors + k)
    scale = 1 / total(_used(whole, is_narrow)) if offsets[1] - offsets[0] >= call.least_votes else 0.0
    known = codes(call.known)[item] if call.known.size else -1
    for k in range(0, _span(call, is_narrow), LANES):
        proba = load(factors + k) * scale if known < 0 else where(lane_numbers() == known - k, full(row, 1), 0)
        store(row + k, _used(proba, is_narrow))


@inline
def _run_tile(call: _Call, first: int, items: int, rows: Pointer, room: int, is_narrow: bool) -> None:
    """Fill `rows`. Three rows to work in follow them, each `room` apart: factors, logs and zeros."""
    width, factors, logs = call.errors.size, rows + room, rows + 2 * room
    for i in range(items):
        own = reals(call.own) + (first + i) * width if call.own.size else rows + 3 * room
        has_logs = _score(call, first + i, own, factors, logs, is_narrow)
        if has_logs or call.output == SCORES:
            _fold(factors, logs, width)
        if call.output == SCORES:
            copy(logs, rows + i * width, width)
        elif call.output == POSTERIORS:
            if has_logs:
                _unfold(factors, logs, width)
            _posterior(call, first + i, factors, rows + i * width, is_narrow)


@threaded
def _run_chunk(chunk: int, chunks: int, call: _Call, changes: Pointer, fault: Pointer) -> None:
    width, most = call.errors.size, max(1, TILE // call.errors.size)
    room = (most * width + 2 * LANES) & -LANES
    memory = malloc(8 * (4 * room + LANES))
    if not memory:
        fault[0] = Fault.MEMORY.value
        return
    rows, changes[chunk] = pointer((memory + 63) & -64, np.float64), 0.0
    zero(rows + 3 * room, width)
    start, end = rows_of_chunk(call.offsets, call.annotators, chunk, chunks)
    for first in range(start, end, most):
        items, out = min(most, end - first), reals(call.out) + first * width
        if 2 * width <= LANES:
            _run_tile(call, first, items, rows, room, True)
        else:
            _run_tile(call, first, items, rows, room, False)
        if call.output == SCORES:
            copy(rows, out, items * width)
        elif call.output == POSTERIORS:
            changes[chunk] = max(changes[chunk], replace(out, rows, items * width, 1))
    free(memory)


_read_call, _changes, _fault = reader(_Call), on_stack(types.float64, MAX_CHUNKS), on_stack(types.int64, 1)


@Kernel
def _judge(record: Pointer) -> int:
    call, changes, fault = _read_call(record), _changes(), _fault()
    chunks, change, fault[0] = chunks_for(call.offsets, call.annotators, call.errors.size), reals(call.change), 0
    _run_chunk(chunks, chunks, call, changes, fault)
    for chunk in range(chunks):
        change[0] = max(change[0], changes[chunk])
    return fault[0]


def judge(
    out: np.ndarray,
    output: int,
    ballots: Ballots,
    records: np.ndarray,
    norms: Norms,
    prior: np.ndarray,
    *,
    own: np.ndarray | None = None,
    tilts: np.ndarray | None = None,
    known: np.ndarray | None = None,
    least_votes: int = 0,
) -> float:
    """Write each item's `POSTERIORS` or log `SCORES`, or each vote's `CHANCES` in every class.

    `out` may be `own`. Returns the largest change in a posterior. See `_Call` for the arguments.
    """
    change = np.zeros(1)
    inputs = *ballots, own, records, *norms.packed(), as_reals(prior), tilts, known
    if fault := _judge([output, least_votes], *inputs, out, change):
        raise_fault(fault)
    return float(change[0])

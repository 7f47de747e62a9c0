"""The E step: from the weights of each item's votes to its posterior, in one pass."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from ..layout import MAX_CHUNKS
from ..runtime.buffers import Buffer
from ..runtime.jit import inline, outline
from ..runtime.kernel import Fault, Kernel, raise_fault, reader
from ..runtime.memory import Pointer, free, malloc, on_stack, pointer
from ..runtime.simd import LANES, first_lanes, full, greatest, load, maximum, store, total
from ..runtime.threads import threaded
from ..runtime.vecmath import exp, log
from .sparse import Sparse, add_rows, as_reals, chunks_for, codes, reals, rows_of_chunk

SOFTMAX, SHARES, SUMS = range(3)  # how scores become the result
TILE = 1024  # scores that are finished together, in flat vector passes


class _Call(NamedTuple):
    width: int
    link: int
    group: int  # how many adjacent columns belong to one class
    offsets: Buffer
    cells: Buffer
    weights: Buffer  # a row for each cell or, with `answers`, one number that goes to the cell's answer
    answers: Buffer
    scales: Buffer  # optional, by item: a vote then weighs weight * scale + shift
    shifts: Buffer  # by cell
    prior: Buffer
    known: Buffer  # optional, by item: its class, or -1
    proba: Buffer  # updated
    summary: Buffer  # the largest change in a class's probability, and the sum of the log normalisers


@inline
def _add_votes(call: _Call, item: int, start: int, end: int, scores: Pointer) -> None:
    for vote in range(start, end):
        cell = codes(call.cells)[vote]
        weight = reals(call.weights)[cell]
        if call.scales.size:
            weight = weight * reals(call.scales)[item] + reals(call.shifts)[cell]
        scores[codes(call.answers)[cell]] += weight


@outline
def _score(call: _Call, first: int, items: int, scores: Pointer) -> None:
    offsets, width = pointer(call.offsets.address, np.int64) + first, call.width
    if call.answers.size:
        for i in range(items):
            for k in range(0, width, LANES):
                store(scores + (i * width + k), load(reals(call.prior) + k, first_lanes(width - k), 0))
        for i in range(items):
            _add_votes(call, first + i, offsets[i], offsets[i + 1], scores + i * width)
    else:
        for i in range(items):
            add_rows(
                call.cells,
                offsets[i],
                offsets[i + 1],
                reals(call.weights),
                width,
                reals(call.prior),
                scores + i * width,
            )
    for i in range(items if call.known.size else 0):
        known = codes(call.known)[first + i]
        for k in range(width if known >= 0 else 0):
            if call.link != SOFTMAX:
                scores[i * width + k] = k == known
            elif k // call.group != known:
                scores[i * width + k] = -math.inf


@outline
def _exponentiate(scores: Pointer, spare: Pointer, items: int, width: int) -> float:
    """Replace scores by exp(score - its row's top). Returns the sum of the tops."""
    tops = 0.0
    for i in range(items):
        row, best = scores + i * width, full(scores, -math.inf)
        for k in range(0, width, LANES):
            best = maximum(load(row + k, first_lanes(width - k), -math.inf), best)
        top = greatest(best)
        for k in range(0, width, LANES):
            store(spare + (i * width + k), load(row + k) - top)
        tops += top
    for at in range(0, items * width, LANES):
        store(scores + at, exp(load(spare + at)))
    return tops


@outline
def _normalise(call: _Call, first: int, items: int, scores: Pointer, spare: Pointer, sums: Pointer) -> None:
    """Put each row's shares in `spare`, and its sum in `sums`."""
    offsets, width = pointer(call.offsets.address, np.int64) + first, call.width
    for i in range(items):
        row, part = scores + i * width, full(scores, 0)
        for k in range(0, width, LANES):
            part += load(row + k, first_lanes(width - k), 0)
        sums[i] = 1.0 if call.link == SUMS else total(part)
        if sums[i] == 0:  # every weight is 0, so its plain votes decide
            for vote in range(offsets[i], offsets[i + 1]):
                row[codes(call.answers)[codes(call.cells)[vote]]] += 1
            sums[i] = max(offsets[i + 1] - offsets[i], 1)
        for k in range(0, width, LANES):
            store(spare + (i * width + k), load(row + k) * (1 / sums[i]))


@outline
def replace(proba: Pointer, new: Pointer, size: int, group: int) -> float:
    """Store the new probabilities. Returns the largest change in the sum of a group."""
    change, changes = 0.0, full(new, 0)
    for at in range(0, size, LANES):
        mask = first_lanes(size - at)
        value = load(new + at, mask, 0)
        step = value - load(proba + at, mask, 0)
        store(proba + at, value, mask)
        store(new + at, step)
        changes = maximum(abs(step), changes)
    if group == 1:
        return greatest(changes)
    for at in range(0, size, group):
        step_sum = 0.0
        for k in range(group):
            step_sum += new[at + k]
        change = max(change, abs(step_sum))
    return change


@threaded
def _run_chunk(chunk: int, chunks: int, call: _Call, summaries: Pointer, fault: Pointer) -> None:
    width, most = call.width, max(1, TILE // call.width)
    room = most * width + LANES
    memory = malloc(3 * 8 * room)
    if not memory:
        fault[0] = Fault.MEMORY.value
        return
    scores = pointer(memory, np.float64)
    spare, sums, change, evidence = scores + room, scores + 2 * room, 0.0, 0.0
    start, end = rows_of_chunk(call.offsets, call.cells, chunk, chunks)
    for first in range(start, end, most):
        items = min(most, end - first)
        _score(call, first, items, scores)
        if call.link == SOFTMAX:
            evidence += _exponentiate(scores, spare, items, width)
        _normalise(call, first, items, scores, spare, sums)
        for i in range(0, items if call.link == SOFTMAX else 0, LANES):
            evidence += total(log(load(sums + i, first_lanes(items - i), 1)))
        change = max(change, replace(reals(call.proba) + first * width, spare, items * width, call.group))
    summaries[2 * chunk], summaries[2 * chunk + 1] = change, evidence
    free(memory)


_read_call, _summaries, _fault = (reader(_Call), on_stack(types.float64, 2 * MAX_CHUNKS), on_stack(types.int64, 1))


@Kernel
def _posterior(record: Pointer) -> int:
    call, summaries, fault = _read_call(record), _summaries(), _fault()
    chunks, summary, fault[0] = chunks_for(call.offsets, call.cells, call.width), reals(call.summary), 0
    _run_chunk(chunks, chunks, call, summaries, fault)
    for chunk in range(chunks):
        summary[0], summary[1] = max(summary[0], summaries[2 * chunk]), summary[1] + summaries[2 * chunk + 1]
    return fault[0]


def update_posterior(
    proba: np.ndarray,
    votes: Sparse,
    weights: np.ndarray,
    prior: np.ndarray,
    *,
    answers: np.ndarray | None = None,
    link: int = SOFTMAX,
    known: np.ndarray | None = None,
    group: int = 1,
    scales: np.ndarray | None = None,
    shifts: np.ndarray | None = None,
) -> tuple[float, float]:
    """Set `proba` to link(prior + the weights of each item's votes). See `_Call` for the arguments.

    Returns the largest change, and the sum over items of the log of the softmax's normaliser.
    """
    summary = np.zeros(2)
    inputs = as_reals(weights), answers, scales, shifts, as_reals(prior), known
    if fault := _posterior([proba.shape[1], link, group], *votes, *inputs, proba, summary):
        raise_fault(fault)
    return float(summary[0]), float(summary[1])

"""The confusion loss on the CPU: the crowd loss's passes over the votes, on whole columns.

With G[y, k] the sum of the pulls on class k of an annotator's votes for y,

    d confusion_logits[r, k, y] = C[r, k, y] Σ_j G[j, k] - G[y, k]
"""

from typing import NamedTuple

from ...cpu.layout import count_chunks
from ...cpu.loss.driver import CHUNK_COST, Passes, launcher
from ...cpu.loss.record import Job
from ...cpu.loss.roster import Roster, clear_idle_rows, gradient_row_at, row_at
from ...cpu.loss.tile import Part, Tile
from ...cpu.loss.votes import Settings
from ...cpu.runtime.buffers import Buffer, allocate
from ...cpu.runtime.jit import inline
from ...cpu.runtime.memory import Pointer, free, pointer
from ...cpu.runtime.simd import LANES, first_lanes, full, load_row, maximum, row_width, store_row, where
from ...cpu.runtime.threads import threaded
from ...cpu.runtime.transpose import transpose
from ...cpu.runtime.vecmath import exp
from ...cpu.runtime.vectors import zero
from ..crowd.cpu.state import Columns, Logits, affordable
from ..crowd.cpu.tile import run_tile
from . import CONFUSION, Matrices


class State(NamedTuple):
    columns: Columns
    logits: Logits
    d_logits: Buffer
    classes: int
    chunks: int  # of items
    memory: int


@inline
def _costs(classes: int, _: Matrices[Buffer] | None) -> tuple[int, int]:
    return 8 + classes // 2, 2 * classes * max(classes, LANES)


@inline
def _count_chunks(state: State) -> int:
    return count_chunks(state.columns.roster.size * _costs(state.classes, None)[1], CHUNK_COST)


@threaded
def _find_columns(chunk: int, chunks: int, state: State) -> None:
    """Transposed first, a matrix's softmax runs down its columns, `LANES` classes at a time."""
    roster, width, values, size, _, _, _, _ = state.columns
    classes, logits = state.classes, pointer(state.logits.matrix.address, values)
    for place in range(roster.size * chunk // chunks, roster.size * (chunk + 1) // chunks):
        transpose(
            logits + row_at(roster, place) * classes * classes, classes, values + place * size, width, classes, classes
        )
    for place in range(roster.size * chunk // chunks, roster.size * (chunk + 1) // chunks):
        matrix = values + place * size
        for k in range(0, width, LANES):
            top, sums = load_row(matrix + k, width), full(matrix, 0)
            for at in range(k + width, size, width):
                top = maximum(load_row(matrix + at, width), top)
            for at in range(k, size, width):
                exps = exp(load_row(matrix + at, width) - top)
                store_row(matrix + at, exps, width)
                sums += exps
            for at in range(k, size, width):
                store_row(
                    matrix + at, where(first_lanes(classes - k), load_row(matrix + at, width) * (1 / sums), 0), width
                )


@threaded
def _write_gradients(chunk: int, chunks: int, state: State) -> None:
    roster, width, values, size, _, all_pulls, copy_size, _ = state.columns
    classes, out = state.classes, pointer(state.d_logits.address, values)
    for place in range(roster.size * chunk // chunks, roster.size * (chunk + 1) // chunks):
        matrix, pulls = values + place * size, all_pulls + place * size
        for k in range(0, width, LANES):
            total = d_top = full(matrix, 0)  # a row sums to 0, which gives a C near 1 its gradient's digits
            for at in range(k, size, width):
                pull = load_row(pulls + at, width)
                for later in range(1, state.chunks):
                    pull += load_row(pulls + (later * copy_size + at), width)
                store_row(pulls + at, pull, width)
                total += pull
            for at in range(k, size, width):
                chance = load_row(matrix + at, width)
                gradient = where(total == 0, 0, chance * total) - load_row(pulls + at, width)
                store_row(pulls + at, gradient, width)
                d_top -= where(chance > 0.6, 0, gradient)
            for at in range(k, size, width):
                store_row(
                    pulls + at, where(load_row(matrix + at, width) > 0.6, d_top, load_row(pulls + at, width)), width
                )
        transpose(pulls, width, out + gradient_row_at(roster, place) * classes * classes, classes, classes, classes)


@inline
def _begin(
    job: Job,
    tables: Matrices[Buffer],
    d_tables: Matrices[Buffer],
    roster: Roster,
    slots: int,
    chunks: int,
    real: Pointer,
) -> tuple[State, int]:
    classes, width, absent = job.classes, row_width(job.classes), Buffer(0, 0, 0)
    size = (roster.size * classes * width + LANES - 1) & -LANES
    pulls_size = size if d_tables.confusion_logits.size else 0
    chunks = affordable(chunks, (slots + job.items) * max(width, LANES), pulls_size)
    memory, values = allocate(size + chunks * pulls_size, real)
    columns = Columns(roster, width, values, classes * width, width, values + size, pulls_size, 1)
    logits = Logits(tables.confusion_logits, classes * classes, absent, absent)
    state = State(columns, logits, d_tables.confusion_logits, classes, chunks, memory)
    if memory:
        _find_columns(_count_chunks(state), _count_chunks(state), state)
    return state, chunks if memory else 0


@inline
def _start_chunk(state: State, chunk: int) -> None:
    zero(state.columns.pulls + chunk * state.columns.size, state.columns.size)


@inline
def _run_tile(tile: Tile, part: Part, settings: Settings, state: State, chunk: int) -> None:
    run_tile(tile, part, settings, state.columns, None, state.logits, chunk)


@inline
def _finish(state: State, fault: Pointer) -> None:
    clear_idle_rows(state.columns.roster, state.d_logits)
    if state.columns.size and not fault[0]:
        _write_gradients(_count_chunks(state), _count_chunks(state), state)
    free(state.memory)


launch = launcher(Passes(_run_tile, _costs, _begin, _start_chunk, _finish), CONFUSION)

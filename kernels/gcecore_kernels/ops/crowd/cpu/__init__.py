"""The crowd loss on the CPU, in three stages: each annotator's factors, the votes, and the tables' gradients.

Start at `state.py`. `tile.py` runs the passes over the votes, and `annotators.py` and `shared.py` the other stages.
"""

from typing import NamedTuple

from ....cpu.layout import count_chunks
from ....cpu.loss.driver import CHUNK_COST, Passes, launcher
from ....cpu.loss.record import Job
from ....cpu.loss.roster import Roster, clear_idle_rows
from ....cpu.loss.tile import Part, Tile
from ....cpu.loss.votes import Settings
from ....cpu.runtime.buffers import allocate
from ....cpu.runtime.jit import inline
from ....cpu.runtime.memory import Pointer, free, pointer
from ....cpu.runtime.simd import row_width
from ....cpu.runtime.vectors import zero
from .. import CROWD, LINEAR_CROWD, PICKED_CROWD, PICKED_LINEAR_CROWD
from .annotators import find_factors, whole_rows, write_gradients
from .shared import Shared, prepare_shared, shared_gradient, step_for
from .state import Columns, Factors, Logits, Tables, affordable, sums_of
from .tile import run_tile

VOTES_A_SUM, MOST_TURNS = 256, 64


class State(NamedTuple):
    columns: Columns
    factors: Factors
    logits: Logits
    shared: Shared
    d_tables: Tables
    chunks: int  # of items
    annotator_chunks: int
    memory: int


@inline
def _costs(classes: int, tables: Tables) -> tuple[int, int]:
    return 12 + classes // 2, 16 + 2 * classes + (classes * classes // 32 if tables.shared.size else 0)


@inline
def _begin(
    job: Job, tables: Tables, d_tables: Tables, roster: Roster, slots: int, chunks: int, real: Pointer
) -> tuple[State, int]:
    classes, width, is_given = job.classes, row_width(job.classes), tables.shared.size > 0
    step, size = step_for(width), whole_rows(roster.size, width) * width
    matrix_size = whole_rows(classes, width) * step if is_given else step
    sum_size = size if d_tables.shared.size or d_tables.bias.size or d_tables.diagonal.size else 0
    pulls_size = classes * step if d_tables.shared.size else 0
    chunks, turns = affordable(chunks, (slots + job.items) * (width + 4), 4 * sum_size + pulls_size), 1
    while turns < MOST_TURNS and chunks * turns * classes * VOTES_A_SUM < slots:
        turns *= 2
    # A chunk of annotators reads all of E, so it must have enough of them to make that worth while.
    annotator_chunks = count_chunks(roster.size * (_costs(classes, tables)[1] + chunks * width // 2), CHUNK_COST)
    annotator_chunks = min(annotator_chunks, max(roster.size // 64, 2)) if is_given else annotator_chunks

    memory, level = allocate(step + 2 * matrix_size + 4 * size + chunks * (4 * sum_size + turns * pulls_size), real)
    by_class, by_answer, rows = level + step, level + (step + matrix_size), level + (step + 2 * matrix_size)
    by_class, row_step = (by_class, step) if is_given else (by_answer, -1)  # see `prepare_shared`
    shared = Shared(is_given, classes, width, step, by_class, by_answer, level)
    factors = Factors(by_class, row_step, rows, rows + size, rows + 3 * size, rows + 4 * size, sum_size)
    columns = Columns(roster, width, by_answer, 0, row_step, sums_of(factors, chunks).against, pulls_size, turns)
    if memory:
        prepare_shared(shared, pointer(tables.shared.address, real))
        find_factors(annotator_chunks, annotator_chunks, roster, tables, shared, factors)
    logits = Logits(tables.shared, 0, tables.bias, tables.diagonal)
    return State(columns, factors, logits, shared, d_tables, chunks, annotator_chunks, memory), chunks if memory else 0


@inline
def _start_chunk(state: State, chunk: int) -> None:
    columns = state.columns
    zero(sums_of(state.factors, chunk).against, 4 * state.factors.size)
    zero(columns.pulls + chunk * columns.turns * columns.size, columns.turns * columns.size)


@inline
def _run_tile(tile: Tile, part: Part, settings: Settings, state: State, chunk: int) -> None:
    run_tile(tile, part, settings, state.columns, state.factors, state.logits, chunk)


@inline
def _finish(state: State, fault: Pointer) -> None:
    columns, factors, _, shared, d_tables, copies, chunks, memory = state
    clear_idle_rows(columns.roster, d_tables.bias)
    clear_idle_rows(columns.roster, d_tables.diagonal)
    if factors.size and not fault[0]:
        write_gradients(chunks, chunks, columns.roster, d_tables, shared, factors, copies)
    if d_tables.shared.size and not fault[0]:
        out = pointer(d_tables.shared.address, shared.level)
        shared_gradient(shared, columns, factors, copies * columns.turns, out)
    free(memory)


_PASSES = Passes(_run_tile, _costs, _begin, _start_chunk, _finish)
launch = launcher(_PASSES, CROWD, LINEAR_CROWD, PICKED_CROWD, PICKED_LINEAR_CROWD)

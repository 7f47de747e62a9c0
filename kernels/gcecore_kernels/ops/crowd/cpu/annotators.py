"""The work that is done once for each annotator: their factors before the votes, and their gradients after them.

With W[r, k] the sum of an annotator's pulls on class k, and V = W / Z:

    d_diagonal[r, k] = against[r, k] C[r, k, k] - towards[r, k] (1 - C[r, k, k])
    d_bias[r, y]     = d_diagonal[r, y] + b[r, y] (V E)[r, y] - (the pulls of their votes for y on other classes)

So Z, d_bias and d_shared are one matrix product each, which a block of annotators takes together.
"""

import math

from ....cpu.loss.roster import Roster, gradient_row_at, row_at
from ....cpu.runtime.buffers import Buffer, allocate
from ....cpu.runtime.jit import inline
from ....cpu.runtime.kernel import Fault
from ....cpu.runtime.matmul import ROWS, add_product
from ....cpu.runtime.memory import Pointer, free, pointer
from ....cpu.runtime.simd import LANES, first_lanes, fma, full, load, load_row, store, store_row, where
from ....cpu.runtime.threads import threaded
from ....cpu.runtime.vecmath import exp
from ....cpu.runtime.vectors import copy, prefetch_run, sum_copies, zero
from .shared import Shared, expected_size, multiply, top_of
from .state import LEAST_NORMALISER, Factors, Tables, sums_of

BLOCK = 96  # annotators
AHEAD = 8  # annotators between asking for a row and using it: a large table lies in main memory
MOST_LOG_ODDS = 80  # past this an annotator is never wrong, to any precision that counts, and exp would overflow


@inline
def whole_rows(annotators: int) -> int:
    return (annotators + ROWS - 1) // ROWS * ROWS


@inline
def _first_place(roster: Roster, chunk: int, chunks: int) -> int:
    return whole_rows(roster.size * chunk // chunks)


@inline
def _read_rows(roster: Roster, tables: Tables, shared: Shared, factors: Factors, place: int) -> None:
    """Put log b in `leaning`, with its largest entry at 0, and the logit of C[r, k, k] in `right`."""
    classes, width, real = shared.classes, shared.width, factors.right
    bias, diagonal = pointer(tables.bias.address, real), pointer(tables.diagonal.address, real)
    if place + AHEAD < roster.size and not roster.is_everyone:
        prefetch_run(bias + row_at(roster, place + AHEAD) * classes, min(classes, 4 * LANES))
        prefetch_run(diagonal + row_at(roster, place + AHEAD) * classes, min(classes, 4 * LANES))
    start = row_at(roster, min(place, roster.size - 1)) * classes  # the last one again fills a last block
    top = top_of(bias + start, classes)
    for k in range(0, width, LANES):
        inside = first_lanes(classes - k)
        log_leaning = load(bias + (start + k), inside, -math.inf) - top
        logit = log_leaning + (load(diagonal + (start + k), inside, 0) + load(shared.level + k))
        store_row(factors.leaning + (place * width + k), log_leaning, width)
        store_row(factors.right + (place * width + k), where(inside, logit, 0), width)


@threaded
def find_factors(chunk: int, chunks: int, roster: Roster, tables: Tables, shared: Shared, factors: Factors) -> None:
    width, last = shared.width, _first_place(roster, chunk + 1, chunks)
    for first in range(_first_place(roster, chunk, chunks), last, BLOCK):
        rows = min(BLOCK, last - first)
        start, end = first * width, (first + rows) * width
        for place in range(first, first + rows):
            _read_rows(roster, tables, shared, factors, place)
        for at in range(start, end, LANES):
            store(factors.leaning + at, exp(load(factors.leaning + at)))
        multiply(shared, factors.leaning + start, shared.by_answer, factors.wrong + start, rows)
        for at in range(start, end, LANES):
            logit, leaning = load(factors.right + at), load(factors.leaning + at)
            right, wrong = exp(where(logit > MOST_LOG_ODDS, MOST_LOG_ODDS, logit)), load(factors.wrong + at)
            in_range, inverse = right + wrong > LEAST_NORMALISER, 1 / (right + wrong)
            # Only `inverse` carries a NaN, so that an annotator with no pulls gets no gradient.
            store(factors.inverse + at, where(in_range, inverse, math.nan))
            store(factors.right + at, where(in_range, right * inverse, 0))
            store(factors.wrong + at, where(in_range, wrong * inverse, 0))
            store(factors.leaning + at, where(leaning == leaning, leaning, 0))


@inline
def _write_rows(roster: Roster, rows: Pointer, width: int, first: int, count: int, out: Buffer, classes: int) -> None:
    if out.size:
        for i in range(min(count, roster.size - first)):
            copy(rows + i * width, pointer(out.address, rows) + gradient_row_at(roster, first + i) * classes, classes)


@threaded
def write_gradients(
    chunk: int, chunks: int, roster: Roster, d_tables: Tables, shared: Shared, factors: Factors,
    copies: int, expected: Pointer, fault: Pointer,
) -> None:  # fmt: skip
    """Write d_bias and d_diagonal, and fill this chunk's copy of what `shared_gradient` expects."""
    width, last, sums = shared.width, _first_place(roster, chunk + 1, chunks), sums_of(factors, 0)
    memory, spread = allocate(min(BLOCK, whole_rows(roster.size)) * width, factors.right)
    if not memory:
        fault[0] = Fault.MEMORY.value
        return
    expected = expected + chunk * expected_size(shared)
    diagonal = expected + width * shared.step
    zero(expected, expected_size(shared) if d_tables.shared.size else 0)
    for first in range(_first_place(roster, chunk, chunks), last, BLOCK):
        rows = min(BLOCK, last - first)
        start, size = first * width, rows * width
        for part in range(4):
            sum_copies(factors.sums + (part * factors.size + start), 4 * factors.size, copies, size)
        for at in range(start, start + size, LANES):
            against, towards = load(sums.against + at), load(sums.towards + at)
            d_diagonal = fma(against, load(factors.right + at), -towards * load(factors.wrong + at))
            store(sums.d_bias + at, load(sums.d_bias + at) + d_diagonal)
            store(sums.d_diagonal + at, load(sums.d_diagonal + at) + d_diagonal)
            pulls = against + towards
            store(sums.against + at, where(pulls == 0, 0, pulls * load(factors.inverse + at)))  # V
        _write_rows(roster, sums.d_diagonal + start, width, first, rows, d_tables.diagonal, shared.classes)
        if d_tables.bias.size:
            multiply(shared, sums.against + start, shared.by_class, spread, rows)
            for i in range(0, size, LANES):
                store(
                    spread + i,
                    fma(load(spread + i), load(factors.leaning + (start + i)), load(sums.d_bias + (start + i))),
                )
            _write_rows(roster, spread, width, first, rows, d_tables.bias, shared.classes)
        if d_tables.shared.size:
            add_product(
                factors.leaning + start, 1, width, sums.against + start, width, expected, shared.step,
                shared.classes, rows, width,
            )  # fmt: skip
            for k in range(0, width, LANES):
                column = full(spread, 0)
                for at in range(start + k, start + size, width):
                    column += load_row(sums.d_diagonal + at, width)
                store(diagonal + k, load(diagonal + k) + column)
    free(memory)

"""The work that is done once for each annotator: their factors before the votes, and their gradients after them.

With W[r, k] the sum of an annotator's pulls on class k, and V = W / Z:

    d_diagonal[r, k] = against[r, k] C[r, k, k] - towards[r, k] (1 - C[r, k, k])
    d_bias[r, y]     = d_diagonal[r, y] + b[r, y] (V E)[r, y] - (the pulls of their votes for y on other classes)

So Z, d_bias and d_shared are one matrix product each, which a block of annotators takes together.
"""

import math

from ....cpu.loss.roster import Roster, gradient_row_at, row_at
from ....cpu.runtime.buffers import Buffer
from ....cpu.runtime.jit import inline
from ....cpu.runtime.matmul import ROWS
from ....cpu.runtime.memory import Pointer, pointer
from ....cpu.runtime.simd import LANES, first_lanes, fma, load, store, store_row, where
from ....cpu.runtime.threads import threaded
from ....cpu.runtime.transpose import load_pairs, store_pairs
from ....cpu.runtime.vecmath import exp
from ....cpu.runtime.vectors import copy, prefetch_run, sum_copies
from .shared import Shared, multiply, top_of
from .state import LEAST_NORMALISER, Factors, Tables, sums_of

BLOCK = 96  # annotators
AHEAD = 8  # annotators between asking for a row and using it: a large table lies in main memory
MOST_LOG_ODDS = 80  # past this an annotator is never wrong, to any precision that counts, and exp would overflow


@inline
def whole_rows(annotators: int, width: int) -> int:
    """Enough for whole blocks of a product, and for whole vectors however narrow the rows are."""
    unit = max(ROWS, LANES // width)
    return (annotators + unit - 1) // unit * unit


@inline
def _first_place(roster: Roster, width: int, chunk: int, chunks: int) -> int:
    return whole_rows(roster.size * chunk // chunks, width)


@inline
def _read_rows(roster: Roster, tables: Tables, shared: Shared, place: int, leaning: Pointer, own: Pointer) -> None:
    """Write log b, with its largest entry at 0, and the logit of C[r, k, k]."""
    classes, width = shared.classes, shared.width
    bias, diagonal = pointer(tables.bias.address, own), pointer(tables.diagonal.address, own)
    if place + AHEAD < roster.size and not roster.is_everyone:
        prefetch_run(bias + row_at(roster, place + AHEAD) * classes, min(classes, 4 * LANES))
        prefetch_run(diagonal + row_at(roster, place + AHEAD) * classes, min(classes, 4 * LANES))
    start = row_at(roster, min(place, roster.size - 1)) * classes  # the last one again fills a last block
    top = top_of(bias + start, classes)
    for k in range(0, width, LANES):
        inside = first_lanes(classes - k)
        log_leaning = load(bias + (start + k), inside, -math.inf) - top
        logit = log_leaning + (load(diagonal + (start + k), inside, 0) + load(shared.level + k))
        store_row(leaning + k, log_leaning, width)
        store_row(own + k, where(inside, logit, 0), width)


@threaded
def find_factors(chunk: int, chunks: int, roster: Roster, tables: Tables, shared: Shared, factors: Factors) -> None:
    """A block's b and logits are worked out in the space of its `inverse` and of the second half of its `pairs`."""
    width, last = shared.width, _first_place(roster, shared.width, chunk + 1, chunks)
    for first in range(_first_place(roster, width, chunk, chunks), last, BLOCK):
        rows = min(BLOCK, last - first)
        start, size = first * width, rows * width
        inverses, wrongs, pairs = factors.inverse + start, factors.wrong + start, factors.pairs + 2 * start
        for i in range(rows):
            _read_rows(roster, tables, shared, first + i, inverses + i * width, pairs + (size + i * width))
        for at in range(0, size, LANES):
            store(inverses + at, exp(load(inverses + at)))
        multiply(shared, inverses, shared.by_answer, wrongs, rows)
        for at in range(0, size, LANES):
            logit, leaning = load(pairs + (size + at)), load(inverses + at)
            right, wrong = exp(where(logit > MOST_LOG_ODDS, MOST_LOG_ODDS, logit)), load(wrongs + at)
            in_range, inverse = right + wrong > LEAST_NORMALISER, 1 / (right + wrong)
            # Only `inverse` carries a NaN, so that an annotator with no pulls gets no gradient.
            store(inverses + at, where(in_range, inverse, math.nan))
            store(wrongs + at, where(in_range, wrong * inverse, 0))
            store_pairs(pairs + 2 * at, where(leaning == leaning, leaning, 0), where(in_range, right * inverse, 0))


@inline
def _write_rows(roster: Roster, rows: Pointer, width: int, first: int, count: int, out: Buffer, classes: int) -> None:
    if out.size:
        for i in range(min(count, roster.size - first)):
            copy(rows + i * width, pointer(out.address, rows) + gradient_row_at(roster, first + i) * classes, classes)


@threaded
def write_gradients(
    chunk: int, chunks: int, roster: Roster, d_tables: Tables, shared: Shared, factors: Factors, copies: int
) -> None:
    """Write d_bias and d_diagonal. The first copy of the sums is left with V in `against`, and with d_diagonal."""
    width, last, sums = shared.width, _first_place(roster, shared.width, chunk + 1, chunks), sums_of(factors, 0)
    for first in range(_first_place(roster, width, chunk, chunks), last, BLOCK):
        rows = min(BLOCK, last - first)
        start, size = first * width, rows * width
        shares, pairs, d_diagonal = sums.against + start, sums.pairs + 2 * start, sums.d_diagonal + start
        d_bias, spread = factors.wrong + start, factors.inverse + start  # which are no longer needed
        for part, length in ((shares, size), (pairs, 2 * size), (d_diagonal, size)):
            sum_copies(part, 4 * factors.size, copies, length)
        for at in range(0, size, LANES):
            (_, right), (towards, rest) = load_pairs(factors.pairs + 2 * (start + at)), load_pairs(pairs + 2 * at)
            against = load(shares + at)
            pulls, d_own = against + towards, fma(against, right, -towards * load(factors.wrong + (start + at)))
            store(d_bias + at, rest + d_own)
            store(d_diagonal + at, load(d_diagonal + at) + d_own)
            store(shares + at, where(pulls == 0, 0, pulls * load(factors.inverse + (start + at))))
        _write_rows(roster, d_diagonal, width, first, rows, d_tables.diagonal, shared.classes)
        if d_tables.bias.size:
            multiply(shared, shares, shared.by_class, spread, rows)
            for at in range(0, size, LANES):
                leaning, _ = load_pairs(factors.pairs + 2 * (start + at))
                store(d_bias + at, fma(load(spread + at), leaning, load(d_bias + at)))
            _write_rows(roster, d_bias, width, first, rows, d_tables.bias, shared.classes)

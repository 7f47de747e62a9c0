"""The K x K matrix that the crowd shares: its exps before the votes, and its gradient after them."""

import math
from typing import NamedTuple

from ....cpu.layout import count_chunks
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.matmul import add_product
from ....cpu.runtime.memory import Pointer
from ....cpu.runtime.simd import (
    LANES,
    first_lanes,
    fma,
    full,
    greatest,
    load,
    load_row,
    maximum,
    store,
    store_row,
    sums_of_other_lanes,
)
from ....cpu.runtime.threads import threaded
from ....cpu.runtime.transpose import transpose
from ....cpu.runtime.vecmath import exp
from ....cpu.runtime.vectors import sum_copies, zero
from .state import Columns, Factors, sums_of

CHUNK_COST = 1 << 14  # entries
ANNOTATORS_A_SUM = 4096  # a longer one would lose digits
STRIP = 48  # rows at the least, of a chunk of a large matrix


class Shared(NamedTuple):
    """E = exp(shared), scaled so that each row's largest entry is 1, and with 0 on the diagonal."""

    is_given: bool  # or else it is all 1
    classes: int
    width: int
    step: int  # from row to row
    by_class: Pointer  # E
    by_answer: Pointer  # its transpose
    level: Pointer  # the logarithm of what belongs on the diagonal


@inline
def step_for(width: int) -> int:
    """An odd number of vectors, so that the rows under a block of a product do not fight for a few cache sets."""
    return width | LANES if width > 4 * LANES else max(width, LANES)


@inline
def top_of(row: Pointer, size: int) -> float:
    tops = load(row, first_lanes(size), -math.inf)
    for k in range(LANES, size, LANES):
        tops = maximum(load(row + k, first_lanes(size - k), -math.inf), tops)
    return greatest(tops)


@inline
def _strip(shared: Shared, chunk: int, chunks: int) -> int:
    """The first row of a chunk. They come `LANES` at a time, to be transposed together."""
    return min((shared.classes + LANES - 1) // LANES * chunk // chunks * LANES, shared.classes)


@inline
def _count_strips(shared: Shared, depth: int) -> int:
    """Where each entry also takes a sum of this many products."""
    chunks = count_chunks(shared.classes * shared.width * (1 + depth // LANES), CHUNK_COST)
    return min(chunks, max(shared.classes // STRIP & -2, 1 + (shared.classes > LANES)))


@threaded
def _exponentiate(chunk: int, chunks: int, shared: Shared, logits: Pointer) -> None:
    classes, step = shared.classes, shared.step
    first, end = _strip(shared, chunk, chunks), _strip(shared, chunk + 1, chunks)
    for k in range(first, end):
        row, exps = logits + k * classes, shared.by_class + k * step
        top = top_of(row, classes)
        for y in range(0, shared.width, LANES):
            store(exps + y, exp(load(row + y, first_lanes(classes - y), -math.inf) - top))
        shared.level[k], exps[k] = row[k] - top, 0
    for y in range(classes if end % LANES else 0):  # the padding
        store(shared.by_answer + (y * step + (end & -LANES)), full(logits, 0))
    transpose(shared.by_class + first * step, step, shared.by_answer + first, step, end - first, classes)


@outline
def prepare_shared(shared: Shared, logits: Pointer) -> None:
    zero(shared.level, shared.width)
    if shared.is_given:
        chunks = _count_strips(shared, 0)
        _exponentiate(chunks, chunks, shared, logits)
    else:  # every column is then a window on one run of ones with a 0 in the middle
        for k in range(-shared.width, shared.width):
            shared.by_answer[k] = k != 0


@outline
def multiply(shared: Shared, x: Pointer, matrix: Pointer, out: Pointer, rows: int) -> None:
    """out = x @ matrix, which is E or its transpose."""
    width = shared.width
    if shared.is_given:
        zero(out, rows * width)
        add_product(x, width, 1, matrix, shared.step, out, width, rows, shared.classes, width)
        return
    for start in range(0, rows * width, width):  # each entry's sum of the others: before it, after it and beside it
        before = after = full(x, 0)
        for k in range(start, start + width, LANES):
            store_row(out + k, before, width)
            before += load_row(x + k, width)
        beside = sums_of_other_lanes(before)
        for k in range(start + (width - 1 & -LANES), start - 1, -LANES):
            store_row(out + k, load_row(out + k, width) + (beside + after), width)
            after += load_row(x + k, width)


@threaded
def _write_gradient(
    chunk: int, chunks: int, shared: Shared, columns: Columns, factors: Factors, copies: int, out: Pointer
) -> None:
    """Off the diagonal: the pulls that the matrices expect, E[k, y] Σ_r b[r, y] V[r, k], less those that came.

    It is worked out in the space of `by_class` and of the pulls.
    """
    classes, width, step, shares = shared.classes, shared.width, shared.step, sums_of(factors, 0).against
    first, end = _strip(shared, chunk, chunks), _strip(shared, chunk + 1, chunks)
    start, size = first * step, (end - first) * step
    expected, exps, gradient = shared.by_class + start, shared.by_answer + start, columns.pulls + start
    sum_copies(gradient, columns.size, copies, size)
    for place in range(0, max(columns.roster.size, 1), ANNOTATORS_A_SUM):
        leanings, depth = (
            factors.pairs + 2 * (place * width + first),
            min(ANNOTATORS_A_SUM, columns.roster.size - place),
        )
        zero(expected, size)
        add_product(leanings, 2, 2 * width, shares + place * width, width, expected, step, end - first, depth, width)
        for row in range(0, size, step):
            for at in range(row, row + width, LANES):
                so_far = load(gradient + at) if place else -load(gradient + at)
                store(gradient + at, fma(load(exps + at), load(expected + at), so_far))
    transpose(gradient, step, out + first, classes, end - first, classes)


@outline
def shared_gradient(shared: Shared, columns: Columns, factors: Factors, copies: int, out: Pointer) -> None:
    """After `write_gradients`. Its diagonal is the sum of d_diagonal."""
    chunks, width, d_diagonal = _count_strips(shared, columns.roster.size), shared.width, sums_of(factors, 0).d_diagonal
    _write_gradient(chunks, chunks, shared, columns, factors, copies, out)
    rows = columns.roster.size
    while rows > 1:  # by halves, which keeps the rounding errors small
        half, rows = rows // 2, (rows + 1) // 2
        for at in range(0, half * width, LANES):
            later = load(d_diagonal + (rows * width + at), first_lanes(half * width - at), 0)
            store(d_diagonal + at, load(d_diagonal + at) + later)
    for k in range(shared.classes):
        out[k * (shared.classes + 1)] = d_diagonal[k] if rows else 0
    if shared.classes == 2:  # a row sums to 0, which spares the difference of two long sums
        out[1], out[2] = -out[0], -out[3]

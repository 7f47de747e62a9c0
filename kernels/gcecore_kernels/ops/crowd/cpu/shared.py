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
from .state import Columns

CHUNK_COST = 1 << 14  # entries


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
    return (shared.classes + LANES - 1) // LANES * chunk // chunks * LANES


@inline
def _count_strips(shared: Shared) -> int:
    return min(count_chunks(shared.classes * shared.width, CHUNK_COST), (shared.classes + LANES - 1) // LANES)


@threaded
def _exponentiate(chunk: int, chunks: int, shared: Shared, logits: Pointer) -> None:
    classes, step = shared.classes, shared.step
    for first in range(_strip(shared, chunk, chunks), _strip(shared, chunk + 1, chunks), LANES):
        for k in range(first, min(first + LANES, classes)):
            row, exps = logits + k * classes, shared.by_class + k * step
            top = top_of(row, classes)
            for y in range(0, shared.width, LANES):
                store(exps + y, exp(load(row + y, first_lanes(classes - y), -math.inf) - top))
            shared.level[k], exps[k] = row[k] - top, 0
        if first + LANES > classes:
            for y in range(classes):
                store(shared.by_answer + (y * step + first), full(logits, 0))
        transpose(
            shared.by_class + first * step, step, shared.by_answer + first, step, min(LANES, classes - first), classes
        )


@outline
def prepare_shared(shared: Shared, logits: Pointer) -> None:
    zero(shared.level, shared.width)
    if shared.is_given:
        chunks = _count_strips(shared)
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
    chunk: int, chunks: int, shared: Shared, columns: Columns, copies: int, expected: Pointer, expected_copies: int,
    expected_size: int, out: Pointer,
) -> None:  # fmt: skip
    classes, step = shared.classes, shared.step
    for first in range(_strip(shared, chunk, chunks), _strip(shared, chunk + 1, chunks), LANES):
        rows, start = min(LANES, classes - first), first * step
        for at in range(start, start + rows * step, step):
            sum_copies(columns.pulls + at, columns.size, copies, shared.width)
            sum_copies(expected + at, expected_size, expected_copies, shared.width)
            for k in range(at, at + shared.width, LANES):
                store(expected + k, fma(load(shared.by_answer + k), load(expected + k), -load(columns.pulls + k)))
        transpose(expected + start, step, out + first, classes, rows, classes)


@inline
def expected_size(shared: Shared) -> int:
    """Of one copy of the sums over annotators: b[r, y] V[r, k] by y and k, and then a row for d_diagonal[r, k]."""
    return (shared.width + 1) * shared.step


@outline
def shared_gradient(
    shared: Shared, columns: Columns, copies: int, expected: Pointer, expected_copies: int, out: Pointer
) -> None:
    """Off the diagonal, the pulls that the matrices expect less those that came. On it, the sum of d_diagonal."""
    chunks, size = _count_strips(shared), expected_size(shared)
    _write_gradient(chunks, chunks, shared, columns, copies, expected, expected_copies, size, out)
    diagonal = expected + shared.width * shared.step
    sum_copies(diagonal, size, expected_copies, shared.width)
    for k in range(shared.classes):
        out[k * (shared.classes + 1)] = diagonal[k]

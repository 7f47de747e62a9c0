"""Turning `LANES` short rows into column vectors and back, in registers.

Rows are padded to a width that is a power of two. Taking the even and the odd elements apart, once
for each halving of that width, then leaves one column in each vector. Rows longer than a vector go
in squares, of which the last overlaps the one before.
"""

from typing import Any

from numba import types

from .jit import Function, Site, inline, outline, primitive
from .memory import Pointer, address_of, on_stack, pointer
from .simd import LANES, Vec, lane_numbers, load, permute, shuffle, store, vector_at


def _transposers(width: int) -> tuple[Function, Function]:
    width = min(width, LANES)
    steps, rows_each = width.bit_length() - 1, LANES // width

    def reorder(site: Site, vector: Any, order: Any) -> Any:
        return vector if width in (2, LANES) else permute(site, vector, order)

    @primitive(types.void)
    def to_columns(site: Site, rows: Any, length: Any, order: Any, columns: Any) -> None:
        builder = site.builder
        starts = (builder.gep(rows, [builder.mul(length, length.type(i * rows_each))]) for i in range(width))
        vectors = [reorder(site, builder.load(vector_at(site, start), align=1), order) for start in starts]
        for _ in range(steps):
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [shuffle(site, a, b, range(odd, 2 * LANES, 2)) for odd in (0, 1) for a, b in pairs]
        for k, vector in enumerate(vectors):
            builder.store(vector, vector_at(site, builder.gep(columns, [length.type(k * LANES)])), align=1)

    @primitive(types.void)
    def to_rows(site: Site, rows: Any, length: Any, order: Any, columns: Any) -> None:
        builder = site.builder
        starts = (builder.gep(columns, [length.type(k * LANES)]) for k in range(width))
        vectors = [builder.load(vector_at(site, start), align=1) for start in starts]
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        for _ in range(steps):
            pairs = zip(vectors[: width // 2], vectors[width // 2 :], strict=True)
            vectors = [shuffle(site, a, b, half) for a, b in pairs for half in (zipped[:LANES], zipped[LANES:])]
        for i, vector in enumerate(vectors):
            start = builder.gep(rows, [builder.mul(length, length.type(i * rows_each))])
            builder.store(reorder(site, vector, order), vector_at(site, start), align=1)

    return to_columns, to_rows


(_columns_2, _rows_2), (_columns_4, _rows_4), (_columns_8, _rows_8), (_columns_16, _rows_16) = map(
    _transposers, (2, 4, 8, 16)
)


@inline
def _log_width(length: int) -> int:
    return 1 if length <= 2 else 2 if length <= 4 else 3 if length <= 8 else 4


@inline
def padding_order(length: int) -> Vec:
    """The permutation that pads packed rows, for `to_columns`."""
    bits = _log_width(length)
    return (lane_numbers() >> bits) * length + (lane_numbers() & ((1 << bits) - 1))


@inline
def packing_order(length: int) -> Vec:
    """The permutation that packs padded rows, for `to_rows`."""
    row = (lane_numbers() * (256 // length + 1)) >> 8  # lane // length
    return (lane_numbers() + row * ((1 << _log_width(length)) - length)) & (LANES - 1)


@inline
def to_columns(rows: Pointer, length: int, order: Vec, columns: Pointer) -> None:
    """Read `LANES` packed rows, and up to a vector more. Write a vector a column, and up to `LANES` in all."""
    if length <= 2:
        _columns_2(rows, length, order, columns)
    elif length <= 4:
        _columns_4(rows, length, order, columns)
    elif length <= 8:
        _columns_8(rows, length, order, columns)
    else:
        for first in range(0, length, LANES):
            k = min(first, max(length - LANES, 0))
            _columns_16(rows + k, length, order, columns + k * LANES)


@inline
def to_rows(rows: Pointer, length: int, order: Vec, columns: Pointer) -> None:
    """The inverse of `to_columns`. It writes up to a vector past the rows."""
    if length <= 2:
        _rows_2(rows, length, order, columns)
    elif length <= 4:
        _rows_4(rows, length, order, columns)
    elif length <= 8:
        _rows_8(rows, length, order, columns)
    else:
        for first in range(0, length, LANES):
            k = min(first, max(length - LANES, 0))
            _rows_16(rows + k, length, order, columns + k * LANES)


_square = on_stack(types.float64, LANES * LANES)


@outline
def transpose(source: Pointer, source_step: int, target: Pointer, target_step: int, rows: int, columns: int) -> None:
    """target[j, i] = source[i, j], for matrices of any size whose rows lie a step apart."""
    square = pointer(address_of(_square()), source)
    for first_row in range(0, rows, LANES):
        for first_column in range(0, columns, LANES):
            old, new = (
                source + (first_row * source_step + first_column),
                target + (first_column * target_step + first_row),
            )
            if first_row + LANES <= rows and first_column + LANES <= columns:
                _columns_16(old, source_step, lane_numbers(), square)
                for j in range(LANES):
                    store(new + j * target_step, load(square + j * LANES))
                continue
            for i in range(min(LANES, rows - first_row)):
                for j in range(min(LANES, columns - first_column)):
                    new[j * target_step + i] = old[i * source_step + j]

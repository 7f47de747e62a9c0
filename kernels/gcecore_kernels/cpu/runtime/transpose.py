"""Turning `LANES` short rows into column vectors and back, in registers.

Rows are padded to a width that is a power of two. Taking the even and the odd elements apart, once
for each halving of that width, then leaves one column in each vector. Rows longer than a vector go
in squares, of which the last overlaps the one before.
"""

from typing import Any

from llvmlite import ir
from numba import types

from .jit import Function, Site, inline, outline, primitive
from .memory import Pointer, address_of, on_stack, pointer
from .simd import LANES, Vec, Vector, lane_numbers, load, permute, shuffle, store, vector_at

_I64 = ir.IntType(64)


def _load_all(site: Site, start: Any, count: int) -> list[Any]:
    starts = (site.builder.gep(start, [_I64(k * LANES)]) for k in range(count))
    return [site.builder.load(vector_at(site, at), align=1) for at in starts]


def _store_all(site: Site, start: Any, vectors: list[Any]) -> None:
    for k, vector in enumerate(vectors):
        site.builder.store(vector, vector_at(site, site.builder.gep(start, [_I64(k * LANES)])), align=1)


def _as_columns(site: Site, vectors: list[Any]) -> list[Any]:
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [shuffle(site, a, b, range(odd, 2 * LANES, 2)) for odd in (0, 1) for a, b in pairs]
    return vectors


def _as_rows(site: Site, vectors: list[Any]) -> list[Any]:
    zipped, half = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)], len(vectors) // 2
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [shuffle(site, a, b, lanes) for a, b in pairs for lanes in (zipped[:LANES], zipped[LANES:])]
    return vectors


def _transposers(width: int) -> tuple[Function, Function]:
    width = min(width, LANES)

    def reorder(site: Site, vector: Any, order: Any) -> Any:
        return vector if width in (2, LANES) else permute(site, vector, order)

    def starts(site: Site, rows: Any, length: Any) -> list[Any]:
        steps = (site.builder.mul(length, length.type(row)) for row in range(0, LANES, LANES // width))
        return [vector_at(site, site.builder.gep(rows, [step])) for step in steps]

    @primitive(types.void)
    def to_columns(site: Site, rows: Any, length: Any, order: Any, columns: Any) -> None:
        vectors = [reorder(site, site.builder.load(start, align=1), order) for start in starts(site, rows, length)]
        _store_all(site, columns, _as_columns(site, vectors))

    @primitive(types.void)
    def to_rows(site: Site, rows: Any, length: Any, order: Any, columns: Any) -> None:
        vectors = _as_rows(site, _load_all(site, columns, width))
        for vector, start in zip(vectors, starts(site, rows, length), strict=True):
            site.builder.store(reorder(site, vector, order), start, align=1)

    return to_columns, to_rows


(_columns_2, _rows_2), (_columns_4, _rows_4), (_columns_8, _rows_8), (_columns_16, _rows_16) = map(
    _transposers, (2, 4, 8, 16)
)


def _indexed(width: int) -> tuple[Function, Function]:
    def row_at(site: Site, table: Any, index: Any, lane: int) -> Any:
        builder, kind = site.builder, ir.VectorType(site.context.get_value_type(site.signature.args[0].dtype), width)
        at = builder.load_atomic(builder.gep(index, [_I64(lane)]), "unordered", 8)  # stays a scalar load
        return builder.bitcast(builder.gep(table, [at]), kind.as_pointer())

    @primitive(types.void)
    def gather(site: Site, table: Any, index: Any, columns: Any) -> None:
        parts = [site.builder.load(row_at(site, table, index, lane), align=1) for lane in range(LANES)]
        while len(parts) > width:
            parts = [shuffle(site, a, b, range(2 * a.type.count)) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        _store_all(site, columns, _as_columns(site, parts))

    @primitive(types.void)
    def add(site: Site, table: Any, index: Any, columns: Any) -> None:
        builder, vectors = site.builder, _as_rows(site, _load_all(site, columns, width))
        # Without a fence, LLVM merges the shuffles and puts each row together number by number.
        vectors = [
            site.call(f"llvm.arithmetic.fence.v{LANES}{x.type.element.intrinsic_name}", x.type, x) for x in vectors
        ]
        for lane in range(LANES):
            (vector, first), row = divmod(lane * width, LANES), row_at(site, table, index, lane)
            part = shuffle(site, vectors[vector], vectors[vector], range(first, first + width))
            builder.store(builder.fadd(builder.load(row, align=1), part), row, align=1)

    return gather, add


def _by_length(of_2: Function, of_4: Function, of_8: Function) -> Function:
    @inline
    def run(table: Pointer, index: Pointer, length: int, columns: Pointer) -> None:
        if length <= 2:
            of_2(table, index, columns)
        elif length <= 4:
            of_4(table, index, columns)
        else:
            of_8(table, index, columns)

    return run


# `gather_columns(table, index, length, columns)` reads the `LANES` rows that start at table[index[lane]], and
# `add_to_rows` adds columns to them. The rows are up to 8 long, and both go on into their padding.
gather_columns, add_to_rows = (_by_length(*each) for each in zip(*map(_indexed, (2, 4, 8)), strict=True))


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


@primitive(lambda pairs: types.UniTuple(Vector(pairs.dtype), 2))
def load_pairs(site: Site, pairs: Any) -> Any:
    """The firsts and the seconds of `LANES` pairs."""
    return site.context.make_tuple(
        site.builder, site.signature.return_type, _as_columns(site, _load_all(site, pairs, 2))
    )


@primitive(types.void)
def store_pairs(site: Site, pairs: Any, *columns: Any) -> None:
    _store_all(site, pairs, _as_rows(site, list(columns)))


_square = on_stack(types.float64, LANES * LANES)


@outline
def transpose(source: Pointer, source_step: int, target: Pointer, target_step: int, rows: int, columns: int) -> None:
    """target[j, i] = source[i, j], for matrices of any size whose rows lie a step apart."""
    square = pointer(address_of(_square()), source)
    for first_column in range(0, columns, LANES):
        for first_row in range(0, rows, LANES):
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

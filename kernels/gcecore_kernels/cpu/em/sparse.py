"""A sparse 0/1 matrix, its transpose, and its products with dense arrays."""

from typing import NamedTuple

import numpy as np

from ..layout import Layout, count_chunks, first_item
from ..runtime.buffers import Buffer
from ..runtime.jit import inline
from ..runtime.kernel import Kernel, reader
from ..runtime.memory import Pointer, address_of, pointer, prefetch
from ..runtime.simd import LANES, Vec, first_lanes, full, load, store
from ..runtime.threads import threaded

AHEAD = 24  # entries between asking for a row and adding it
CHUNK_COST = 1 << 12  # in entries


class Sparse(NamedTuple):
    """Row i has a 1 in each of columns[offsets[i]:offsets[i + 1]]. Kernels trust these, unchecked."""

    offsets: np.ndarray  # int64
    columns: np.ndarray  # int32

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1


@inline
def reals(buffer: Buffer) -> Pointer:
    return pointer(buffer.address, np.float64)


@inline
def codes(buffer: Buffer) -> Pointer:
    return pointer(buffer.address, np.int32)


@inline
def chunks_for(offsets: Buffer, columns: Buffer, width: int) -> int:
    return count_chunks((offsets.size + columns.size) * (1 + width // LANES), CHUNK_COST)


@inline
def rows_of_chunk(offsets: Buffer, columns: Buffer, chunk: int, chunks: int) -> tuple[int, int]:
    layout = Layout(offsets.size - 1, columns.size, offsets)
    return first_item(layout, 4, 1, chunk, chunks), first_item(layout, 4, 1, chunk + 1, chunks)


@inline
def sum_rows(columns: Buffer, start: int, end: int, dense: Pointer, width: int, k: int, sums: Vec) -> Vec:
    """sums + the sum of dense[column] over one sparse row, in the lanes from k on."""
    index, last, mask, span = codes(columns), columns.size - 1, first_lanes(width - k), min(width - k, LANES) - 1
    for entry in range(start, end):
        coming = dense + (index[min(entry + AHEAD, last)] * width + k)
        prefetch(coming)
        prefetch(coming + span)
        sums += load(dense + (index[entry] * width + k), mask, 0)
    return sums


@inline
def add_rows(columns: Buffer, start: int, end: int, dense: Pointer, width: int, base: Pointer, out: Pointer) -> None:
    """out = base + the sum of dense[column] over one sparse row. `base` may be null."""
    for k in range(0, width, LANES):
        mask = first_lanes(width - k)
        sums = load(base + k, mask, 0) if address_of(base) else full(dense, 0)
        store(out + k, sum_rows(columns, start, end, dense, width, k, sums), mask)


class _Product(NamedTuple):
    width: int
    offsets: Buffer
    columns: Buffer
    dense: Buffer
    picks: Buffer  # absent, or for each row the one column of `dense` that is wanted
    out: Buffer


@threaded
def _multiply(chunk: int, chunks: int, call: _Product) -> None:
    offsets, index = pointer(call.offsets.address, np.int64), codes(call.columns)
    dense, out, width = reals(call.dense), reals(call.out), call.width
    first, end = rows_of_chunk(call.offsets, call.columns, chunk, chunks)
    for row in range(first, end):
        if not call.picks.size:
            add_rows(call.columns, offsets[row], offsets[row + 1], dense, width, pointer(0, dense), out + row * width)
            continue
        picked, total = dense + codes(call.picks)[row], 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            total += picked[index[entry] * width]
        out[row] = total


class _Transpose(NamedTuple):
    offsets: Buffer
    columns: Buffer
    new_offsets: Buffer  # zeros, with one to spare
    new_columns: Buffer


_read_product, _read_transpose = reader(_Product), reader(_Transpose)


@Kernel
def _product(record: Pointer) -> int:
    call = _read_product(record)
    chunks = chunks_for(call.offsets, call.columns, call.width)
    _multiply(chunks, chunks, call)
    return 0


@Kernel
def _transpose(record: Pointer) -> int:
    """A counting sort. Each column's cursor ends where the next column begins, which leaves the offsets."""
    call = _read_transpose(record)
    offsets, columns = pointer(call.offsets.address, np.int64), codes(call.columns)
    cursors, rows = pointer(call.new_offsets.address, np.int64) + 1, codes(call.new_columns)
    for entry in range(call.columns.size):
        cursors[columns[entry] + 1] += 1
    for column in range(1, call.new_offsets.size - 1):
        cursors[column] += cursors[column - 1]
    last = call.columns.size - 1
    for row in range(call.offsets.size - 1):
        for entry in range(offsets[row], offsets[row + 1]):
            prefetch(cursors + columns[min(entry + 2 * AHEAD, last)])
            prefetch(rows + cursors[columns[min(entry + AHEAD, last)]])
            rows[cursors[columns[entry]]] = row
            cursors[columns[entry]] += 1
    return 0


def as_reals(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float64)


def product(matrix: Sparse, dense: np.ndarray, picks: np.ndarray | None = None) -> np.ndarray:
    """matrix @ dense or, with `picks`, only the entry picks[i] of each row i of that."""
    out = np.empty((matrix.rows, *(dense.shape[1:] if picks is None else ())))
    _product([dense.shape[1] if dense.ndim == 2 else 1], *matrix, as_reals(dense), picks, out)
    return out


def transpose(matrix: Sparse, width: int) -> Sparse:
    offsets, columns = np.zeros(width + 2, np.int64), np.empty_like(matrix.columns)
    _transpose([], *matrix, offsets, columns)
    return Sparse(offsets[:-1], columns)

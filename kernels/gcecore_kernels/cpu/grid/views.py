"""Moving a run of a grid's items between an array and a tile's blocks, where a vector holds `LANES` items' column.

Whatever its type, an array arrives as reals. So do labels: they are below 2^24, and reals have the transposes.
"""

from typing import NamedTuple

import numpy as np

from ...call import Steps
from ..loss.columns import Stream, into_blocks, out_of_blocks
from ..runtime.buffers import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    Buffer,
    bytes_each,
    is_native,
    load_half,
    narrow,
)  # fmt: skip
from ..runtime.jit import Function, inline, outline
from ..runtime.memory import Pointer, pointer
from ..runtime.simd import LANES, Vec, convert, first_lanes, full, load, maximum, store, where


class View(NamedTuple):
    buffer: Buffer
    steps: Steps


class Run(NamedTuple):
    """Neighbouring items."""

    outer: int
    first: int  # along the inner axis
    items: int


class Blocks(NamedTuple):
    """Where a tile has an array. A step is 0 where the array broadcasts."""

    start: Pointer
    step: int  # from one item's block to the next's, over `LANES`
    column: int


@inline
def blocks_of(view: View, start: Pointer) -> Blocks:
    steps = view.steps
    return Blocks(start, steps.columns if steps.inner else 0, LANES if steps.columns > 1 else 0)


@inline
def start_of(view: View, run: Run) -> int:
    return run.outer * view.steps.outer + run.first * view.steps.inner


def _reading(load_vector: Function) -> Function:
    @inline
    def read(address: int, size: int, target: Pointer, step: int) -> None:
        body = size & -LANES
        for i in range(0, body, LANES):
            store(target + i * step, convert(load_vector(address, i, first_lanes(LANES)), target))
        if body < size:
            store(target + body * step, convert(load_vector(address, body, first_lanes(size - body)), target))

    return read


def _reading_as(kind: type) -> Function:
    return _reading(inline(lambda address, i, mask: load(pointer(address, kind) + i, mask, 0)))


@inline
def _saturated(address: int, i: int, mask: Vec) -> Vec:
    """Few CPUs can convert 64-bit integers to reals."""
    wide = maximum(load(pointer(address, np.int64) + i, mask, 0), -1)
    return convert(where(wide > 2**31 - 1, 2**31 - 1, wide), np.int32)


_float32, _float64, _int32, _int8, _uint8 = map(_reading_as, (np.float32, np.float64, np.int32, np.int8, np.uint8))
_int64 = _reading(_saturated)
_float16 = _reading(inline(lambda address, i, mask: load_half(address, i, mask, FLOAT16)))
_bfloat16 = _reading(inline(lambda address, i, mask: load_half(address, i, mask, BFLOAT16)))


@outline
def read_run(buffer: Buffer, start: int, size: int, target: Pointer, step: int) -> None:
    """buffer[start:start + size] as whole vectors of reals, which lie `step` vectors apart."""
    address, kind = buffer.address + start * bytes_each(buffer), buffer.format
    if kind == FLOAT32:
        _float32(address, size, target, step)
    elif kind == FLOAT64:
        _float64(address, size, target, step)
    elif kind == BFLOAT16:
        _bfloat16(address, size, target, step)
    elif kind == FLOAT16:
        _float16(address, size, target, step)
    elif kind == INT64:
        _int64(address, size, target, step)
    elif kind == INT32:
        _int32(address, size, target, step)
    elif kind == INT8:
        _int8(address, size, target, step)
    else:
        _uint8(address, size, target, step)


@outline
def write_run(buffer: Buffer, start: int, size: int, source: Pointer, step: int) -> None:
    """The inverse of `read_run`, for reals."""
    if not is_native(buffer, source):
        narrow(buffer, start, size, source, step)
        return
    target, body = pointer(buffer.address, source) + start, size & -LANES
    for i in range(0, body, LANES):
        store(target + i, load(source + i * step))
    if body < size:
        store(target + body, load(source + body * step), first_lanes(size - body))


@outline
def fetch(view: View, run: Run, blocks: Blocks, rows: Pointer, spare: Pointer) -> None:
    """`rows` and `spare` are scratch space."""
    buffer, (_, inner, column, columns), start = view.buffer, view.steps, start_of(view, run)
    if inner == 1:
        for k in range(columns):
            read_run(buffer, start + k * column, run.items, blocks.start + k * LANES, blocks.step)
    elif inner == 0:
        read_run(buffer, start, columns, rows, 1)
        for k in range(columns):
            store(blocks.start + k * LANES, full(rows, rows[k]))
    elif is_native(buffer, rows):
        into_blocks(pointer(buffer.address, rows) + start, run.items, columns, blocks.start, spare)
    else:
        read_run(buffer, start, run.items * columns, rows, 1)
        into_blocks(rows, run.items, columns, blocks.start, spare)


@outline
def put(view: View, run: Run, blocks: Blocks, rows: Pointer, spare: Pointer) -> None:
    """The inverse of `fetch`, for an array that has an entry for every item."""
    buffer, (_, inner, column, columns), start = view.buffer, view.steps, start_of(view, run)
    if inner <= 1:
        for k in range(columns):
            write_run(buffer, start + k * column, run.items, blocks.start + k * LANES, blocks.step)
    elif is_native(buffer, rows):
        out_of_blocks(pointer(buffer.address, rows) + start, run.items, columns, blocks.start, spare)
    else:
        out_of_blocks(rows, run.items, columns, blocks.start, spare)
        write_run(buffer, start, run.items * columns, rows, 1)


@outline
def add(sums: Pointer, view: View, run: Run, blocks: Blocks) -> None:
    """Add blocks to the sums of an array that items share. Lanes past the run hold 0."""
    (_, inner, column, columns), start = view.steps, start_of(view, run)
    for k in range(columns):
        for i in range(run.items if inner else LANES):
            sums[start + i * inner + k * column] += blocks.start[(i & -LANES) * blocks.step + k * LANES + i % LANES]


@inline
def stream_of(view: View, run: Run) -> Stream:
    """A plane's runs are too short, and too many, for the CPU to see them coming."""
    (_, inner, column, _), size = view.steps, bytes_each(view.buffer)
    return Stream(
        view.buffer.address + start_of(view, run) * size, inner * size, (column if inner == 1 else LANES) * size
    )

"""The arrays of a call, whose element types are known only at run time.

A kernel works on a tile at a time, in its own arithmetic type. A tile that is stored in that type is
used where it lies, and any other passes through scratch space. So one compiled kernel serves every
mix of float16, bfloat16, float32, int32 and int64, and never converts a whole array.
"""

import mmap
from typing import NamedTuple

import numpy as np
from numba import types

from .jit import external, inline, outline
from .memory import CACHE_LINE, Pointer, item_size, malloc, pointer
from .simd import LANES, Vec, convert, first_lanes, from_float16, load, maximum, reinterpret, store, to_float16, where

# The numbers are those of XLA_FFI_DataType, so XLA's buffers need no translation.
BOOL, INT8, INT32, INT64, UINT8, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 = 1, 2, 4, 5, 6, 10, 11, 12, 16
FORMATS = {
    "bool": BOOL,
    "int8": INT8,
    "uint8": UINT8,
    "int32": INT32,
    "int64": INT64,
    "float16": FLOAT16,
    "float32": FLOAT32,
    "float64": FLOAT64,
    "bfloat16": BFLOAT16,
}


class Buffer(NamedTuple):
    """A contiguous array. An optional one that was not given has size 0."""

    address: int
    format: int
    size: int


BUFFER = types.NamedUniTuple(types.int64, 3, Buffer)


@inline
def is_native(buffer: Buffer, like: Pointer) -> bool:
    return buffer.format == (FLOAT32 if item_size(like) == 4 else FLOAT64)


@inline
def load_half(address: int, index: int, mask: Vec, kind: int) -> Vec:
    """16-bit reals as float32."""
    bits = load(pointer(address, np.int16) + index, mask, 0)
    return from_float16(bits) if kind == FLOAT16 else reinterpret(convert(bits, np.int32) << 16)


@outline
def _widen(buffer: Buffer, start: int, size: int, scratch: Pointer) -> None:
    for i in range(0, size, LANES):
        mask = first_lanes(size - i)
        if buffer.format == FLOAT32:
            x = load(pointer(buffer.address, np.float32) + (start + i), mask, 0)
        else:
            x = load_half(buffer.address, start + i, mask, buffer.format)
        store(scratch + i, convert(x, scratch))


@outline
def narrow(buffer: Buffer, start: int, size: int, scratch: Pointer, step: int) -> None:
    """Write reals, from vectors that lie `step` vectors apart, to a buffer of a narrower type."""
    for i in range(0, size, LANES):
        mask, x = first_lanes(size - i), convert(load(scratch + i * step), np.float32)
        if buffer.format == FLOAT32:
            store(pointer(buffer.address, np.float32) + (start + i), x, mask)
        elif buffer.format == FLOAT16:
            store(pointer(buffer.address, np.int16) + (start + i), to_float16(x), mask)
        else:
            bits = reinterpret(x)
            nearest_even = where(x == x, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
            store(pointer(buffer.address, np.int16) + (start + i), convert(nearest_even, np.int16), mask)


@inline
def tile_of(buffer: Buffer, start: int, scratch: Pointer) -> Pointer:
    """Where a kernel works on the reals from `start` on. Pass it to `commit` after writing there."""
    return pointer(buffer.address, scratch) + start if is_native(buffer, scratch) else scratch


@inline
def read(buffer: Buffer, start: int, size: int, scratch: Pointer) -> Pointer:
    """The reals buffer[start:start + size]. Scratch space has room for a whole last vector."""
    if buffer.size and not is_native(buffer, scratch):
        _widen(buffer, start, size, scratch)
    return tile_of(buffer, start, scratch)


@inline
def commit(buffer: Buffer, start: int, size: int, scratch: Pointer) -> None:
    if buffer.size and not is_native(buffer, scratch):
        narrow(buffer, start, size, scratch, 1)


@inline
def read_codes(buffer: Buffer, start: int, size: int, scratch: Pointer) -> Pointer:
    """The integers buffer[start:start + size] as int32. They are below 2^31, and negative ones stay so."""
    if buffer.format == INT32:
        return pointer(buffer.address, np.int32) + start
    for i in range(0, size, LANES):
        wide = load(pointer(buffer.address, np.int64) + (start + i), first_lanes(size - i), -1)
        store(scratch + i, convert(maximum(wide, -1), np.int32))
    return scratch


@inline
def load_codes(buffer: Buffer, start: int, mask: Vec) -> Vec:
    """A vector of integers as int64, with -1 in the lanes that the mask leaves out."""
    if buffer.format == INT32:
        return convert(load(pointer(buffer.address, np.int32) + start, mask, -1), np.int64)
    return load(pointer(buffer.address, np.int64) + start, mask, -1)


@inline
def integer_at(buffer: Buffer, index: int) -> int:
    if buffer.format == INT32:
        return pointer(buffer.address, np.int32)[index]
    return pointer(buffer.address, np.int64)[index]


@inline
def scalar(buffer: Buffer) -> float:
    """The value of a buffer that holds one float32 or float64."""
    if buffer.format == FLOAT32:
        return pointer(buffer.address, np.float32)[0]
    return pointer(buffer.address, np.float64)[0]


@inline
def bytes_each(buffer: Buffer) -> int:
    if buffer.format == FLOAT64 or buffer.format == INT64:
        return 8
    return 4 if buffer.format == FLOAT32 or buffer.format == INT32 else 2 if buffer.format >= FLOAT16 else 1


@inline
def clear(buffer: Buffer, start: int, end: int) -> None:
    """Zero the reals buffer[start:end], as far as there are any."""
    raw = pointer(buffer.address, np.uint8)
    for i in range(start * bytes_each(buffer), min(end, buffer.size) * bytes_each(buffer)):
        raw[i] = 0


_madvise = external("madvise", types.intc, types.intp, types.intp, types.intc)
_MADV_HUGEPAGE, _HUGE_PAGE = getattr(mmap, "MADV_HUGEPAGE", 0), 1 << 21


@inline
def prefer_huge_pages(address: int, size: int) -> None:
    """Ask Linux to back many fresh bytes with huge pages, as NumPy does and XLA and torch do not.

    Otherwise the page faults of writing them cost more than the kernel.
    """
    start, end = (address + _HUGE_PAGE - 1) & -_HUGE_PAGE, (address + size) & -_HUGE_PAGE
    if _MADV_HUGEPAGE and end - start >= 2 * _HUGE_PAGE:
        _madvise(start, end - start, _MADV_HUGEPAGE)


@inline
def will_write(output: Buffer) -> None:
    prefer_huge_pages(output.address, output.size * bytes_each(output))


@inline
def allocate(reals: int, like: Pointer) -> tuple[int, Pointer]:
    """Scratch space: the address to free, or 0 if there is no memory, and its first whole cache line."""
    size = reals * item_size(like) + CACHE_LINE
    memory = malloc(size)
    if memory:
        prefer_huge_pages(memory, size)
    return memory, pointer((memory + CACHE_LINE - 1) & -CACHE_LINE, like)

"""Numbering the distinct strings of a column.

With a million ids, a hash table lies in main memory, and Arrow's waits for it twice a row. This one asks
for each slot well ahead, and a slot holds the string itself if that is short.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import types

from .runtime.buffers import FLOAT64, Buffer, clear, integer_at, prefer_huge_pages
from .runtime.jit import external, inline
from .runtime.kernel import Fault, Kernel, raise_fault, reader
from .runtime.memory import Pointer, address_of, free, malloc, on_stack, pointer, prefetch

BATCH = 64  # rows between asking for their slots and using them
SHORT = 16  # bytes
_MIX = 0x5851F42D4C957F2D

# A slot is three words: two of key, and then (length << 32 | code + 1), which is 0 while it is empty.
# A short string is its own key. A long one has its hash and its address.
_WORDS = 3

_memcmp = external("memcmp", types.intc, types.intp, types.intp, types.intp)
_batch = on_stack(types.int64, 4 * BATCH)


class Strings(NamedTuple):
    """A run of strings in Arrow's layout. Kernels trust these addresses, unchecked."""

    offsets: int
    format: int
    rows: int
    data: int
    data_size: int


class _Call(NamedTuple):
    runs: Buffer  # of `Strings`
    codes: Buffer
    firsts: Buffer  # the number of distinct strings, and then the first row of each


@inline
def _word(address: int, size: int, room: int) -> int:
    """Up to eight bytes, where `room` may be read."""
    if size <= 0:
        return 0
    if room >= 8:
        return pointer(address, np.int64)[0] & (-1 if size >= 8 else (1 << 8 * size) - 1)
    word = 0
    for i in range(size):
        word |= pointer(address, np.uint8)[i] * (1 << 8 * i)
    return word


@inline
def _mixed(state: int, word: int) -> int:
    state = (state ^ word) * _MIX
    return state ^ ((state >> 32) & 0xFFFFFFFF)


@inline
def _hash(first: int, second: int, length: int) -> int:
    return _mixed(_mixed(_mixed(length, first), second if length <= SHORT else 0), 0)


@inline
def _find(table: Pointer, mask: int, hashed: int, first: int, second: int, length: int) -> Pointer:
    """The slot that holds a key, or else the empty one where it belongs."""
    while True:
        slot = table + _WORDS * (hashed & mask)
        if slot[2] == 0:
            return slot
        if slot[0] == first and slot[2] >> 32 == length:  # noqa: SIM102
            if slot[1] == second or (length > SHORT and _memcmp(slot[1], second, length) == 0):
                return slot
        hashed += 1


@inline
def _grown(table: Pointer, size: int, new_size: int) -> Pointer:
    """A larger table with the same entries, or null. The old one is freed."""
    memory = Buffer(malloc(8 * _WORDS * new_size), FLOAT64, _WORDS * new_size)
    larger = pointer(memory.address, np.int64)
    if memory.address:
        prefer_huge_pages(memory.address, 8 * memory.size)
        clear(memory, 0, memory.size)
        for at in range(0, _WORDS * size, _WORDS):
            first, second, length = table[at], table[at + 1], table[at + 2] >> 32
            if table[at + 2]:
                slot = _find(larger, new_size - 1, _hash(first, second, length), first, second, length)
                slot[0], slot[1], slot[2] = first, second, table[at + 2]
    free(address_of(table))
    return larger


@inline
def _read_key(run: Strings, row: int, key: Pointer) -> None:
    offsets = Buffer(run.offsets, run.format, run.rows + 1)
    start = integer_at(offsets, row)
    address, length, room = run.data + start, integer_at(offsets, row + 1) - start, run.data_size - start
    first, second = _word(address, length, room), _word(address + 8, length - 8, room - 8)
    if length > SHORT:
        first, second = _mixed(0, first), address
        for at in range(8, length, 8):
            first = _mixed(first, _word(address + at, length - at, room - at))
    key[0], key[1], key[2], key[3] = _hash(first, second, length), first, second, length


_read_call, _read_run = reader(_Call), reader(Strings)
_RUN_WORDS = len(Strings._fields)


@Kernel
def _intern(record: Pointer) -> int:
    call, keys = _read_call(record), _batch()
    codes, firsts = pointer(call.codes.address, np.int32), pointer(call.firsts.address, np.int32)
    table, size, distinct, done = pointer(0, np.int64), 0, 0, 0
    for at in range(0, call.runs.size, _RUN_WORDS):
        run = _read_run(pointer(call.runs.address, np.int64) + at)
        for start in range(0, run.rows, BATCH):
            if 2 * (distinct + BATCH) > size:
                table, size = _grown(table, size, max(2 * size, 64 * BATCH)), max(2 * size, 64 * BATCH)
                if not address_of(table):
                    return Fault.MEMORY.value
            rows = min(BATCH, run.rows - start)
            for i in range(rows):
                _read_key(run, start + i, keys + 4 * i)
                prefetch(table + _WORDS * (keys[4 * i] & (size - 1)))
                prefetch(table + (_WORDS * (keys[4 * i] & (size - 1)) + 2 * _WORDS - 1))
            for i in range(rows):
                key = keys + 4 * i
                slot = _find(table, size - 1, key[0], key[1], key[2], key[3])
                if slot[2] == 0:
                    distinct += 1
                    slot[0], slot[1], slot[2], firsts[distinct] = key[1], key[2], key[3] << 32 | distinct, done + i
                codes[done + i] = (slot[2] & 0xFFFFFFFF) - 1
            done += rows
    firsts[0] = distinct
    free(address_of(table))
    return 0


def intern(runs: Sequence[Strings]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, in order of first appearance, and each code's first row."""
    rows = sum(run.rows for run in runs)
    codes, firsts = np.empty(rows, np.int32), np.empty(rows + 1, np.int32)
    if fault := Fault.SIZE if rows >= 2**31 else _intern((), np.array(runs, np.int64), codes, firsts):
        raise_fault(fault)
    return codes, firsts[1 : 1 + firsts[0]]

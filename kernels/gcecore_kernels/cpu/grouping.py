"""Grouping a batch's votes by the table row that they touch, at a cost that does not depend on the table's size.

Each row then has one writer, who sums in the L1 cache and touches the row once, however many votes it has.
"""

from typing import NamedTuple

import numpy as np

from .layout import Layout, count_chunks, start_of
from .runtime.buffers import Buffer, integer_at
from .runtime.jit import inline, outline
from .runtime.memory import Pointer, pointer
from .runtime.vectors import add_scaled, zero

RADIX_BITS = 11  # the counts of one digit fit in the L1 cache
ROW_COST, CHUNK_COST = 4, 1 << 15  # in votes, and in reals


class Groups(NamedTuple):
    """Group g is keys[starts[g]:starts[g + 1]]. Groups are in order of row, and their votes in order of slot."""

    size: int
    keys: Pointer  # row << 32 | slot
    starts: Pointer
    items: Pointer  # by slot


@inline
def bytes_to_group(slots: int) -> int:
    return 20 * (slots + 1) + (8 << RADIX_BITS)


@inline
def _sort_by_digit(keys: Pointer, into: Pointer, size: int, shift: int, bits: int, places: Pointer) -> None:
    mask, place = (1 << bits) - 1, 0
    for digit in range(mask + 1):
        places[digit] = 0
    for i in range(size):
        places[keys[i] >> shift & mask] += 1
    for digit in range(mask + 1):
        places[digit], place = place, place + places[digit]
    for i in range(size):
        key = keys[i]
        place = places[key >> shift & mask]
        into[place], places[key >> shift & mask] = key, place + 1


@outline
def group(layout: Layout, labels: Buffer, rows: Buffer, n_rows: int, memory: int) -> Groups:
    """A stable radix sort, so each row's sum has one order. The votes are valid, with under 2^31 slots."""
    places = pointer(memory, np.int64)
    keys = places + (1 << RADIX_BITS)
    spare = keys + (layout.slots + 1)
    items = pointer(memory + (8 << RADIX_BITS) + 16 * (layout.slots + 1), np.int32)
    size, end = 0, 0
    for item in range(layout.items):
        start, end = end, start_of(layout, item + 1)
        for slot in range(start, end):
            if integer_at(labels, slot) >= 0:
                keys[size], items[slot] = integer_at(rows, slot) << 32 | slot, item
                size += 1

    bits = 1
    while 1 << bits < n_rows:
        bits += 1
    passes = (bits + RADIX_BITS - 1) // RADIX_BITS
    digit_bits = (bits + passes - 1) // passes
    for done in range(passes):
        _sort_by_digit(keys, spare, size, 32 + done * digit_bits, digit_bits, places)
        keys, spare = spare, keys

    groups, previous = 0, -1
    for i in range(size):
        spare[groups] = i
        groups, previous = groups + (keys[i] >> 32 != previous), keys[i] >> 32
    spare[groups] = size
    return Groups(groups, keys, spare, items)


@inline
def row_of(groups: Groups, g: int) -> int:
    return groups.keys[groups.starts[g]] >> 32


@inline
def slot_at(groups: Groups, i: int) -> int:
    return groups.keys[i] & 0xFFFFFFFF


@inline
def chunks_of(groups: Groups, width: int) -> int:
    return count_chunks((groups.starts[groups.size] + ROW_COST * groups.size) * width, CHUNK_COST)


@inline
def first_group(groups: Groups, chunk: int, chunks: int) -> int:
    """Where a chunk begins, such that all cost about the same."""
    goal, low, high = (groups.starts[groups.size] + ROW_COST * groups.size) * chunk // chunks, 0, groups.size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if groups.starts[middle] + ROW_COST * middle < goal else (low, middle)
    return low


@inline
def sum_group(groups: Groups, g: int, coefficients: Buffer, sources: Pointer, width: int, sums: Pointer) -> float:
    """Sum coefficient * sources[item] over a group's votes, and return the coefficients' sum. Absent ones are 1."""
    zero(sums, width)
    total = 0.0
    for i in range(groups.starts[g], groups.starts[g + 1]):
        slot = slot_at(groups, i)
        coefficient = pointer(coefficients.address, sums)[slot] if coefficients.size else 1
        add_scaled(sums, coefficient, sources + groups.items[slot] * width, width)
        total += coefficient
    return total

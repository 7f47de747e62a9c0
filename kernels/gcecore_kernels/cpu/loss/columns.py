"""The passes over a tile's class logits, when rows are short.

A row each would leave many lanes idle, so `LANES` items are transposed into a block of K columns, and
every operation then serves `LANES` items. `rows.py` does the same job for long rows.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline, outline
from ..runtime.memory import Pointer, address_of, item_size, pointer, prefetch
from ..runtime.simd import LANES, Vec, full, load, maximum, store, where
from ..runtime.transpose import packing_order, padding_order, to_columns, to_rows
from ..runtime.vecmath import log1p
from ..runtime.vectors import copy
from .softmax import add_exps, gradient_factors
from .tile import Tile


class Stream(NamedTuple):
    """Memory that a pass asks for as it goes through its blocks, since a later one will need it. Steps are in bytes."""

    address: int
    item: int
    column: int


@inline
def ask_for(stream: Stream, item: int, column: int) -> None:
    prefetch(pointer(stream.address + item * stream.item + column * stream.column, np.int8))


@inline
def index_of(item: Vec, label: Vec, classes: int) -> Vec:
    """Where a logit lies among the blocks."""
    return (item & -LANES) * classes + label * LANES + (item & (LANES - 1))


@inline
def _is_last(left: int, columns: int) -> bool:
    """Whether transposing in place would overrun the tile, so that the block must go by way of spare space."""
    return left < LANES * (columns + 1)


@outline
def into_blocks(rows: Pointer, items: int, columns: int, blocks: Pointer, spare: Pointer) -> None:
    order, size = padding_order(columns), items * columns
    for start in range(0, size, LANES * columns):
        source = rows + start
        if _is_last(size - start, columns):
            copy(source, spare, size - start)
            source = spare
        to_columns(source, columns, order, blocks + start)


@outline
def out_of_blocks(rows: Pointer, items: int, columns: int, blocks: Pointer, spare: Pointer) -> None:
    order, size = packing_order(columns), items * columns
    for start in range(0, size, LANES * columns):
        is_last = _is_last(size - start, columns)
        to_rows(spare if is_last else rows + start, columns, order, blocks + start)
        if is_last:
            copy(spare, rows + start, min(size - start, LANES * columns))


@inline
def _exps(classes: int, tile: Tile, items: int, coming: Stream, going: Stream) -> None:
    for i in range(0, items, LANES):
        block = i * classes
        top = load(tile.columns + block)
        for k in range(1, classes):
            top = maximum(load(tile.columns + (block + k * LANES)), top)
        below = ties = full(top, 0)
        for k in range(classes):
            at = block + k * LANES
            ask_for(coming, i, k)
            ask_for(going, i, k)
            below, ties = add_exps(load(tile.columns + at) - top, tile.exps + at, below, ties)
            store(tile.pulls + at, full(top, 0))
        store(tile.top + i, top)
        store(tile.rest + i, below + (ties - 1))


@outline
def softmax_of_blocks(tile: Tile, items: int, classes: int, coming: Stream, going: Stream) -> None:
    """From `columns`, fill `top`, `exps`, `rest` and `log_sum`, and clear `pulls`. Meanwhile, ask for two streams."""
    if classes == 2:  # a loop over so few would cost more than its body
        _exps(2, tile, items, coming, going)
    else:
        _exps(classes, tile, items, coming, going)
    for i in range(0, items, LANES):  # joined to that pass, its latency would stall the CPU
        store(tile.log_sum + i, log1p(load(tile.rest + i)))


@inline
def _gradient(classes: int, tile: Tile, items: int) -> None:
    for i in range(0, items, LANES):
        block, pull, other_pull = i * classes, full(tile.pulls, 0), full(tile.pulls, 0)
        for k in range(classes):
            at = block + k * LANES
            pull -= load(tile.pulls + at)
            other_pull -= where(load(tile.exps + at) == 1, 0, load(tile.pulls + at))
        scale, is_sure, d_top = gradient_factors(tile, i, pull, other_pull)
        for k in range(classes):
            at = block + k * LANES
            exps, pulls = load(tile.exps + at), load(tile.pulls + at)
            gradient = where(is_sure & (exps == 1), d_top, where(pull == 0, pulls, exps * scale + pulls))
            store(tile.columns + at, gradient)


@outline
def gradient_of_blocks(tile: Tile, items: int, classes: int) -> None:
    """Put p * (the item's pull) - (the pull on each class) in `columns`, from `pulls`."""
    if classes == 2:
        _gradient(2, tile, items)
    else:
        _gradient(classes, tile, items)


@inline
def _in_rows(rows: Pointer, classes: int) -> Stream:
    return Stream(address_of(rows), classes * item_size(rows), LANES * item_size(rows))


@inline
def softmax(tile: Tile, z: Pointer, d_class: Pointer, items: int, classes: int) -> None:
    into_blocks(z, items, classes, tile.columns, tile.partial)
    softmax_of_blocks(tile, items, classes, _in_rows(z + items * classes, classes), _in_rows(d_class, classes))


@inline
def class_gradient(tile: Tile, d_class: Pointer, items: int, classes: int) -> None:
    gradient_of_blocks(tile, items, classes)
    out_of_blocks(d_class, items, classes, tile.columns, tile.partial)

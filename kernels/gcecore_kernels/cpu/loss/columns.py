"""The passes over a tile's class logits, when rows are short.

A row each would leave many lanes idle, so `LANES` items are transposed into a block of K columns, and
every operation then serves `LANES` items. `rows.py` does the same job for long rows.
"""

from ..runtime.jit import inline, outline
from ..runtime.memory import Pointer, prefetch
from ..runtime.simd import LANES, Vec, full, load, maximum, store, where
from ..runtime.transpose import packing_order, padding_order, to_columns, to_rows
from ..runtime.vectors import copy
from .softmax import add_exps, finish_softmax, gradient_factors
from .tile import Tile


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


@outline
def softmax_of_blocks(tile: Tile, items: int, classes: int, coming: Pointer, going: Pointer) -> None:
    """From `columns`, fill `top`, `exps`, `rest` and `log_sum`, and clear `pulls`. Meanwhile, ask for two runs."""
    for i in range(0, items, LANES):
        start, end = i * classes, (i + LANES) * classes
        top = load(tile.columns + start)
        for at in range(start + LANES, end, LANES):
            top = maximum(load(tile.columns + at), top)
        below = ties = full(top, 0)
        for at in range(start, end, LANES):
            prefetch(coming + at)
            prefetch(going + at)
            below, ties = add_exps(load(tile.columns + at) - top, tile.exps + at, below, ties)
            store(tile.pulls + at, full(top, 0))
        store(tile.top + i, top)
        finish_softmax(tile, i, below, ties)


@outline
def gradient_of_blocks(tile: Tile, items: int, classes: int) -> None:
    """Put p * (the item's pull) - (the pull on each class) in `columns`, from `pulls`."""
    for i in range(0, items, LANES):
        start, end = i * classes, (i + LANES) * classes
        pull = other_pull = full(tile.pulls, 0)
        for at in range(start, end, LANES):
            pull -= load(tile.pulls + at)
            other_pull -= where(load(tile.exps + at) == 1, 0, load(tile.pulls + at))
        scale, is_sure, d_top = gradient_factors(tile, i, pull, other_pull)
        for at in range(start, end, LANES):
            exps, pulls = load(tile.exps + at), load(tile.pulls + at)
            gradient = where(is_sure & (exps == 1), d_top, where(pull == 0, pulls, exps * scale + pulls))
            store(tile.columns + at, gradient)


@inline
def softmax(tile: Tile, z: Pointer, d_class: Pointer, items: int, classes: int) -> None:
    into_blocks(z, items, classes, tile.columns, tile.partial)
    softmax_of_blocks(tile, items, classes, z + items * classes, d_class)


@inline
def class_gradient(tile: Tile, d_class: Pointer, items: int, classes: int) -> None:
    gradient_of_blocks(tile, items, classes)
    out_of_blocks(d_class, items, classes, tile.columns, tile.partial)

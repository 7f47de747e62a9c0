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
def _is_last(left: int, classes: int) -> bool:
    """Whether transposing in place would overrun the tile, so that the block must go by way of spare space."""
    return left < LANES * (classes + 1)


@outline
def softmax(tile: Tile, z: Pointer, d_class: Pointer, items: int, classes: int) -> None:
    """Fill `columns`, `top`, `exps`, `rest` and `log_sum`, and clear `pulls`."""
    order, size = padding_order(classes), items * classes
    for start in range(0, size, LANES * classes):
        rows = z + start
        if _is_last(size - start, classes):
            copy(rows, tile.partial, size - start)
            rows = tile.partial
        to_columns(rows, classes, order, tile.columns + start)
    for i in range(0, items, LANES):
        start, end = i * classes, (i + LANES) * classes
        top = load(tile.columns + start)
        for at in range(start + LANES, end, LANES):
            top = maximum(load(tile.columns + at), top)
        below = ties = full(z, 0)
        for at in range(start, end, LANES):
            prefetch(z + (size + at))
            prefetch(d_class + at)
            below, ties = add_exps(load(tile.columns + at) - top, tile.exps + at, below, ties)
            store(tile.pulls + at, full(z, 0))
        store(tile.top + i, top)
        finish_softmax(tile, i, below, ties)


@outline
def class_gradient(tile: Tile, d_class: Pointer, items: int, classes: int) -> None:
    """d_class = p * (the item's pull) - (the pull on each class), from `pulls`."""
    for i in range(0, items, LANES):
        start, end = i * classes, (i + LANES) * classes
        pull = other_pull = full(d_class, 0)
        for at in range(start, end, LANES):
            pull -= load(tile.pulls + at)
            other_pull -= where(load(tile.exps + at) == 1, 0, load(tile.pulls + at))
        scale, is_sure, d_top = gradient_factors(tile, i, pull, other_pull)
        for at in range(start, end, LANES):
            exps, pulls = load(tile.exps + at), load(tile.pulls + at)
            gradient = where(is_sure & (exps == 1), d_top, where(pull == 0, pulls, exps * scale + pulls))
            store(tile.columns + at, gradient)

    order, size = packing_order(classes), items * classes
    for start in range(0, size, LANES * classes):
        is_last = _is_last(size - start, classes)
        to_rows(tile.partial if is_last else d_class + start, classes, order, tile.columns + start)
        if is_last:
            copy(tile.partial, d_class + start, min(size - start, LANES * classes))

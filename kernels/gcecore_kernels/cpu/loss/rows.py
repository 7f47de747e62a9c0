"""The passes over a tile's class logits, when rows are long.

Each row is reduced to one vector, and `LANES` rows are then folded together.
"""

import math

from ..runtime.jit import inline, outline
from ..runtime.memory import Pointer, prefetch
from ..runtime.simd import LANES, Vec, first_lanes, fold_maxima, fold_sums, full, load, maximum, store, where
from .softmax import SURE, add_exps, finish_softmax, gradient_factors
from .tile import Tile, padded

_RUN = 128 * LANES  # a longer row is summed in runs, or its rounding errors would pile up


@inline
def _find_tops(tile: Tile, z: Pointer, items: int, classes: int) -> None:
    for i in range(items):
        row = z + i * classes
        top, other = load(row), load(row + (classes - LANES))  # a maximum does not mind an overlap
        for k in range(LANES, classes - LANES, 2 * LANES):
            top, other = (maximum(load(row + k), top), maximum(load(row + min(k + LANES, classes - LANES)), other))
        store(tile.partial + i * LANES, maximum(top, other))
    for i in range(0, items, LANES):
        store(tile.top + i, fold_maxima(tile.partial + i * LANES))


@outline
def softmax(tile: Tile, z: Pointer, d_class: Pointer, items: int, classes: int) -> None:
    """Fill `top`, `exps`, `rest` and `log_sum`."""
    _find_tops(tile, z, items, classes)
    body = padded(classes) - LANES
    tail = first_lanes(classes - body)
    for i in range(items):
        row, exps, top = z + i * classes, tile.exps + i * padded(classes), tile.top[i]
        # Memory is idle during this arithmetic, so fetch the next tile's logits and this one's gradient.
        next_row, out = row + items * classes, d_class + i * classes
        below, ties = add_exps(load(row + body, tail, -math.inf) - top, exps + body, full(z, 0), full(z, 0))
        for start in range(0, body, _RUN):
            run = full(z, 0)
            for k in range(start, min(start + _RUN, body), LANES):
                prefetch(next_row + k)
                prefetch(out + k)
                run, ties = add_exps(load(row + k) - top, exps + k, run, ties)
            below += run
        prefetch(next_row + body)
        prefetch(out + body)
        store(tile.partial + i * LANES, below)
        store(tile.other_partial + i * LANES, ties)
    for i in range(0, items, LANES):
        finish_softmax(tile, i, fold_sums(tile.partial + i * LANES), fold_sums(tile.other_partial + i * LANES))


@inline
def find_factors(tile: Tile, items: int) -> None:
    """Fill `scale` and `d_top`, from each item's pull and its pull on the other classes, in the partials."""
    for i in range(0, items, LANES):
        pull, other_pull = fold_sums(tile.partial + i * LANES), fold_sums(tile.other_partial + i * LANES)
        scale, is_sure, d_top = gradient_factors(tile, i, pull, other_pull)
        store(tile.scale + i, scale)
        store(tile.d_top + i, where(is_sure, d_top, scale))


@inline
def _scaled(exps: Vec, scale: float, d_top: float) -> Vec:
    return where(exps == 1, d_top, exps * scale) if scale != 0 else where(exps == 1, d_top, full(exps, 0))


@inline
def _gradient(exps: Pointer, pulls: Pointer | None, k: int, scale: float, d_top: float, is_sure: bool) -> Vec:
    gradient = _scaled(load(exps + k), scale, d_top)
    if pulls is None:
        return gradient
    return gradient + (where(load(exps + k) == 1, 0, load(pulls + k)) if is_sure else load(pulls + k))


@outline
def class_gradient(tile: Tile, pulls: Pointer | None, d_class: Pointer, items: int, classes: int) -> None:
    """d_class = p * (the item's pull) - (the pull on each class), after `find_factors`.

    With no `pulls`, the caller subtracts them, but for that on a sure item's top class.
    """
    last = classes - LANES  # the last vector overlaps the one before, so it needs no mask
    for i in range(items):
        out, start = d_class + i * classes, i * padded(classes)
        scale, d_top, is_sure = tile.scale[i], tile.d_top[i], tile.log_sum[i] < SURE
        for k in range(0, last, LANES):
            store(out + k, _gradient(tile.exps, pulls, start + k, scale, d_top, is_sure))
        store(out + last, _gradient(tile.exps, pulls, start + last, scale, d_top, is_sure))

"""The passes over a tile's votes when there are few classes: `LANES` votes together, and one class at a time.

The votes' rows of the tables are transposed on their way in and out, so that no lane is idle.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from ....cpu.loss.tile import TILE_ITEMS, Part, Tile
from ....cpu.loss.votes import Settings, of_items
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.memory import Pointer, on_stack, prefetch
from ....cpu.runtime.simd import (
    LANES,
    Vec,
    convert,
    count,
    first_lanes,
    full,
    lane_numbers,
    load,
    maximum,
    permute,
    running_sums,
    store,
    where,
)  # fmt: skip
from ....cpu.runtime.transpose import add_to_rows, gather_columns
from ....cpu.runtime.vectors import zero
from .scoring import score_votes
from .state import Columns, Factors, sums_of

MOST_CLASSES = 8
LINE = TILE_ITEMS + LANES  # in `own_exps` and `own_pulls`, from one class's items to the next's
RUN = 16 * LANES  # slots, whose products are kept from one pass to the next


class Run(NamedTuple):
    """Some of a tile's slots, and for each where its parts of the tables start."""

    first: int
    end: int
    columns: Pointer
    pulls: Pointer  # its column, in one of the copies
    rows: Pointer  # its annotator's
    pairs: Pointer  # its annotator's, for this answer


_index = on_stack(types.int64, 4 * RUN)


@inline
def _times(codes: Vec, step: int) -> Vec:
    return convert(codes, np.int64) * np.int32(step)


@outline
def _locate(part: Part, places: Pointer, columns: Columns, run: Run) -> None:
    """Slots with no vote get places that exist, and that differ so that they do not wait for each other."""
    spare = where(first_lanes(columns.roster.size), lane_numbers(), 0)
    turns = _times((lane_numbers() + (part.start >> 10) * LANES) & (columns.turns - 1), columns.size)
    for at in range(run.first, run.end, LANES):
        inside, i = first_lanes(part.slots - at), at - run.first
        for stream in (part.labels, places):  # these are read in bursts, too short for the CPU to see them coming
            prefetch(stream + (part.slots + at))
        prefetch(part.reliability + (part.slots + at))
        prefetch(part.d_reliability + (part.slots + at))
        labels = load(part.labels + at, inside, -1)
        place, answer = where(labels >= 0, load(places + at, inside, 0), spare), maximum(labels, 0)
        column = _times(place, columns.annotator_step) + _times(answer, columns.answer_step)
        store(run.columns + i, column)
        store(run.pulls + i, column + turns)
        store(run.rows + i, _times(place, columns.width))
        store(run.pairs + i, (_times(place, columns.width) + convert(answer, np.int64)) << 1)


@outline
def _find_likelihoods(tile: Tile, part: Part, columns: Columns, factors: Factors | None, run: Run) -> None:
    """Fill `losses` for `score_votes`, its terms in `products` and, with factors, `own` and `others`."""
    classes, entries, pair = part.classes, tile.partial, tile.other_partial
    for at in range(run.first, run.end, LANES):
        labels, i = load(part.labels + at, first_lanes(part.slots - at), -1), at - run.first
        if not count(labels >= 0):
            continue
        sums = own = full(entries, 0)
        if factors is None:
            gather_columns(columns.values, run.columns + i, classes, entries)
        else:
            gather_columns(factors.inverse, run.rows + i, classes, entries)
            gather_columns(factors.pairs, run.pairs + i, 2, pair)
        for k in range(classes):
            exps = of_items(tile.own_exps + k * LINE, tile.item + at)
            product = exps * load(entries + k * LANES)
            if factors is not None:
                product *= permute(load(factors.by_class + k * factors.class_step), maximum(labels, 0)) * load(pair)
                own = where(labels == k, exps * load(pair + LANES), own)
            store(tile.products + (i * classes + k * LANES), product)
            sums += product
        store(tile.own + at, own)
        store(tile.others + at, sums)
        store(tile.losses + at, sums + own)


@inline
def _subtract_from_items(tile: Tile, at: int, classes: int, sums: Pointer) -> None:
    """An item's total is the running sum at its last slot. Only the first item can have had slots before these."""
    for first in range(tile.item[at], tile.item[at + LANES - 1] + 1, LANES):
        starts, ends = load(tile.bounds + first) - at, load(tile.bounds + (first + 1)) - at
        is_here = first_lanes(tile.item[at + LANES - 1] + 1 - first) & (ends > starts)
        last = where(ends > LANES, LANES, ends) - 1 & (LANES - 1)
        for k in range(classes):
            line = tile.own_pulls + (k * LINE + first)
            before = where(first_lanes(1), full(line, line[0]), 0)
            store(line, before - where(is_here, permute(load(sums + k * LANES), last), 0))


@outline
def _spread_pulls(tile: Tile, part: Part, columns: Columns, factors: Factors | None, chunk: int, run: Run) -> None:
    """Add each vote's pulls to its item, its column and its annotator. With factors, the pull on y goes apart."""
    classes, pulls, sums = part.classes, tile.partial, tile.other_partial
    zero(pulls, columns.width * LANES)  # for the rows' padding
    for at in range(run.first, run.end, LANES):
        pull, items, i = load(tile.pull + at), load(tile.item + at), at - run.first
        is_idle = pull == 0
        if count(is_idle) == LANES:
            continue
        labels = load(part.labels + at, first_lanes(part.slots - at), -1)
        own = where(is_idle, 0, load(tile.own + at) * pull)
        for k in range(classes):
            on_class = where(is_idle, 0, load(tile.products + (i * classes + k * LANES)) * pull)
            store(pulls + k * LANES, on_class)
            store(sums + k * LANES, running_sums(where(labels == k, on_class + own, on_class), items))
        _subtract_from_items(tile, at, classes, sums)
        if columns.size:
            add_to_rows(columns.pulls + chunk * columns.turns * columns.size, run.pulls + i, classes, pulls)
        if factors is not None and factors.size:
            store(sums, own)
            store(sums + LANES, where(is_idle, 0, load(tile.others + at) * -pull))
            add_to_rows(sums_of(factors, chunk).against, run.rows + i, classes, pulls)
            add_to_rows(sums_of(factors, chunk).pairs, run.pairs + i, 2, sums)


@inline
def run_votes(
    tile: Tile, part: Part, settings: Settings, places: Pointer, columns: Columns, factors: Factors | None, chunk: int
) -> None:
    for k in range(part.classes):
        for i in range(0, part.items, LANES):
            store(tile.own_exps + (k * LINE + i), load(tile.exps + (i * part.classes + k * LANES)))
            store(tile.own_pulls + (k * LINE + i), full(tile.exps, 0))
    index = _index()
    for first in range(0, part.slots, RUN):
        run = Run(first, min(first + RUN, part.slots), index, index + RUN, index + 2 * RUN, index + 3 * RUN)
        _locate(part, places, columns, run)
        _find_likelihoods(tile, part, columns, factors, run)
        score_votes(tile, part, settings, run.first, run.end)
        if settings.wants_gradient:
            _spread_pulls(tile, part, columns, factors, chunk, run)


@inline
def collect_pulls(tile: Tile, part: Part) -> None:
    """Into `pulls`."""
    for k in range(part.classes):
        for i in range(0, part.items, LANES):
            store(tile.pulls + (i * part.classes + k * LANES), load(tile.own_pulls + (k * LINE + i)))

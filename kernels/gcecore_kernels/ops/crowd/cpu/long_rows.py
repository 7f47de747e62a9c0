"""The passes over a tile's votes when there are many classes: one vote at a time, and `LANES` classes together."""

from ....cpu.loss import rows
from ....cpu.loss.tile import Part, Tile, in_columns
from ....cpu.loss.votes import Settings, far_apart
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.memory import Pointer
from ....cpu.runtime.simd import LANES, Vec, fold_sums, full, load, store, where
from ....cpu.runtime.transpose import packing_order, padding_order, to_columns, to_rows
from ....cpu.runtime.vectors import copy, zero
from .scoring import score_votes
from .state import Columns, Factors, pulls_of, sums_of


@inline
def _exp_rows(tile: Tile, classes: int) -> Pointer:
    return tile.own_exps if in_columns(classes) else tile.exps


@inline
def pull_rows(tile: Tile, classes: int) -> Pointer:
    return tile.own_pulls if in_columns(classes) else tile.pulls


@outline
def _lay_out_rows(tile: Tile, items: int, classes: int, width: int) -> None:
    """Turn the blocks of `exps` into rows, with 0 past the last class."""
    zero(tile.partial, width * LANES)
    for i in range(0, items, LANES):
        copy(tile.exps + i * classes, tile.partial, classes * LANES)
        to_rows(tile.own_exps + i * width, width, packing_order(width), tile.partial)


@inline
def _products(exps: Pointer, column: Pointer, factors: Factors | None, start: int, k: int) -> Vec:
    if factors is None:
        return load(exps + k) * load(column + k)
    return load(exps + k) * load(column + k) * load(factors.inverse + (start + k))


@outline
def _find_likelihoods(tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None) -> None:
    """Fill `losses` for `score_votes` and, with factors, `leaning`, `own` and `others`."""
    width, exp_rows = columns.width, _exp_rows(tile, part.classes)
    for at in range(0, part.slots, LANES):
        for slot in range(at, min(at + LANES, part.slots)):
            label, sums = part.labels[slot], full(tile.exps, 0)
            if label >= 0:
                exps, start = exp_rows + tile.item[slot] * width, places[slot] * width
                column = columns.values + (places[slot] * columns.annotator_step + label * columns.answer_step)
                sums = _products(exps, column, factors, start, 0)
                for k in range(LANES, width, LANES):
                    sums += _products(exps, column, factors, start, k)
                if factors is not None:
                    tile.leaning[slot] = factors.pairs[2 * (start + label)]
                    tile.own[slot] = exps[label] * factors.pairs[2 * (start + label) + 1]
            store(tile.partial + (slot - at) * LANES, sums)
        store(tile.losses + at, fold_sums(tile.partial))
    if factors is not None:
        for at in range(0, part.slots, LANES):
            store(tile.others + at, load(tile.losses + at) * load(tile.leaning + at))
            store(tile.losses + at, load(tile.others + at) + load(tile.own + at))


@inline
def _add(sums: Pointer, x: Vec) -> None:
    store(sums, load(sums) + x)


@inline
def _spread(
    tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None, chunk: int, width: int
) -> None:
    exp_rows, item_pulls = _exp_rows(tile, part.classes), pull_rows(tile, part.classes)
    column_pulls = pulls_of(columns, chunk, part.start)
    stride = far_apart(part.slots) if in_columns(width) else 1  # a long row outlasts the wait
    for first in range(stride):
        for slot in range(first, part.slots, stride):
            pull = tile.pull[slot]
            if pull == 0:
                continue
            row, start = tile.item[slot] * width, places[slot] * width
            column = places[slot] * columns.annotator_step + part.labels[slot] * columns.answer_step
            if factors is not None:
                pull *= tile.leaning[slot]
            for k in range(0, width, LANES):
                pulls = _products(exp_rows + row, columns.values + column, factors, start, k) * pull
                _add(item_pulls + (row + k), -pulls)
                if columns.size:
                    _add(column_pulls + (column + k), pulls)
                if factors is not None and factors.size:
                    _add(sums_of(factors, chunk).against + (start + k), pulls)


@outline
def _spread_pulls(
    tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None, chunk: int
) -> None:
    """Add each vote's pulls to its item, its column and its annotator. With factors, all but the pull on y."""
    if columns.width == 16:  # compiled apart, with no loop over the classes
        _spread(tile, part, places, columns, factors, chunk, 16)
    else:
        _spread(tile, part, places, columns, factors, chunk, columns.width)


@outline
def _spread_own_pulls(tile: Tile, part: Part, places: Pointer, factors: Factors, chunk: int, width: int) -> None:
    """The pull on y itself. It is a pass of its own, since a vector load would wait for each of these stores."""
    sums, item_pulls = sums_of(factors, chunk), pull_rows(tile, part.classes)
    for slot in range(part.slots):
        if tile.pull[slot] != 0:
            label, own = part.labels[slot], tile.pull[slot] * tile.own[slot]
            item_pulls[tile.item[slot] * width + label] -= own
            if factors.size:
                pair = sums.pairs + 2 * (places[slot] * width + label)
                pair[0] += own
                pair[1] -= tile.pull[slot] * tile.others[slot]


@inline
def run_votes(
    tile: Tile, part: Part, settings: Settings, places: Pointer, columns: Columns, factors: Factors | None, chunk: int
) -> None:
    if in_columns(part.classes):
        _lay_out_rows(tile, part.items, part.classes, columns.width)
    _find_likelihoods(tile, part, places, columns, factors)
    score_votes(tile, part, settings, 0, part.slots)
    if settings.wants_gradient:
        zero(pull_rows(tile, part.classes), part.items * columns.width)
        _spread_pulls(tile, part, places, columns, factors, chunk)
        if factors is not None:
            _spread_own_pulls(tile, part, places, factors, chunk, columns.width)


@outline
def collect_pulls(tile: Tile, part: Part, width: int) -> None:
    """Into `pulls`, unless they are there already."""
    if in_columns(part.classes):
        for i in range(0, part.items, LANES):
            to_columns(tile.own_pulls + i * width, width, padding_order(width), tile.pulls + i * part.classes)


@outline
def class_gradient(tile: Tile, part: Part, width: int) -> None:
    """For rows that are too long for columns."""
    for i in range(part.items):
        pull = other_pull = full(tile.exps, 0)
        for k in range(i * width, (i + 1) * width, LANES):
            pull -= load(tile.pulls + k)
            other_pull -= where(load(tile.exps + k) == 1, 0, load(tile.pulls + k))
        store(tile.partial + i * LANES, pull)
        store(tile.other_partial + i * LANES, other_pull)
    rows.find_factors(tile, part.items)
    rows.class_gradient(tile, tile.pulls, part.d_class, part.items, part.classes)

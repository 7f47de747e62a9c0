"""The passes over a tile's votes, when each reads a column of a confusion matrix and pulls on every class.

`factors` is None at compile time where the columns are whole.
"""

import math

from ....cpu.loss import columns as short_rows
from ....cpu.loss import rows as long_rows
from ....cpu.loss.tile import Part, Tile, in_columns, padded
from ....cpu.loss.votes import STREAMS, Settings, far_apart, of_items, power_and_gce, scoring
from ....cpu.runtime.buffers import read_codes
from ....cpu.runtime.jit import Function, inline, outline
from ....cpu.runtime.memory import Pointer
from ....cpu.runtime.simd import LANES, Vec, count, fma, fold_sums, full, load, load_row, store, store_row, where
from ....cpu.runtime.transpose import packing_order, padding_order, to_columns, to_rows
from ....cpu.runtime.vecmath import log
from ....cpu.runtime.vectors import zero
from .exact import redo_vote
from .state import LEAST_CHANCE, Columns, Factors, Logits, pulls_of, sums_of


def _by_width(step: Function) -> Function:
    """Compile a pass once for each narrow width, where a row is one instruction and not a loop."""

    @outline
    def run(tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None, chunk: int) -> None:
        if columns.width == 4:
            step(tile, part, places, columns, factors, chunk, 4)
        elif columns.width == 8:
            step(tile, part, places, columns, factors, chunk, 8)
        elif columns.width == 16:
            step(tile, part, places, columns, factors, chunk, 16)
        else:
            step(tile, part, places, columns, factors, chunk, padded(columns.width))

    return run


@inline
def _exp_rows(tile: Tile, classes: int) -> Pointer:
    return tile.exp_rows if in_columns(classes) else tile.exps


@inline
def _pull_rows(tile: Tile, classes: int) -> Pointer:
    return tile.pull_rows if in_columns(classes) else tile.pulls


@outline
def _lay_out_rows(tile: Tile, items: int, classes: int, width: int) -> None:
    """Fill `exp_rows`, with 0 past the last class, and put in `scale` what turns them into p."""
    order = packing_order(width)
    for i in range(0, items, LANES):
        store(tile.scale + i, 1 / (1 + load(tile.rest + i)))
        if in_columns(classes):
            for k in range(0, width * LANES, LANES):
                store(
                    tile.partial + k, load(tile.exps + (i * classes + k)) if k < classes * LANES else full(tile.exps, 0)
                )
            to_rows(tile.exp_rows + i * width, width, order, tile.partial)


@inline
def _products(exps: Pointer, column: Pointer, factors: Factors | None, start: int, k: int, width: int) -> Vec:
    products = load_row(exps + k, width) * load_row(column + k, width)
    if factors is None:
        return products
    return products * load_row(factors.inverse + (start + k), width)


@_by_width
@inline
def _find_likelihoods(
    tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None, _: int, width: int
) -> None:
    """Put each vote's Σ_k exps[k] C[r, k, y] in `losses`. With factors, fill `leaning`, `own` and `others` too."""
    exp_rows = _exp_rows(tile, part.classes)
    for at in range(0, part.slots, LANES):
        for slot in range(at, min(at + LANES, part.slots)):
            label, sums = part.labels[slot], full(exp_rows, 0)
            if label >= 0:
                exps, start = exp_rows + tile.item[slot] * width, places[slot] * width
                column = columns.values + (places[slot] * columns.annotator_step + label * columns.answer_step)
                sums = _products(exps, column, factors, start, 0, width)
                for k in range(LANES, width, LANES):
                    sums += _products(exps, column, factors, start, k, width)
                if factors is not None:
                    tile.leaning[slot] = factors.leaning[start + label]
                    tile.own[slot] = exps[label] * factors.right[start + label]
            store(tile.partial + (slot - at) * LANES, sums)
        store(tile.losses + at, fold_sums(tile.partial))
    if factors is not None:
        for at in range(0, part.slots, LANES):
            store(tile.others + at, load(tile.losses + at) * load(tile.leaning + at))
            store(tile.losses + at, load(tile.others + at) + load(tile.own + at))


@inline
def vote_terms(likelihood: Vec, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec]:
    """The loss, its derivative by a, and s^(q - 1) λ. Out of float32's range, the loss is NaN and the rest 0."""
    chance = fma(trust, likelihood, doubt * settings.threshold)
    in_range = chance > LEAST_CHANCE
    power, loss = power_and_gce(log(where(chance < 1, chance, 1)), settings.q)  # s may be rounded up past 1
    rate = where(in_range, power * trust / chance, 0)
    return where(in_range, loss, math.nan), where(in_range, rate * doubt * (settings.threshold - likelihood), 0), rate


@scoring
@inline
def _score_votes(tile: Tile, at: int, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec, Vec]:
    """A vote's pull on class k is `pull` * exps[k] * C[r, k, y]."""
    scale = of_items(tile.scale, tile.item + at)
    loss, d_reliability, rate = vote_terms(load(tile.losses + at) * scale, trust, doubt, settings)
    return loss, d_reliability, where(rate == 0, 0, rate * scale), full(scale, 0)


@inline
def _add(sums: Pointer, x: Vec, width: int) -> None:
    store_row(sums, load_row(sums, width) + x, width)


@_by_width
@inline
def _spread_pulls(
    tile: Tile, part: Part, places: Pointer, columns: Columns, factors: Factors | None, chunk: int, width: int
) -> None:
    """Add each vote's pulls to its item, its column and its annotator. With factors, all but the pull on y."""
    exp_rows, pull_rows = _exp_rows(tile, part.classes), _pull_rows(tile, part.classes)
    column_pulls, stride = pulls_of(columns, chunk, part.start), far_apart(part.slots)
    for first in range(stride):
        for slot in range(first, first + STREAMS * stride, stride):
            pull = tile.pull[slot]
            if pull == 0:
                continue
            row, start = tile.item[slot] * width, places[slot] * width
            column = places[slot] * columns.annotator_step + part.labels[slot] * columns.answer_step
            if factors is not None:
                pull *= tile.leaning[slot]
            for k in range(0, width, LANES):
                pulls = _products(exp_rows + row, columns.values + column, factors, start, k, width) * pull
                _add(pull_rows + (row + k), -pulls, width)
                if columns.size:
                    _add(column_pulls + (column + k), pulls, width)
                if factors is not None and factors.size:
                    _add(sums_of(factors, chunk).against + (start + k), pulls, width)


@outline
def _spread_own_pulls(tile: Tile, part: Part, places: Pointer, factors: Factors, chunk: int, width: int) -> None:
    """The pull on y itself. It is a pass of its own, since a vector load would wait for each of these stores."""
    pull_rows, sums, stride = _pull_rows(tile, part.classes), sums_of(factors, chunk), far_apart(part.slots)
    for first in range(stride):
        for slot in range(first, first + STREAMS * stride, stride):
            if tile.pull[slot] != 0:
                label, own = part.labels[slot], tile.pull[slot] * tile.own[slot]
                pull_rows[tile.item[slot] * width + label] -= own
                if factors.size:
                    sums.towards[places[slot] * width + label] += own
                    sums.d_bias[places[slot] * width + label] -= tile.pull[slot] * tile.others[slot]


@outline
def _class_gradient(tile: Tile, part: Part, width: int) -> None:
    items, classes = part.items, part.classes
    if in_columns(classes):
        order = padding_order(width)
        for i in range(0, items, LANES):
            to_columns(tile.pull_rows + i * width, width, order, tile.pulls + i * classes)
        short_rows.class_gradient(tile, part.d_class, items, classes)
        return
    for i in range(items):
        pull = other_pull = full(tile.exps, 0)
        for k in range(i * width, (i + 1) * width, LANES):
            pull -= load(tile.pulls + k)
            other_pull -= where(load(tile.exps + k) == 1, 0, load(tile.pulls + k))
        store(tile.partial + i * LANES, pull)
        store(tile.other_partial + i * LANES, other_pull)
    long_rows.find_factors(tile, items)
    long_rows.class_gradient(tile, tile.pulls, part.d_class, items, classes)


@inline
def run_tile(
    tile: Tile, part: Part, settings: Settings, columns: Columns, factors: Factors | None, logits: Logits, chunk: int
) -> None:
    places, width = read_codes(columns.roster.places, part.start, part.slots, tile.index), columns.width
    _lay_out_rows(tile, part.items, part.classes, width)
    _find_likelihoods(tile, part, places, columns, factors, chunk)
    _score_votes(tile, part, settings)
    if settings.wants_gradient:
        zero(_pull_rows(tile, part.classes), part.items * width)
        _spread_pulls(tile, part, places, columns, factors, chunk)
        if factors is not None:
            _spread_own_pulls(tile, part, places, factors, chunk, width)
    for at in range(0, part.slots, LANES):
        if count(load(tile.losses + at) == load(tile.losses + at)) < LANES:
            for slot in range(at, min(at + LANES, part.slots)):
                if math.isnan(tile.losses[slot]):
                    pull_row = _pull_rows(tile, part.classes) + tile.item[slot] * width
                    redo_vote(tile, part, settings, slot, places[slot], pull_row, columns, factors, logits, chunk)
    if settings.wants_gradient:
        _class_gradient(tile, part, width)

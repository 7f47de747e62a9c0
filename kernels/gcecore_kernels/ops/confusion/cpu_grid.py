"""The crowd loss's own passes over a grid, where all of a column's votes have one annotator. It works in logarithms."""

import math

import numpy as np

from ...cpu.grid.driver import launcher
from ...cpu.grid.votes import Part, Votes, label_at, scoring
from ...cpu.loss.columns import ask_for
from ...cpu.loss.tile import Tile
from ...cpu.loss.votes import Settings, power_and_gce
from ...cpu.runtime.jit import inline, outline
from ...cpu.runtime.memory import Pointer, address_of
from ...cpu.runtime.simd import (
    LANES,
    Vec,
    convert,
    first_lanes,
    fma,
    full,
    gather,
    lane_numbers,
    load,
    maximum,
    permute,
    store,
    total,
    where,
)  # fmt: skip
from ...cpu.runtime.vecmath import exp, log
from ...cpu.runtime.vectors import zero
from . import GRID_CONFUSION

LEAST_CHANCE = 1e-34  # of guessing. Any less counts as none
MOST_ODDS = 1e20  # on guessing, so that their inverse does not underflow
LEAST_TOP = -1e30  # so that an impossible vote's terms are 0, and not NaN


@outline
def _find_terms(tile: Tile, votes: Votes, part: Part, matrix: Pointer, column: int) -> None:
    """Put z[k] - top + log C[k, y] in `own_exps`, and each vote's largest in `d_top`."""
    classes = part.classes
    for i in range(0, part.items, LANES):
        for stream in part.streams:
            ask_for(stream, i, column)
        store(votes.index + i, label_at(votes, i * votes.labels.step + column * LANES))
        store(tile.d_top + i, full(matrix, LEAST_TOP))
    for k in range(classes):
        row = load(matrix + k * classes, first_lanes(classes), 0)
        for i in range(0, part.items, LANES):
            at = i * classes + k * LANES
            chance = (
                permute(row, load(votes.index + i))
                if classes <= LANES
                else gather(matrix + k * classes, votes.index + i)
            )
            term = load(tile.columns + at) - load(tile.top + i) + chance
            store(tile.own_exps + at, term)
            store(tile.d_top + i, maximum(term, load(tile.d_top + i)))


@outline
def _find_likelihoods(tile: Tile, votes: Votes, part: Part, column: int) -> None:
    """Turn the terms into exps, whose sum goes in `partial`. Put log L in `own`, and clear `pulls`."""
    zero(tile.partial, part.items)
    for k in range(part.classes):
        for i in range(0, part.items, LANES):
            at = i * part.classes + k * LANES
            term = exp(load(tile.own_exps + at) - load(tile.d_top + i))
            store(tile.own_exps + at, term)
            store(tile.partial + i, load(tile.partial + i) + term)
    for i in range(0, part.items, LANES):
        sums = load(tile.partial + i)
        log_likelihood = where(sums == 0, -math.inf, log(sums) + (load(tile.d_top + i) - load(tile.log_sum + i)))
        at = i * votes.labels.step + column * LANES
        store(votes.own + at, where(log_likelihood > 0, 0, log_likelihood))
        store(votes.pulls + at, full(sums, 0))


@outline
def _mix_in_guesses(votes: Votes, part: Part, threshold: float, column: int) -> None:
    """From log L in `own`, put log s there, and in `pulls` the odds that the annotator guessed."""
    for i in range(0, part.items, LANES):
        at, place = i * votes.labels.step + column * LANES, i * votes.trust.step + column * votes.trust.column
        attending = load(votes.trust.start + place) * exp(load(votes.own + at))
        guessing = load(votes.doubt + place) * threshold
        chance, is_sure = attending + guessing, guessing < LEAST_CHANCE
        store(votes.own + at, where(is_sure, load(votes.own + at), log(where(chance > 1, 1, chance))))
        odds = guessing / attending
        store(votes.pulls + at, where(is_sure, 0, where(odds > MOST_ODDS, MOST_ODDS, odds)))


@scoring
@inline
def _score_votes(odds: Vec, log_chance: Vec, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec]:
    """The pull is that on all classes together."""
    power, loss = power_and_gce(log_chance, settings.q)
    pull = power / (1 + odds)
    return loss, pull * fma(trust, odds, -doubt), pull


@outline
def _share_pulls(tile: Tile, votes: Votes, part: Part, column: int) -> None:
    """A vote's pull goes to each class by its term. That is also minus the gradient by log C[k, y]."""
    classes, bins, d_matrix = part.classes, tile.own_pulls, part.d_matrices + column * part.classes**2
    for i in range(0, part.items, LANES):
        sums, pull = load(tile.partial + i), load(votes.pulls + (i * votes.labels.step + column * LANES))
        store(tile.partial + i, where((pull == 0) | (sums == 0), 0, pull / sums))
        store(votes.index + i, load(votes.index + i) * LANES + lane_numbers())  # each lane has its own sums
    for k in range(classes):
        for i in range(0, part.items, LANES):
            at, rate = i * classes + k * LANES, load(tile.partial + i)
            pull = where(rate == 0, 0, rate * load(tile.own_exps + at))
            store(tile.pulls + at, load(tile.pulls + at) - pull)
            store(tile.other_partial + i, pull)
        if address_of(part.d_matrices):
            zero(bins, classes * LANES)
            for i in range(0, part.items, LANES):
                for lane in range(LANES):
                    bins[votes.index[i + lane]] += tile.other_partial[i + lane]
            for answer in range(classes):
                d_matrix[k * classes + answer] -= total(convert(load(bins + answer * LANES), np.float64))


@inline
def _run_votes(tile: Tile, votes: Votes, part: Part, settings: Settings) -> None:
    for column in range(votes.labels.step):
        _find_terms(tile, votes, part, part.matrices + column * part.classes**2, column)
        _find_likelihoods(tile, votes, part, column)
        if settings.has_reliability:
            _mix_in_guesses(votes, part, settings.threshold, column)
        _score_votes(tile, votes, part, settings, column)
        if settings.wants_gradient:
            _share_pulls(tile, votes, part, column)


launch = launcher(_run_votes, GRID_CONFUSION)

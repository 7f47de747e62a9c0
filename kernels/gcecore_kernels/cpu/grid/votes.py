"""The passes over a tile's votes that every loss needs."""

from typing import NamedTuple

import numpy as np

from ..loss.columns import Stream
from ..loss.tile import Tile, padded
from ..loss.votes import Settings
from ..runtime.jit import Function, inline, outline
from ..runtime.memory import Pointer, address_of
from ..runtime.simd import LANES, Vec, convert, first_lanes, full, load, maximum, store, where
from ..runtime.vecmath import sigmoids
from .views import Blocks


class Votes(NamedTuple):
    """A tile's, in blocks."""

    labels: Blocks  # -1 for no vote
    # These are laid out as the labels are.
    pulls: Pointer  # a loss may keep anything here, until the votes are scored
    own: Pointer  # and here
    index: Pointer  # and here, in integers
    worth: Pointer  # a vote's weight times its class's, or null
    weights: Blocks
    trust: Blocks
    doubt: Pointer  # laid out as the trust is
    slopes: Blocks  # likewise: the gradient by the reliability logits
    rows: Pointer  # for any array, on its way in or out
    spare: Pointer


class Part(NamedTuple):
    """What a loss's own passes are told of a tile."""

    items: int
    classes: int
    is_summed: bool  # whether several votes share a slope
    streams: tuple[Stream, ...]  # for its longest pass over the votes to ask for
    matrices: Pointer  # as in `Grid`: those of the tile's columns
    d_matrices: Pointer  # sums in float64, or null


@inline
def as_vote(label: Vec, ignore_index: float) -> Vec:
    return where(label == ignore_index, -1, maximum(label, -1))  # or LLVM makes a masked store, which is slow on AMD


@inline
def label_at(votes: Votes, at: int) -> Vec:
    """As integers, with 0 for no vote."""
    return convert(maximum(load(votes.labels.start + at), 0), np.int32)


@inline
def class_weight(class_weights: Pointer, label: Vec, classes: int) -> Vec:
    chosen = full(label, class_weights[0])
    for k in range(1, classes):
        chosen = where(label == k, class_weights[k], chosen)
    return chosen


@outline
def mark_votes(votes: Votes, items: int, ignore_index: float) -> None:
    """Give a label of -1 to all that is no vote."""
    labels, width = votes.labels.start, votes.labels.step
    for at in range(0, padded(items) * width, LANES):
        store(labels + at, as_vote(load(labels + at), ignore_index))
    for at in range((items & -LANES) * width, padded(items) * width, LANES):
        store(labels + at, where(first_lanes(items % LANES), load(labels + at), -1))


@outline
def find_worth(votes: Votes, items: int, classes: int, class_weights: Pointer, has_weights: bool) -> None:
    weights = votes.weights
    for column in range(votes.labels.step):
        for i in range(0, items, LANES):
            at, worth = i * votes.labels.step + column * LANES, full(votes.worth, 1)
            if address_of(class_weights):
                worth = class_weight(class_weights, load(votes.labels.start + at), classes)
            if has_weights:
                worth *= load(weights.start + (i * weights.step + column * weights.column))
            store(votes.worth + at, worth)


@outline
def find_trust(votes: Votes, size: int) -> None:
    for at in range(0, size, LANES):
        trust, doubt = sigmoids(load(votes.trust.start + at))
        store(votes.trust.start + at, trust)
        store(votes.doubt + at, doubt)


def scoring(terms: Function) -> Function:
    """The pass over a column of votes that fills `pulls` and `slopes`, and adds each loss to the tile's `scale`.

    `terms(pulls, own, λ, 1 - λ, settings)` gives a vector of votes' losses, slopes and pulls.
    """

    @outline
    def score_votes(tile: Tile, votes: Votes, part: Part, settings: Settings, column: int) -> None:
        for i in range(0, part.items, LANES):
            at, place = i * votes.labels.step + column * LANES, i * votes.trust.step + column * votes.trust.column
            trust, doubt = load(votes.trust.start + place), load(votes.doubt + place)
            loss, slope, pull = terms(load(votes.pulls + at), load(votes.own + at), trust, doubt, settings)
            weight, is_vote = load(tile.staged_upstream + i), load(votes.labels.start + at) >= 0
            if address_of(votes.worth):
                loss, weight = loss * load(votes.worth + at), weight * load(votes.worth + at)
            slope = where(is_vote, slope * weight, 0)
            store(tile.scale + i, load(tile.scale + i) + where(is_vote, loss, 0))
            store(votes.pulls + at, where(is_vote, pull * weight, 0))
            store(votes.slopes.start + place, slope + load(votes.slopes.start + place) if part.is_summed else slope)

    return score_votes

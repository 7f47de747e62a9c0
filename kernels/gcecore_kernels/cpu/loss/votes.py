"""The passes over a tile's votes: `LANES` slots at a time, wherever one item ends and the next begins."""

from typing import NamedTuple

from ..runtime.jit import Function, inline, outline
from ..runtime.memory import Pointer
from ..runtime.simd import LANES, Vec, count, first_lanes, full, gather, load, permute, store, where
from ..runtime.vecmath import exp_and_expm1, sigmoids
from .tile import Part, Tile

STREAMS = 8


class Settings(NamedTuple):
    q: float
    threshold: float
    threshold_gce: float  # (1 - C^q) / q
    threshold_power: float  # C^q
    smoothing: float
    factor: float  # of every gradient, unless each item has its own upstream
    has_reliability: bool
    has_weights: bool
    has_upstream: bool
    wants_gradient: bool


@inline
def power_and_gce(log_x: Vec, q: float) -> tuple[Vec, Vec]:
    """x^q and (1 - x^q) / q, or their limits at q = 0."""
    if q > 0:
        power, power_less_one = exp_and_expm1(log_x * q)
        return power, power_less_one * (-1 / q)
    return full(log_x, 1), -log_x


@outline
def number_slots(tile: Tile, items: int) -> None:
    """Write each slot's item. A whole vector is written each time, and the next item overwrites the excess."""
    for i in range(items):
        slot, end, item = tile.bounds[i], tile.bounds[i + 1], full(tile.item, i)
        store(tile.item + slot, item)
        while slot + LANES < end:
            slot += LANES
            store(tile.item + slot, item)
    store(tile.item + tile.bounds[items], full(tile.item, items - 1))


@inline
def of_items(values: Pointer, item: Pointer) -> Vec:
    """values[item] for a vector of slots. Unless some items are empty, they are all in one vector."""
    if item[LANES - 1] - item[0] < LANES:
        return permute(load(values + item[0]), load(item) - item[0])
    return gather(values, item)


@outline
def find_trust(tile: Tile, part: Part) -> None:
    """Put λ in `pull` and 1 - λ in `other_pull`. Joined to the next pass, its latency would stall the CPU."""
    for at in range(0, part.slots, LANES):
        inside = first_lanes(part.slots - at)
        if count(load(part.labels + at, inside, -1) >= 0):
            trust, doubt = sigmoids(load(part.reliability + at, inside, 0))
            store(tile.pull + at, trust)
            store(tile.other_pull + at, doubt)


def scoring(terms: Function) -> Function:
    """The pass over a run of slots that fills `losses` and, for a gradient, `d_reliability` and both pulls.

    `terms(tile, at, λ, 1 - λ, settings)` gives those four for the slots from `at` on.
    """

    @outline
    def score_votes(tile: Tile, part: Part, settings: Settings, first: int, end: int) -> None:
        zero = full(tile.losses, 0)
        for at in range(first, end, LANES):
            inside = first_lanes(part.slots - at)
            is_vote = load(part.labels + at, inside, -1) >= 0
            loss = d_reliability = pull = other_pull = zero
            if count(is_vote):
                trust, doubt = zero + 1, zero
                if settings.has_reliability:
                    trust, doubt = load(tile.pull + at), load(tile.other_pull + at)
                loss, d_reliability, pull, other_pull = terms(tile, at, trust, doubt, settings)

                weight = load(part.weights + at, inside, 0) if settings.has_weights else zero + 1
                loss = where(is_vote, loss * weight, 0)
                weight *= (
                    of_items(tile.staged_upstream, tile.item + at) if settings.has_upstream else zero + settings.factor
                )
                d_reliability = where(is_vote, d_reliability * weight, 0)
                pull, other_pull = where(is_vote, pull * weight, 0), where(is_vote, other_pull * weight, 0)
            store(tile.losses + at, loss)
            if settings.wants_gradient:
                store(tile.pull + at, pull)
                store(tile.other_pull + at, other_pull)
                if settings.has_reliability:
                    store(part.d_reliability + at, d_reliability, inside)

    return score_votes


@inline
def far_apart(slots: int) -> int:
    """Neighbouring votes often add to one sum, and would wait for each other. `STREAMS` this far apart do not."""
    return (slots + STREAMS - 1) // STREAMS


@inline
def subtract_pulls(target: Pointer, index: Pointer, pull: Pointer, slots: int) -> None:
    stride = far_apart(slots)
    store(pull + slots, full(pull, 0))  # the last stream reads a little past the end
    for first in range(stride):
        for stream in range(STREAMS):
            slot = first + stream * stride
            target[index[slot]] -= pull[slot]


@outline
def sum_by_item(tile: Tile, values: Pointer, other_values: Pointer, items: int) -> None:
    """Sum two per-slot arrays over each item's slots, as far as one vector each, in the tile's partials."""
    for i in range(items):
        slot, end = tile.bounds[i], tile.bounds[i + 1]
        mask = first_lanes(end - slot)
        first, second = load(values + slot, mask, 0), load(other_values + slot, mask, 0)
        while slot + LANES < end:
            slot += LANES
            mask = first_lanes(end - slot)
            first, second = first + load(values + slot, mask, 0), second + load(other_values + slot, mask, 0)
        store(tile.partial + i * LANES, first)
        store(tile.other_partial + i * LANES, second)

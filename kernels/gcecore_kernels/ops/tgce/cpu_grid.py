"""TGCE's own passes over a grid."""

from ...cpu.grid.driver import launcher
from ...cpu.grid.votes import Part, Votes, label_at, scoring
from ...cpu.loss.columns import ask_for
from ...cpu.loss.tile import Tile, padded
from ...cpu.loss.votes import Settings, power_and_gce
from ...cpu.runtime.jit import inline, outline
from ...cpu.runtime.simd import LANES, gather, lane_numbers, load, store, where
from . import GRID_TGCE
from .cpu import vote_terms


@inline
def _is_by_index(classes: int) -> bool:
    """Whether going to each vote's own class beats comparing a vector of votes with every class."""
    return classes > LANES


@outline
def _choose_logits(tile: Tile, votes: Votes, items: int, classes: int) -> None:
    """Put the logit that each slot votes for in `pulls`."""
    labels, width, chosen = votes.labels.start, votes.labels.step, votes.pulls
    if _is_by_index(classes):
        for column in range(0, width * LANES, LANES):
            for i in range(0, items, LANES):
                at = i * width + column
                store(votes.index + at, label_at(votes, at) * LANES + lane_numbers() + i * classes)
        for at in range(0, padded(items) * width, LANES):
            store(chosen + at, gather(tile.columns, votes.index + at))
        return
    for column in range(0, width * LANES, LANES):
        for k in range(1, classes):
            earlier, step = (tile.columns, classes) if k == 1 else (chosen + column, width)
            for i in range(0, items, LANES):
                at, logit = i * width + column, load(tile.columns + (i * classes + k * LANES))
                store(chosen + at, where(load(labels + at) == k, logit, load(earlier + i * step)))


@outline
def _find_powers(tile: Tile, votes: Votes, part: Part, q: float) -> None:
    """Put p^q in `pulls`, and (1 - p^q) / q in `own`. Joined to the next pass, its latency would stall the CPU."""
    for column in range(votes.labels.step):
        for i in range(0, part.items, LANES):
            for stream in part.streams:
                ask_for(stream, i, column)
            at = i * votes.labels.step + column * LANES
            power, gce = power_and_gce(load(votes.pulls + at) - load(tile.top + i) - load(tile.log_sum + i), q)
            store(votes.pulls + at, power)
            store(votes.own + at, gce)


_score_votes = scoring(vote_terms)


@outline
def _pull_on_classes(tile: Tile, votes: Votes, items: int, classes: int) -> None:
    width = votes.labels.step
    if _is_by_index(classes):
        for at in range(0, padded(items) * width, LANES):
            for lane in range(LANES):
                tile.pulls[votes.index[at + lane]] -= votes.pulls[at + lane]
        return
    for column in range(0, width * LANES, LANES):
        for k in range(classes):
            for i in range(0, items, LANES):
                at, target = i * width + column, tile.pulls + (i * classes + k * LANES)
                store(target, load(target) - where(load(votes.labels.start + at) == k, load(votes.pulls + at), 0))


@inline
def _run_votes(tile: Tile, votes: Votes, part: Part, settings: Settings) -> None:
    _choose_logits(tile, votes, part.items, part.classes)
    _find_powers(tile, votes, part, settings.q)
    for column in range(votes.labels.step):
        _score_votes(tile, votes, part, settings, column)
    if settings.wants_gradient:
        _pull_on_classes(tile, votes, part.items, part.classes)


launch = launcher(_run_votes, GRID_TGCE)

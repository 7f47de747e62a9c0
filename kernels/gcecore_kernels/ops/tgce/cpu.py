"""TGCE's own passes on the CPU. A vote reads one logit, and pulls on that class alone."""

from ...cpu.loss import columns, rows
from ...cpu.loss.driver import Passes, launcher
from ...cpu.loss.softmax import SURE
from ...cpu.loss.tile import Part, Tile, in_columns
from ...cpu.loss.votes import Settings, of_items, power_and_gce, scoring, subtract_pulls, sum_by_item
from ...cpu.runtime.jit import inline, outline
from ...cpu.runtime.memory import prefetch
from ...cpu.runtime.simd import LANES, Vec, first_lanes, fma, gather, load, maximum, store, where
from . import LINEAR_TGCE, TGCE


@outline
def _gather_logits(tile: Tile, part: Part) -> None:
    """Fill `index`, and put the logit that each slot votes for in `losses`."""
    classes, slots = part.classes, part.slots
    for at in range(0, slots + LANES, LANES):  # past the end, and for no vote, any valid index will do
        inside = first_lanes(slots - at)
        item, label = load(tile.item + at, inside, 0), maximum(load(part.labels + at, inside, 0), 0)
        store(
            tile.index + at, columns.index_of(item, label, classes) if in_columns(classes) else item * classes + label
        )
    logits = tile.columns if in_columns(classes) else part.z
    for at in range(0, slots, LANES):
        # These streams are read in bursts, too short for the CPU to see them coming.
        prefetch(part.labels + (slots + at))
        prefetch(part.reliability + (slots + at))
        prefetch(part.d_reliability + (slots + at))
        store(tile.losses + at, gather(logits, tile.index + at))


@inline
def vote_terms(power: Vec, g: Vec, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec]:
    """From p^q and (1 - p^q) / q: the loss, its derivative by the reliability logit, and the pull.

    The loss is the smaller of g and c plus a share of their gap. Where C^q is small, both are near 1 / q,
    so the gap is taken from the powers instead.
    """
    c = settings.threshold_gce
    gap = g - c if settings.threshold_power > 0.5 else (settings.threshold_power - power) * (1 / settings.q)
    return where(gap < 0, fma(-doubt, gap, g), fma(trust, gap, c)), trust * doubt * gap, trust * power


@scoring
@inline
def _score_votes(tile: Tile, at: int, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec, Vec]:
    """The other pull leaves out a vote for a sure item's top class."""
    shifted = load(tile.losses + at) - of_items(tile.top, tile.item + at)
    log_sum = of_items(tile.log_sum, tile.item + at)
    power, g = power_and_gce(shifted - log_sum, settings.q)
    loss, slope, pull = vote_terms(power, g, trust, doubt, settings)
    return loss, slope, pull, where((shifted == 0) & (log_sum < SURE), 0, pull)


@outline
def _class_gradient(tile: Tile, part: Part) -> None:
    if in_columns(part.classes):
        subtract_pulls(tile.pulls, tile.index, tile.pull, part.slots)
        columns.class_gradient(tile, part.d_class, part.items, part.classes)
    else:
        sum_by_item(tile, tile.pull, tile.other_pull, part.items)
        rows.find_factors(tile, part.items)
        rows.class_gradient(tile, None, part.d_class, part.items, part.classes)
        subtract_pulls(part.d_class, tile.index, tile.other_pull, part.slots)


@inline
def _run_tile(tile: Tile, part: Part, settings: Settings, _state: int, _chunk: int) -> None:
    _gather_logits(tile, part)
    _score_votes(tile, part, settings, 0, part.slots)
    if settings.wants_gradient:
        _class_gradient(tile, part)


launch = launcher(Passes(_run_tile), TGCE, LINEAR_TGCE)

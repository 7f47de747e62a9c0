"""Label smoothing: each vote also pulls evenly on all the classes that are not masked. See `Picks`."""

from ....cpu.loss.tile import Part, Tile, in_columns, padded
from ....cpu.loss.votes import Settings, sum_by_item
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.memory import Pointer
from ....cpu.runtime.simd import LANES, Vec, first_lanes, fold_sums, full, load, store, total, where
from ....op import MOST_SURPRISE


@inline
def _surprise(log_p: Vec, pull: Vec, pulls: Pointer) -> Vec:
    is_masked = log_p < -MOST_SURPRISE
    store(pulls, load(pulls) - where(is_masked, 0, pull))
    return where(is_masked, MOST_SURPRISE, -log_p)


@outline
def smooth(tile: Tile, part: Part, settings: Settings) -> None:
    """Add to `pulls`, and to the loss of each item's first slot. Every slot is a vote, and has a weight."""
    classes, shares, pulls = part.classes, tile.other_partial, tile.other_partial + LANES
    sum_by_item(tile, part.weights, part.weights, part.items)
    for i in range(0, part.items, LANES):
        share = fold_sums(tile.partial + i * LANES) * (settings.smoothing / classes)
        pull = share * (load(tile.staged_upstream + i) if settings.has_upstream else full(share, settings.factor))
        items = min(part.items - i, LANES)
        if in_columns(classes):
            top, log_sum, surprises = load(tile.top + i), load(tile.log_sum + i), full(share, 0)
            for at in range(i * classes, (i + LANES) * classes, LANES):
                surprises += _surprise(load(tile.columns + at) - top - log_sum, pull, tile.pulls + at)
            store(shares, share * surprises)
        else:
            store(shares, share)
            store(pulls, pull)
            for lane in range(items):
                item, surprises = i + lane, full(share, 0)
                for k in range(0, classes, LANES):
                    inside = first_lanes(classes - k)
                    log_p = load(part.z + (item * classes + k), inside, 0) - tile.top[item] - tile.log_sum[item]
                    row, pull = tile.pulls + (item * padded(classes) + k), where(inside, full(share, pulls[lane]), 0)
                    surprises += where(inside, _surprise(log_p, pull, row), 0)
                shares[lane] *= total(surprises)
        for lane in range(items):
            if tile.bounds[i + lane] < tile.bounds[i + lane + 1]:
                tile.losses[tile.bounds[i + lane]] += shares[lane]

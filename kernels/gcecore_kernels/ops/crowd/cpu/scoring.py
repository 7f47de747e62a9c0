"""From each vote's likelihood to its loss, and to how hard it pulls."""

import math

from ....cpu.loss.tile import Tile
from ....cpu.loss.votes import Settings, of_items, power_and_gce, scoring
from ....cpu.runtime.jit import inline
from ....cpu.runtime.simd import Vec, fma, full, load, where
from ....cpu.runtime.vecmath import log
from .state import LEAST_CHANCE


@scoring
@inline
def score_votes(tile: Tile, at: int, trust: Vec, doubt: Vec, settings: Settings) -> tuple[Vec, Vec, Vec, Vec]:
    """`losses` comes in with Σ_k exps[k] C[r, k, y], and a vote's pull on class k is `pull` times a term of that.

    Out of float32's range, the loss is NaN and the rest 0.
    """
    scale = of_items(tile.scale, tile.item + at)
    likelihood = load(tile.losses + at) * scale
    chance = fma(trust, likelihood, doubt * settings.threshold)
    in_range = chance > LEAST_CHANCE
    power, loss = power_and_gce(log(where(chance < 1, chance, 1)), settings.q)  # s may be rounded up past 1
    rate = power * trust / chance
    d_reliability = where(in_range, rate * doubt * (settings.threshold - likelihood), 0)
    return where(in_range, loss, math.nan), d_reliability, where(in_range, rate * scale, 0), full(scale, 0)

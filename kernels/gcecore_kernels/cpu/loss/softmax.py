"""The steps that `rows.py` and `columns.py` share.

Once a model is confident, p[top] rounds to 1, and p[top] - 1 would be rounding noise. So the top class
is kept out of the sums: for a *sure* item, its gradient is formed from the other classes' alone.
"""

from ..runtime.jit import inline
from ..runtime.memory import Pointer
from ..runtime.simd import Vec, fma, load, store, where
from ..runtime.vecmath import exp, log1p
from .tile import Tile

SURE = 0.5  # an item whose log_sum is below this has one top class, with p over 0.6


@inline
def add_exps(shifted: Vec, exps: Pointer, below: Vec, ties: Vec) -> tuple[Vec, Vec]:
    """Store exp(z - top). Sum the ones below the top, and count the ones at it."""
    e = exp(shifted)
    store(exps, e)
    return where(shifted == 0, below, below + e), where(shifted == 0, ties + 1, ties)


@inline
def finish_softmax(tile: Tile, first: int, below: Vec, ties: Vec) -> None:
    rest = below + (ties - 1)
    store(tile.rest + first, rest)
    store(tile.log_sum + first, log1p(rest))


@inline
def gradient_factors(tile: Tile, first: int, pull: Vec, other_pull: Vec) -> tuple[Vec, Vec, Vec]:
    """For each item: what turns exps into p * pull, whether it is sure, and if so its top class's gradient."""
    rest = load(tile.rest + first)
    scale = where(pull == 0, 0, pull / (1 + rest))  # with no votes there is no gradient, even at NaN logits
    return scale, load(tile.log_sum + first) < SURE, fma(-rest, scale, other_pull)

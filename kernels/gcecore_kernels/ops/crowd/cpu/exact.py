"""One vote as the formula has it, in float64 logarithms, for the rare one that is out of the fast passes' range.

That takes a vote whose chance is under 10^-15, or table entries some tens apart. It costs K² exps.
"""

import math

import numpy as np

from ....cpu.loss.roster import row_at
from ....cpu.loss.tile import Part, Tile
from ....cpu.loss.votes import Settings
from ....cpu.runtime.buffers import Buffer
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.memory import Pointer, pointer
from ....cpu.runtime.simd import LANES, Vec, convert, first_lanes, greatest, lane_numbers, load, maximum, total, where
from ....cpu.runtime.vecmath import exp
from .state import Columns, Factors, Logits, pulls_of, sums_of

NEGLIGIBLE = 1e-30  # as a share of a vote's pull


@inline
def _entries(table: Buffer, start: int, mask: Vec, real: Pointer) -> Vec:
    return convert(load(pointer(table.address, real) + start, mask & first_lanes(table.size), 0), np.float64)


@outline
def _logits(logits: Logits, row: int, k: int, first: int, classes: int, real: Pointer) -> Vec:
    """Those of C[row, k, first:], with -inf past the end."""
    inside, start = first_lanes(classes - first), row * classes + first
    x = _entries(logits.matrix, row * logits.matrix_step + k * classes + first, inside, real)
    x += _entries(logits.bias, start, inside, real)
    x += _entries(logits.diagonal, start, inside & (lane_numbers() == k - first), real)
    return where(inside, x, -math.inf)


@outline
def _logit(logits: Logits, row: int, k: int, answer: int, classes: int, real: Pointer) -> float:
    return total(where(lane_numbers() == 0, _logits(logits, row, k, answer, classes, real), 0))


@outline
def _log_normaliser(logits: Logits, row: int, k: int, classes: int, real: Pointer) -> float:
    tops = _logits(logits, row, k, 0, classes, real)
    for first in range(LANES, classes, LANES):
        tops = maximum(_logits(logits, row, k, first, classes, real), tops)
    top, sums = greatest(tops), 0.0
    for first in range(0, classes, LANES):
        sums += total(exp(_logits(logits, row, k, first, classes, real) - top))
    return top + math.log(sums)


@outline
def _log_add(a: float, b: float) -> float:
    if a == -math.inf or b == -math.inf:
        return b if a == -math.inf else a
    return (a if a > b else b) + math.log1p(math.exp(-abs(a - b)))


@outline
def redo_vote(
    tile: Tile, part: Part, settings: Settings, slot: int, place: int, pulls: Pointer, step: int,
    columns: Columns, factors: Factors | None, logits: Logits, chunk: int,
) -> None:  # fmt: skip
    """Write a vote's loss and `d_reliability`, and add its terms of the tables' gradients.

    Its item's `pulls` lie a `step` apart.
    """
    item, label, classes, real = tile.item[slot], part.labels[slot], part.classes, tile.exps
    row, z = row_at(columns.roster, place), part.z + item * classes
    offset, log_likelihood = np.float64(tile.top[item]) + np.float64(tile.log_sum[item]), -math.inf
    for k in range(classes):
        log_confusion = _logit(logits, row, k, label, classes, real) - _log_normaliser(logits, row, k, classes, real)
        log_likelihood = _log_add(log_likelihood, z[k] - offset + log_confusion)
        if math.isnan(log_likelihood):
            break

    a = np.float64(part.reliability[slot]) if settings.has_reliability else math.inf
    log_trust, log_doubt, q = -_log_add(0.0, -a), -_log_add(0.0, a), settings.q
    log_unattended = log_doubt + math.log(settings.threshold)
    log_chance = _log_add(log_trust + log_likelihood, log_unattended)
    weight = part.weights[slot] if settings.has_weights else 1.0
    tile.losses[slot] = weight * (-math.expm1(q * log_chance) / q if q else -log_chance)
    if not settings.wants_gradient or log_chance == -math.inf:  # an impossible vote has no gradient
        return
    pull = (
        weight * (tile.staged_upstream[item] if settings.has_upstream else settings.factor) * math.exp(q * log_chance)
    )
    if settings.has_reliability:
        attended = log_trust + log_likelihood + log_doubt - log_chance
        part.d_reliability[slot] = pull * (math.exp(log_unattended + log_trust - log_chance) - math.exp(attended))

    column_pulls = pulls_of(columns, chunk, part.start) + place * columns.annotator_step
    for k in range(classes):
        log_normaliser = math.nan if math.isnan(log_chance) else _log_normaliser(logits, row, k, classes, real)
        log_confusion = _logit(logits, row, k, label, classes, real) - log_normaliser
        share = math.exp(z[k] - offset + log_confusion + log_trust - log_chance)
        if share < NEGLIGIBLE:
            continue
        pulls[k * step] -= pull * share
        for j in range(classes):
            log_confusion = _logit(logits, row, k, j, classes, real) - log_normaliser
            d_logit = pull * share * (math.expm1(log_confusion) if j == label else math.exp(log_confusion))
            if columns.size:
                column_pulls[j * columns.answer_step + k] -= d_logit
            if factors is not None and factors.size:
                sums = sums_of(factors, chunk)
                sums.pairs[2 * (place * columns.width + j) + 1] += d_logit
                sums.d_diagonal[place * columns.width + j] += d_logit if j == k else 0

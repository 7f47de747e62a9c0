"""Who copies whom? Two annotators who always agree look perfect to a model that takes votes as independent.

If votes are independent given the truth, each pair's covariance is the product of their two skills. Then
cov(a, b) = cov(a, rest) cov(b, rest) / cov(rest, rest), where the rest are the other votes on their items.
Experts among spammers meet that, and copy-cats exceed it.
"""

import numpy as np

from gcecore_kernels.cpu.em.pairs import pair_sums

from ..crowd import Crowd
from ..em import row_sums
from .common import busiest

MOST_ANNOTATORS = 128  # the busiest. Others seldom meet often enough to sway many labels
LEAST_ITEMS = 20  # that a pair shares
LEAST_CORRELATION = 0.25  # hard items alone give less
NEAR_WORST = 0.85  # of the highest. Copy-cats among the rest make an honest pair look somewhat alike too


def vote_weights(crowd: Crowd, said: np.ndarray) -> np.ndarray:
    """What each annotator's vote counts for: about 1 / n in a group of n who vote as one.

    `said` is (R, K): how often each gave each answer.
    """
    votes, weights = row_sums(said), np.ones(len(said))
    chosen = busiest(votes * (votes >= LEAST_ITEMS), MOST_ANNOTATORS)
    if len(chosen) < 2:
        return weights
    items, *sums = pair_sums(crowd.voters, crowd.source.labels, said / votes.clip(1)[:, None], chosen)
    product, square, with_rest, rest, rest_squared = (x / items.clip(1) for x in sums)
    rest -= 2 * np.sqrt((rest_squared - rest**2).clip(0) / items.clip(1))  # two standard errors, in the pair's favour
    innocent = (with_rest * with_rest.T).clip(0) / rest.clip(1e-9)
    correlation = ((product - innocent) / (np.sqrt(square * square.T) - innocent).clip(1e-9)).clip(0, 1)
    correlation *= (rest > 0) & (items >= LEAST_ITEMS) & ~np.eye(len(chosen), dtype=bool)
    correlation *= correlation > max(LEAST_CORRELATION, NEAR_WORST * correlation.max())
    weights[chosen] = 1 / (1 + row_sums(correlation * items) / votes[chosen])
    return weights

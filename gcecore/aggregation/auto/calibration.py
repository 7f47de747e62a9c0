"""How sure should it be? Annotators err together on hard items, so n votes are worth fewer than n.

With a correlation c between errors, they are worth n / (1 + (n - 1) c). Scores are divided by that 1 + overlap,
which changes no label. A guesser shares nobody's mistakes, so an annotator's c is in proportion to their skill.
"""

import numpy as np

from ..em import row_sums
from .common import softmax

SAMPLE = 1 << 16  # votes times classes
LEAST_SAMPLE = 1 << 14  # votes
TRIALS = 0.05, 0.1, 0.2  # correlations between two perfect annotators
SURE = 3.0  # standard errors. A correlation counts from here on, and in full from one more
# The fitted classes absorb most of what annotators share, so held-out votes show only a part of it.
# These two were fitted on real crowds: see docs/accuracy.md.
UNSEEN, MOST = 4.0, 0.75


def tempered(scores: np.ndarray, overlaps: np.ndarray) -> np.ndarray:
    return scores / (1 + overlaps)[:, None]


def correlation(
    items: np.ndarray, answers: np.ndarray, chances: np.ndarray, scores: np.ndarray, overlaps: np.ndarray
) -> float:
    """From the tempering that best predicts each vote from its item's other votes.

    Each vote has its item, its answer and its `chances` in each class. The `scores` are the other votes', and
    the `overlaps` theirs at a correlation of 1.
    """

    def fits(trial: float) -> np.ndarray:
        proba = softmax(tempered(scores, trial * overlaps))
        return np.bincount(items, _log_chances(row_sums(proba * chances), proba[np.arange(len(answers)), answers]))

    independent = fits(0)
    seen, gains = 0.0, np.zeros(1)
    for trial in TRIALS:
        if (gained := fits(trial) - independent).sum() <= gains.sum():
            break
        seen, gains = trial, gained
    errors = 2 * gains.sum() / np.sqrt(gains @ gains + 1e-30)  # at its peak, a log likelihood has gained z² / 2
    return min(UNSEEN * seen, MOST) * float(np.clip(errors - SURE, 0, 1))


def _log_chances(fitted: np.ndarray, perfect: np.ndarray) -> np.ndarray:
    """Of each vote, under the best blend of the fitted annotators with perfect ones.

    Flatter posteriors call for sharper annotators. And without this freedom, annotators who were fitted a
    little too sharp would pass for correlated ones.
    """
    gap, share = perfect - fitted, 0.0
    for _ in range(4):
        slopes = gap / (fitted + share * gap).clip(1e-4)
        share = np.clip(share + slopes.sum() / (slopes @ slopes + 1e-30), -0.1, 0.9)
    return np.log((fitted + share * gap).clip(1e-4))

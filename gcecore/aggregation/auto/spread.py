"""How much do annotators differ? That sets how many votes it takes to move one away from the crowd.

It is measured once, under posteriors that weigh everyone alike. Measured during EM, it feeds on itself:
whoever is trusted by chance is followed, and then seems to have been right.
"""

import numpy as np

from gcecore_kernels.cpu.em.records import MISSED, SHOWN, run_of

from ..em import column_sums, row_sums
from .common import summed

LEAST_STRENGTH, MOST_STRENGTH = 3.0, 1e4  # in votes


def strengths(records: np.ndarray, proba: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The strengths of the priors on an annotator's overall skill, and on their skill in each class.

    Each comes from a score test: a vote's score is how much likelier it is right than the crowd's would be.
    """
    shown, missed = run_of(records, SHOWN), run_of(records, MISSED)
    totals = column_sums(shown) + 1e-9
    errors = (column_sums(missed) / totals).clip(1e-6, 1 - 1e-6)
    variances = errors * (1 - errors)

    def squared_scores(proba: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Summed over the votes: those in each class, and then the overall ones."""
        squares, off = proba * proba, proba - np.einsum("nk,k->n", proba, 1 - errors)[:, None]
        said, seen = column_sums(counts * squares), np.einsum("n,nk->k", row_sums(counts), squares)
        return np.append(said * errors**2 + (seen - said) * (1 - errors) ** 2, (counts * off * off).sum())

    def moments(shown: np.ndarray, missed: np.ndarray) -> np.ndarray:
        """Summed over the annotators, so that each counts about once."""
        scores, votes = (np.vstack([x.T, row_sums(x)]) for x in (shown * errors - missed, shown))
        weights = 1 / (votes + 1)
        return np.array([row_sums(x * weights) for x in (scores * scores, votes, votes * (votes - 1).clip(0))])

    # The correlation between two votes of one annotator being right is the excess of squared sums over chance.
    information = summed(squared_scores, proba, counts) / np.append(totals, totals.sum())
    variances = np.append(variances, totals @ variances / totals.sum())
    squares, votes, pairs = summed(moments, shown, missed)
    excess, at_most = (squares - votes * information) / variances, pairs * (information / variances) ** 2
    overall = excess[-1] / (at_most[-1] + 1e-9)
    by_class = excess[:-1].sum() / (at_most[:-1].sum() + 1e-9) - max(overall, 0)
    skill, classes = (max(1 / max(x, 1 / MOST_STRENGTH) - 1, LEAST_STRENGTH) for x in (overall, by_class))
    return skill, classes

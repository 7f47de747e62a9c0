"""Do the votes agree at all?"""

from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.records import Norms

from ..crowd import Crowd
from ..em import class_prior

LEAST_EXPLAINED = 0.25  # of the covariance. Sound fits of real crowds explain 0.85 to 1.15 of it


class Agreement(NamedTuple):
    usual: np.ndarray  # (K,): each answer's share of the votes
    covariance: float  # of two votes on one item: their chance of agreeing, less that of any two votes
    pairs: float  # of such votes, in both orders

    @property
    def sign(self) -> int:
        """1 if the votes clearly agree more than chance would, -1 if clearly less, and otherwise 0."""
        errors = self.covariance * np.sqrt(self.pairs / 2) / max(1 - self.usual @ self.usual, 1e-9)
        return int(np.sign(errors)) if abs(errors) > 2 else 0

    def is_lost_by(self, norms: Norms, prior: np.ndarray) -> bool:
        """Whether a fit has put nearly all items in one class, and so cannot account for the agreement.

        Where many annotators always give one answer, EM can take them for experts on the only class that there is.
        """
        if prior.max() < 0.8 or len(norms.mistakes) == 1:
            return False
        chances = norms.mistakes.T * norms.errors[:, None] + np.diag(1 - norms.errors)
        return prior @ ((chances - prior @ chances) ** 2).sum(1) < LEAST_EXPLAINED * self.covariance


def agreement_of(crowd: Crowd, counts: np.ndarray) -> Agreement:
    """`counts` is (N, K): each item's votes for each class."""
    usual, others = class_prior(counts, 0), (crowd.item_votes - 1).clip(0)
    pairs = (crowd.item_votes * others).sum()
    if pairs < 1:
        return Agreement(usual, 0.0, 0.0)
    alike = np.einsum("nk,nk->", counts, counts) - crowd.item_votes.sum()
    return Agreement(usual, (alike - 2 * np.einsum("n,nk->k", others, counts) @ usual) / pairs + usual @ usual, pairs)

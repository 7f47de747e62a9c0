"""Do the votes agree at all?"""

from typing import NamedTuple

import numpy as np

from ..crowd import Crowd
from ..em import class_prior


class Agreement(NamedTuple):
    usual: np.ndarray  # (K,): each answer's share of the votes
    covariance: float  # of two votes on one item: their chance of agreeing, less that of any two votes
    pairs: float  # of such votes, in both orders

    @property
    def sign(self) -> int:
        """1 if the votes clearly agree more than chance would, -1 if clearly less, and otherwise 0."""
        errors = self.covariance * np.sqrt(self.pairs / 2) / max(1 - self.usual @ self.usual, 1e-9)
        return int(np.sign(errors)) if abs(errors) > 2 else 0


def agreement_of(crowd: Crowd, counts: np.ndarray) -> Agreement:
    """`counts` is (N, K): each item's votes for each class."""
    usual, others = class_prior(counts, 0), (crowd.item_votes - 1).clip(0)
    pairs = (crowd.item_votes * others).sum()
    if pairs < 1:
        return Agreement(usual, 0.0, 0.0)
    alike = np.einsum("nk,nk->", counts, counts) - crowd.item_votes.sum()
    return Agreement(usual, (alike - 2 * np.einsum("n,nk->k", others, counts) @ usual) / pairs + usual @ usual, pairs)

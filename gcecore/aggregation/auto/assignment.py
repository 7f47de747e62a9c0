"""Who was shown what? An annotator who says "cat" all day may lean to it, or may have been given a batch of cats.

The other votes on their items tell the two apart: only in the second case do those say "cat" as well.
"""

import numpy as np

from gcecore_kernels.cpu.em.sparse import product

from ..crowd import Crowd
from ..em import class_prior, row_sums
from .agreement import Agreement
from .common import summed

NO_DIFFERENCE = 200  # a strength, in items, past which everyone was shown the same
DILUTION = 1.25  # the majority's own errors make mixes look more alike than they are
MOST_WITNESSES = 3


def tilts(
    crowd: Crowd, agreement: Agreement, said: np.ndarray, counts: np.ndarray, labels: np.ndarray
) -> np.ndarray | None:
    """(N, K) to multiply the prior by, from the `labels` of the other items that an item's annotators were shown."""
    strength = _strength(crowd, agreement, said, counts)
    if strength >= NO_DIFFERENCE:
        return None
    prior, voters = class_prior(labels), crowd.voters
    scales = 1 / (crowd.annotator_votes.clip(1) - 1 + strength)
    mixes = product(voters, (product(crowd.by_voter, labels) + strength * prior) * scales[:, None])
    mixes -= labels * product(voters, scales)[:, None]
    mixes /= crowd.item_votes.clip(1)[:, None]

    def moments(mixes: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
        return ((mixes - prior) * (labels - prior)).sum(), ((mixes - prior) ** 2).sum()

    # Annotators who saw the same items are one witness, and those who saw different ones are several.
    together, apart = summed(moments, mixes, labels)
    witnesses = np.clip(DILUTION * together / max(apart, 1e-9), 0, MOST_WITNESSES)
    mixes /= prior
    return np.power(mixes.clip(1e-6, out=mixes), witnesses, out=mixes)


def _strength(crowd: Crowd, agreement: Agreement, said: np.ndarray, counts: np.ndarray) -> float:
    """The strength of a Dirichlet prior on each annotator's mix of classes, by the method of moments.

    Two votes on one item covary because the item has a class. Of that, the share 1 / (1 + strength) remains
    between an annotator's vote and someone else's on *another* of that annotator's items.
    """
    usual, within, pairs = agreement
    if not pairs:
        return np.inf
    if within <= 0:  # the votes agree on nothing, so they cannot show that anyone leans
        return 1.0

    def moments(said: np.ndarray, seen: np.ndarray, votes: np.ndarray) -> tuple[float, float]:
        heard = seen - said
        met, weights = row_sums(heard), (votes > 1) / votes.clip(1)
        products = np.einsum("rk,rk->r", said - votes[:, None] * usual, heard - met[:, None] * usual)
        return (weights * (products - within * met)).sum(), (weights * (votes - 1) * met).sum()

    excess, pairs = summed(moments, said, product(crowd.by_voter, counts), crowd.annotator_votes)
    return max(within * pairs / excess - 1, 1.0) if excess > 0 else np.inf

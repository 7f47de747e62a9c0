"""EBCC (Li, Rubinstein & Cohn, ICML 2019): mean-field Dawid-Skene in which each class has hidden subtypes.

Annotators who err on the same subtype are correlated. An item's hidden state is its class and subtype,
and the parameters are Dirichlet counts: by annotator, answer and state.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.sparse import product
from gcecore_kernels.cpu.em.special import digamma

from ..crowd import Crowd, check_size
from ..em import Method, Parameters, column_sums
from .dawid_skene import check_matrices, history_counts, one_coin_matrices

RIGHT, WRONG, SUBTYPE = 4.0, 1.0, 0.1  # the paper's priors


@dataclass(frozen=True)
class Ebcc(Method):
    subtypes: int = 10  # with one, this is IBCC
    n_starts: int = 40
    seed: int = 0
    smoothing: float | None = None  # in place of the paper's prior: pseudo-votes toward one-coin matrices

    max_iter = 500
    tol = 1e-3

    def __post_init__(self) -> None:
        if min(self.subtypes, self.n_starts) < 1:
            raise ValueError("subtypes and n_starts must be at least 1")

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        check_matrices(crowd, self.subtypes)
        check_size(
            "EBCC's posteriors",
            crowd.n_items,
            crowd.n_classes,
            self.subtypes,
            advice="Use fewer subtypes, or the method 'auto'",
        )
        shares, rng = crowd.shares(), np.random.default_rng(self.seed)
        if self.smoothing is None:
            matrices = np.where(np.eye(crowd.n_classes, dtype=bool), RIGHT, WRONG)
        else:
            matrices = self.smoothing * one_coin_matrices(crowd, shares) + 0.5  # digamma takes about a half back
        matrices = matrices + history_counts(crowd)
        priors = matrices.repeat(self.subtypes, axis=-1), column_sums(shares) + 1e-10, SUBTYPE / self.subtypes
        kinds = _kinds_of_item(crowd)
        for _ in range(self.n_starts if self.subtypes > 1 else 1):
            split = rng.dirichlet(np.ones(self.subtypes), kinds.max() + 1)[kinds]
            yield (split[:, None] * shares[:, :, None]).reshape(len(shares), -1), priors

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        states, counts = column_sums(proba).reshape(-1, self.subtypes), crowd.by_answer(crowd.tally(proba))
        counts += priors[0]
        return Parameters(counts, (priors[1] + states.sum(1), priors[2] + states))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        counts, (classes, states), _ = parameters
        weights = digamma(counts.reshape(-1, proba.shape[1]).take(crowd.places, axis=0))
        weights -= digamma(np.einsum("rys->rs", counts)).take(crowd.annotators, axis=0)
        prior = _expected_log(classes, 0)[:, None] + _expected_log(states, 1)
        return crowd.weigh(proba, weights, prior.ravel(), group=self.subtypes)

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        """The evidence lower bound."""
        return evidence - sum(map(_divergence, (parameters.annotators, *parameters.shared), priors, (1, 0, 1)))

    def by_class(self, states: np.ndarray) -> np.ndarray:
        return np.einsum("nks->nk", states.reshape(len(states), states.shape[1] // self.subtypes, self.subtypes))

    def confusions(self, parameters: Parameters) -> np.ndarray:
        counts, (_, states), _ = parameters
        rows = (counts / counts.sum(1, keepdims=True)).reshape(*counts.shape[:2], *states.shape)
        return np.einsum("ryks,ks->rky", rows, states / states.sum(1, keepdims=True))


def _kinds_of_item(crowd: Crowd) -> np.ndarray:
    """Number the items by their cells' sizes alone, so that no id or class name can steer a random start."""
    _, sizes = np.unique(np.diff(crowd.by_cell.offsets), return_inverse=True)
    marks = np.random.default_rng(0).integers(1 << 20, size=sizes.max() + 1)  # whole, so sums are exact in any order
    return np.unique(product(crowd.votes, marks[sizes]), return_inverse=True)[1]


def _expected_log(counts: np.ndarray, axis: int) -> np.ndarray:
    return digamma(counts) - digamma(counts.sum(axis, keepdims=True))


def _divergence(counts: np.ndarray, prior: Any, axis: int) -> float:
    """KL(Dirichlet(counts) || Dirichlet(prior)), summed over the other axes."""
    from scipy.special import gammaln  # slow to import, and no other method needs it

    prior = np.broadcast_to(prior, counts.shape)
    log_beta = [gammaln(x).sum() - gammaln(x.sum(axis)).sum() for x in (prior, counts)]
    return log_beta[0] - log_beta[1] + ((counts - prior) * _expected_log(counts, axis)).sum()

"""BWA (Li, Rubinstein & Cohn, WWW 2019): each class against the rest, as a precision-weighted mean of 0/1 votes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.sparse import product

from ..crowd import Crowd, check_size
from ..em import Method, Parameters, column_sums, with_gold


@dataclass(frozen=True)
class Bwa(Method):
    """Its hidden states are each class's scores, which need not sum to 1."""

    smoothing: float = 15.0  # the paper's a: pseudo-votes with the crowd's own error

    max_iter = 500
    tol = 1e-3

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        check_size(
            "BWA's precisions", crowd.n_annotators, crowd.n_classes, advice="Use the method 'auto' or 'one-coin'"
        )
        shares, counts, classes = crowd.shares(), crowd.item_votes, crowd.n_classes
        error = 4 * (1 - 1 / classes) * column_sums(counts[:, None] * shares * (1 - shares)) / counts.sum()
        right, wrong = crowd.history[:, :, None]  # a wrong vote is wrong for two of the classes
        yield shares, (self.smoothing + right + wrong, self.smoothing * error + 2 * wrong / classes + 1e-9)

    def _counts(self, crowd: Crowd, scores: np.ndarray, priors: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each annotator's votes and squared errors, with the priors'."""
        errors = crowd.by_annotator(crowd.tally(scores**2)) + crowd.by_answer(
            crowd.cell_votes - 2 * crowd.agreement(scores)
        )
        return priors[0] + crowd.annotator_votes[:, None], priors[1] + errors.clip(0)

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        votes, errors = self._counts(crowd, proba, priors)
        return Parameters(votes / errors, column_sums(proba) / len(proba))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        precision, mean, _ = parameters
        scores = (mean + crowd.sums(precision.ravel()[crowd.places])) / (
            1 + product(crowd.votes, crowd.in_part(precision[crowd.annotators]))
        )
        with_gold(scores, crowd.known)
        change, proba[:] = np.abs(scores - proba).max(initial=0), scores
        return change, 0.0

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        votes, errors = self._counts(crowd, proba, priors)
        return -(((proba - parameters.shared) ** 2).sum() + (votes * np.log(errors)).sum()) / 2

    def by_class(self, states: np.ndarray) -> np.ndarray:
        return states / states.sum(1, keepdims=True)

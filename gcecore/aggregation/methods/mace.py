"""MACE (Hovy et al. 2013): an annotator knows the answer with chance θ, and otherwise guesses from their own ξ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..crowd import Crowd, check_size
from ..em import Method, Parameters


@dataclass(frozen=True)
class Mace(Method):
    """An annotator's row is θ followed by ξ."""

    smoothing: float = 1.0  # pseudo-votes: one known, one guessed, and one guess of each class

    def _pseudo_votes(self, crowd: Crowd) -> tuple[np.ndarray, np.ndarray]:
        right, wrong = crowd.history
        known = np.maximum(right - wrong / (crowd.n_classes - 1), 0)  # the rest of the right ones were luck
        return known + self.smoothing + 1e-10, right + wrong - known + self.smoothing + 1e-10

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        check_size("MACE's guesses", crowd.n_annotators, crowd.n_classes, advice="Use the method 'auto' or 'one-coin'")
        knows, guesses = (
            (0.5, 0.5 / crowd.n_classes) if last is None else _knows_and_guesses(last, crowd.annotators, crowd.answers)
        )
        known = crowd.agreement(proba) * knows / (knows + guesses)
        prior_known, prior_guessed = self._pseudo_votes(crowd)
        theta = (crowd.by_annotator(known) + prior_known) / (crowd.annotator_votes + prior_known + prior_guessed)
        guessed = crowd.by_answer(crowd.cell_votes - known) + self.smoothing + 1e-10
        return Parameters(np.column_stack([theta.clip(0, 1 - 1e-12), guessed / guessed.sum(1, keepdims=True)]))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        knows, guesses = _knows_and_guesses(parameters, crowd.annotators, crowd.answers)
        return crowd.weigh(proba, np.log1p(knows / guesses))

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        theta, xi, (known, guessed) = (
            parameters.annotators[:, 0],
            parameters.annotators[:, 1:],
            self._pseudo_votes(crowd),
        )
        log_prior = (known * np.log(theta) + guessed * np.log1p(-theta)).sum() + self.smoothing * np.log(xi).sum()
        return (
            evidence
            + (crowd.cell_votes * np.log(_knows_and_guesses(parameters, crowd.annotators, crowd.answers)[1])).sum()
            + log_prior
        )


def _knows_and_guesses(parameters: Parameters, annotators: np.ndarray, answers: np.ndarray) -> tuple[Any, Any]:
    """θ, and (1 - θ) ξ of the answer."""
    theta = parameters.annotators[annotators, 0]
    return theta, (1 - theta) * parameters.annotators[annotators, 1 + answers]

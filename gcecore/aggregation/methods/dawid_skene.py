"""Dawid & Skene 1979: a confusion matrix for each annotator. Arrays are by annotator, answer and true class."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..crowd import Crowd, check_size
from ..em import Method, Parameters, class_prior
from .one_coin import accuracies


def check_matrices(crowd: Any, *more: int) -> None:
    shape = crowd.n_annotators, crowd.n_classes, crowd.n_classes, *more
    check_size("the confusion matrices", *shape, advice="Use the method 'auto' or 'one-coin'")


def _even_matrices(right: np.ndarray, wrong: np.ndarray, classes: int) -> np.ndarray:
    """For each annotator, `right` on the diagonal, and `wrong` shared among the rest of each row."""
    return np.where(np.eye(classes, dtype=bool), right[:, None, None], wrong[:, None, None] / (classes - 1))


def one_coin_matrices(crowd: Crowd, shares: np.ndarray) -> np.ndarray:
    accuracy = accuracies(crowd, shares, smoothing=3)
    return _even_matrices(accuracy, 1 - accuracy, crowd.n_classes)


def history_counts(crowd: Crowd) -> Any:
    """Earlier votes, spread evenly over the true classes."""
    right, wrong = crowd.history / crowd.n_classes
    return _even_matrices(right, wrong, crowd.n_classes) if crowd.history.any() else 0.0


@dataclass(frozen=True)
class DawidSkene(Method):
    """`smoothing` pseudo-votes in each row pull it toward the annotator's one-coin matrix. 0 is the original."""

    smoothing: float = 3.0

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        shares = crowd.shares()
        yield shares, self.smoothing * one_coin_matrices(crowd, shares) + history_counts(crowd)

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        counts = crowd.tally(proba)
        counts = crowd.by_answer(np.maximum(counts, 1e-10, out=counts))
        counts += priors
        counts /= np.maximum(np.einsum("ryk->rk", counts), 1e-10)[:, None]
        return Parameters(counts, class_prior(proba, min(self.smoothing, 1)))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        weights = parameters.annotators.reshape(-1, crowd.n_classes).take(crowd.places, axis=0)
        return crowd.weigh(proba, _log(weights), np.log(parameters.shared))

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        log_prior = (priors * _log(parameters.annotators.copy())).sum()
        return evidence + log_prior + min(self.smoothing, 1) * np.log(parameters.shared).sum()

    def confusions(self, parameters: Parameters) -> np.ndarray:
        return parameters.annotators.swapaxes(1, 2)


def _log(x: np.ndarray) -> np.ndarray:
    """In place. Without smoothing, an answer that an annotator has never given has probability 0."""
    return np.log(np.maximum(x, 1e-300, out=x), out=x)

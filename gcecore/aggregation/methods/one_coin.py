"""One-coin Dawid-Skene: each annotator has one accuracy, and errs evenly over the other classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..crowd import Crowd
from ..em import Method, Parameters, class_prior, starting_accuracy


def accuracies(crowd: Crowd, proba: np.ndarray, smoothing: float) -> np.ndarray:
    right, wrong = pseudo_votes(crowd, smoothing)
    accuracy = (crowd.by_annotator(crowd.agreement(proba)) + right) / np.maximum(
        crowd.annotator_votes + right + wrong, 1e-10
    )
    return accuracy.clip(1e-10, 1 - 1e-10)


def pseudo_votes(crowd: Crowd, smoothing: float) -> np.ndarray:
    believed = starting_accuracy(crowd.n_classes)
    return crowd.history + smoothing * np.array([[believed], [1 - believed]])


@dataclass(frozen=True)
class OneCoin(Method):
    smoothing: float = 3.0  # pseudo-votes for each annotator

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        return Parameters(accuracies(crowd, proba, self.smoothing), class_prior(proba, min(self.smoothing, 1)))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        accuracy, prior, _ = parameters
        log_odds = np.log(accuracy * (crowd.n_classes - 1) / (1 - accuracy))
        return crowd.weigh(proba, log_odds[crowd.annotators], np.log(prior))

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        (accuracy, prior, _), (right, wrong) = parameters, pseudo_votes(crowd, self.smoothing)
        log_miss = np.log((1 - accuracy) / (crowd.n_classes - 1))  # every vote has this, beside its log odds
        log_prior = (right * np.log(accuracy)).sum() + min(self.smoothing, 1) * np.log(prior).sum()
        return evidence + ((crowd.annotator_votes + wrong) * log_miss).sum() + log_prior

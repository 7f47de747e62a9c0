"""What a method is, and the one loop that fits them all."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.special import TIE, winners

from .crowd import Crowd


class Parameters(NamedTuple):
    """What a method has learned, and all that it needs to label other items."""

    annotators: np.ndarray  # a row for each
    shared: Any = None
    items: Any = None  # does not carry over to other items


class Fit(NamedTuple):
    method: "Method"
    parameters: Parameters
    states: np.ndarray  # each item's posterior over the method's hidden states
    objective: float | None
    iterations: int
    converged: bool

    @property
    def proba(self) -> np.ndarray:
        return self.method.by_class(self.states)


class Method(ABC):
    """A model of how votes arise. Its fields are its options."""

    max_iter: ClassVar[int] = 100
    tol: ClassVar[float] = 1e-4

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        """The first posteriors of each run, and the priors of its M steps. The best objective wins."""
        yield crowd.shares(), None

    @abstractmethod
    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        """The M step."""

    @abstractmethod
    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        """The E step, in place. Returns `Crowd.weigh`'s change and evidence."""

    def objective(
        self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float
    ) -> float | None:
        """What no iteration lowers, if the method has such a thing."""
        return None

    def confusions(self, parameters: Parameters) -> np.ndarray | None:
        """(R, K, K): by annotator, true class and answer, if the method models that."""
        return None

    def by_class(self, states: np.ndarray) -> np.ndarray:
        """From hidden states to class probabilities."""
        return states

    def fit(self, crowd: Crowd, max_iter: int | None = None, tol: float | None = None) -> Fit:
        fits = (self.run(crowd, *start, max_iter, tol) for start in self.starts(crowd))
        return max(fits, key=lambda fit: fit.objective or 0)

    def run(
        self,
        crowd: Crowd,
        proba: np.ndarray,
        priors: Any,
        max_iter: int | None,
        tol: float | None,
        last: Parameters | None = None,
    ) -> Fit:
        """Iterate from these posteriors, in place."""
        tol, iterations, change = self.tol if tol is None else tol, 0, np.inf
        while iterations < (max_iter or self.max_iter) and not change < tol:
            last = parameters = self.maximise(crowd, proba, priors, last)
            change, evidence = self.expect(crowd, parameters, proba)
            iterations += 1
        objective = self.objective(crowd, parameters, priors, proba, evidence)
        return Fit(self, parameters, proba, objective, iterations, bool(change < tol))

    def carry(self, fit: Fit, crowd: Crowd, annotators: np.ndarray, votes: np.ndarray) -> Fit:
        """One E step on other items. `annotators` maps theirs to the fitted ones, with -1 for a new one.

        A new annotator is the average fitted one, weighted by their `votes`.
        """
        rows = fit.parameters.annotators[annotators]
        rows[annotators < 0] = np.tensordot(votes / votes.sum(), fit.parameters.annotators, 1)
        parameters, states = Parameters(rows, fit.parameters.shared), np.zeros((crowd.n_items, fit.states.shape[1]))
        self.expect(crowd, parameters, states)
        return fit._replace(parameters=parameters, states=states, objective=None)


def column_sums(proba: np.ndarray) -> np.ndarray:
    return np.einsum("nk->k", proba)  # several times as fast as `sum` when rows are short


def row_sums(values: np.ndarray) -> np.ndarray:
    return np.einsum("nk->n", values)


def with_gold(proba: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """In place. A row whose class is known becomes sure of it."""
    if known is not None:
        proba[known >= 0] = known[known >= 0, None] == np.arange(proba.shape[1])
    return proba


def hardened(proba: np.ndarray) -> np.ndarray:
    """1 for each row's likeliest class, in equal parts where several tie."""
    tops = (proba >= np.take_along_axis(proba, winners(proba)[:, None], 1) - TIE).astype(float)
    tops /= row_sums(tops)[:, None]
    return tops


def class_prior(proba: np.ndarray, pseudo_count: float = 1.0) -> np.ndarray:
    counts = np.maximum(column_sums(proba) + pseudo_count, 1e-10)
    return counts / counts.sum()


def starting_accuracy(classes: int) -> float:
    """What an annotator is believed to score before any vote: 70% with two classes."""
    return 0.4 + 0.6 / classes

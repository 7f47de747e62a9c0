"""Ratings: an annotator gives an item's value plus their own offset, with noise of their own precision.

Offsets and precisions come from differences within an item alone. So someone who was given only good items is not
taken to be generous.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.sparse import product
from gcecore_kernels.ops.crowd import Confusions

from .auto.common import evenly, matrices_of
from .crowd import Crowd
from .em import Fit, Method, Parameters

STRENGTHS = np.geomspace(2, 128, 13)  # the pseudo-votes that may hold an annotator's noise to the crowd's
LEAST_NOISE = 0.01  # as a variance, in squared steps of the scale


class Usual(NamedTuple):
    """What the crowd and its items are like. All but the mean are variances."""

    noise: float
    offsets: float
    mean: float
    spread: float  # of the items' values. It is infinite where the votes cannot tell it from the noise


def _shrunk(squares: np.ndarray, free: np.ndarray, pooled: float) -> np.ndarray:
    """Each annotator's variance, under the gamma prior on precisions that best explains their squared errors."""
    from scipy.special import gammaln

    some = np.flatnonzero(free > 0)
    some = some[evenly(len(some), 1_000)]
    seen, counts, prior, usual = squares[some], free[some], STRENGTHS[:, None], np.full((len(STRENGTHS), 1), pooled)
    for _ in range(5):  # toward the likeliest variance, for each strength
        usual *= ((prior + counts) * seen / (prior * usual + seen)).sum(1, keepdims=True) / counts.sum()
    fits = gammaln((prior + counts) / 2) - gammaln(prior / 2) + prior / 2 * np.log(prior * usual)
    best = (fits - (prior + counts) / 2 * np.log(prior * usual + seen)).sum(1).argmax()
    return (squares + prior[best] * usual[best]) / (free + prior[best])


@dataclass(frozen=True, eq=False)
class Ratings(Method):
    """An item's state is its value and that value's variance. An annotator's row is their offset and noise."""

    scale: np.ndarray  # each class's value

    max_iter = 200
    tol = 1e-3  # in steps of the scale

    @property
    def step(self) -> float:
        return float(np.ptp(self.scale)) / (len(self.scale) - 1)

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        if crowd.history.any():
            raise ValueError("history counts right and wrong votes, which ratings do not have")
        yield np.zeros((crowd.n_items, 2)), None

    def _weighed(self, crowd: Crowd, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's mean vote, less the offsets and weighted by precision, and that mean's variance."""
        offsets, noises = rows[crowd.annotators].T
        columns = np.column_stack([self.scale[crowd.answers] - offsets, np.ones(len(offsets))]) / noises[:, None]
        sums, precisions = product(crowd.votes, crowd.in_part(columns)).T
        variances = 1 / precisions.clip(1e-300)
        if crowd.known is None:
            return sums * variances, variances
        return np.where(crowd.known < 0, sums * variances, self.scale[crowd.known]), variances * (crowd.known < 0)

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        said, votes, least = self.scale[crowd.answers], crowd.annotator_votes, LEAST_NOISE * self.step**2
        if last is None:
            start = float(np.cov(said, aweights=crowd.cell_votes, ddof=0)) / 2 + least
            last = Parameters(np.tile([0, start], (len(votes), 1)), Usual(start, start / 4, 0, np.inf))
        (offsets, noises), usual = last.annotators.T, last.shared
        means, variances = self._weighed(crowd, last.annotators)
        seen, squares, doubts = crowd.tally(np.column_stack([means, means**2, variances])).T
        said = said - offsets[crowd.annotators]
        columns = crowd.cell_votes * said - seen, (crowd.cell_votes * said - 2 * seen) * said + squares, doubts
        errors, squares, doubts = crowd.by_annotator(np.column_stack(columns)).T
        free = (votes - doubts / noises).round(9).clip(0)  # a vote counts as far as it did not make its item's mean
        if free.sum() < 0.5:  # no item has a second opinion
            return last

        strengths = noises / usual.offsets
        offsets = offsets + (errors - strengths * offsets) / (votes + strengths)
        fitted = free / (free + strengths)  # the degree of freedom that an offset takes
        squares = np.maximum(squares, least * (free := free - fitted))
        noise = squares.sum() / free.sum()
        noises = _shrunk(squares, free, noise)
        spread = max(means.var() - variances.mean(), means.var() / 4, least)
        usual = Usual(noise, (offsets @ offsets + noise / 4) / (fitted.sum() + 1), means.mean(), spread)
        return Parameters(np.column_stack([offsets, noises]), usual)

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        (means, variances), usual = self._weighed(crowd, parameters.annotators), parameters.shared
        kept = 1 / (1 + variances / usual.spread)
        values = (kept * means + (1 - kept) * usual.mean).clip(self.scale.min(), self.scale.max())
        change = np.abs(values - proba[:, 0]).max(initial=0) / self.step
        proba[:, 0], proba[:, 1] = values, kept * variances
        return change, 0.0

    def carry(self, fit: Fit, crowd: Crowd, annotators: np.ndarray, votes: np.ndarray) -> Fit:
        """A new annotator's unknown offset is part of their noise."""
        (rows, usual, _), states = fit.parameters, np.zeros((crowd.n_items, 2))
        rows = np.where(annotators[:, None] < 0, [0, usual.noise + usual.offsets], rows[annotators])
        self.expect(crowd, parameters := Parameters(rows, usual), states)
        return fit._replace(parameters=parameters, states=states)

    def by_class(self, states: np.ndarray) -> np.ndarray:
        """The chance that each class is the nearest to the item's value."""
        from scipy.special import ndtr

        padded = np.pad(self.scale, 1, "reflect", reflect_type="odd")
        below = ndtr(((padded[1:] + padded[:-1]) / 2 - states[:, :1]) / np.sqrt(states[:, 1:] + 1e-300))
        return np.diff(below) / (below[:, -1:] - below[:, :1])

    def tables(self, parameters: Parameters) -> Confusions:
        """As the crowd loss takes them. An offset is a leaning that grows along the scale."""
        (rows, usual, _), scale = parameters, self.scale - self.scale.mean()
        shared = -((scale - scale[:, None]) ** 2) / (2 * usual.noise)
        return Confusions(shared, rows[:, :1] * scale / usual.noise, np.zeros((len(rows), len(scale))))

    def confusions(self, parameters: Parameters) -> np.ndarray:
        return matrices_of(*self.tables(parameters))

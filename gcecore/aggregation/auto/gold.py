"""What do trusted labels add? They show mistakes that annotators share, which no number of votes can.

A logistic regression on the gold items corrects the model's scores. Its prior is "no correction", so it
keeps all that the votes taught, and with enough gold it becomes a plain regression on the votes.
"""

from typing import NamedTuple

import numpy as np

from ...data.csr import slots_of
from ..crowd import Crowd
from ..em import column_sums
from .common import busiest, evenly, softmax

LEAST_ITEMS = 10
MOST_WEIGHTS = 128  # for classes, and again for annotators
MOST_ENTRIES = 1 << 21  # in the regression's design
# The prior's standard deviations, for the scale and for the other weights, if the model is right, a little off,
# or wrong. The evidence weighs the three.
DOUBTS = (0.3, 0.03), (1.0, 0.5), (1.0, 2.0)
UNFAIR = 3.5  # standard errors
ALIKE = 0.25  # in log doubt. Gold vouches for its annotators, so its items seem a little surer than others like them


class Correction(NamedTuple):
    scale: float  # of the model's scores
    classes: np.ndarray  # added to each class
    annotators: np.ndarray  # added to the class that each answers
    items: int  # how many gold items it rests on
    correlation: float  # between two votes on one of those being wrong


def correction(crowd: Crowd, scores: np.ndarray) -> Correction | None:
    """Given the `scores` that the model gives every item without its gold. None unless gold is a fair sample."""
    if crowd.known is None or (items := _fair_sample(crowd, np.flatnonzero(crowd.known >= 0), scores)) is None:
        return None
    truth = crowd.known[items]
    return Correction(*_learn(crowd, items, truth, scores), len(items), _error_correlation(crowd, items, truth))


def _fair_sample(crowd: Crowd, items: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    """The gold items that have votes, if they are enough and their votes look like the other items'.

    Gold that was picked for being rare, easy, or a wrong label put right, would teach the wrong lesson.
    """
    items = items[crowd.item_votes[items] > 0]
    if len(items) < LEAST_ITEMS:
        return None
    everyone, chosen = (softmax(scores[x]) for x in (evenly(len(scores), MOST_ENTRIES / crowd.n_classes), items))
    doubts = np.sort(_log_doubts(everyone))  # compared by rank, since a few high ones would swamp a mean
    everyone, chosen = (
        np.column_stack([x, doubts.searchsorted(_log_doubts(x)[:, None] + [-ALIKE, ALIKE]).mean(1)])
        for x in (everyone, chosen)
    )
    error = everyone.std(0) / np.sqrt(len(items))
    return items if (abs(chosen.mean(0) - everyone.mean(0)) <= UNFAIR * error + 1e-3).all() else None


def _log_doubts(proba: np.ndarray) -> np.ndarray:
    return np.log((1 - proba.max(1)).clip(1e-9))


def _error_correlation(crowd: Crowd, items: np.ndarray, truth: np.ndarray) -> float:
    offsets, slots = slots_of(crowd.votes.offsets, items)
    votes = np.diff(offsets)
    errors = (crowd.source.labels[slots] != truth.repeat(votes)).astype(float)
    errors -= errors.mean()
    sums, squares = np.add.reduceat(errors, offsets[:-1]), errors @ errors
    return float(np.clip((sums @ sums - squares) / max(squares / len(errors) * (votes @ (votes - 1)), 1e-9), 0, 1))


def _learn(
    crowd: Crowd, items: np.ndarray, truth: np.ndarray, scores: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    size, votes = crowd.n_classes, crowd.source
    most_weights = 1 + min(size, MOST_WEIGHTS) + min(crowd.n_annotators, MOST_WEIGHTS)
    sample = evenly(len(items), MOST_ENTRIES / (size * most_weights))
    items, truth = items[sample], truth[sample]
    offsets, slots = slots_of(crowd.votes.offsets, items)
    classes = busiest(np.bincount(truth, minlength=size) + 1, MOST_WEIGHTS)
    annotators = busiest(np.bincount(votes.annotators[slots]), MOST_WEIGHTS)

    design = np.zeros((len(items), size, 1 + len(classes) + len(annotators)))
    design[:, :, 0] = scores[items] - scores[items].max(1, keepdims=True)
    design[:, classes, 1 + np.arange(len(classes))] = 1
    cast, column = np.nonzero(votes.annotators[slots, None] == annotators)
    rows = np.repeat(np.arange(len(items)), np.diff(offsets))[cast]
    np.add.at(design, (rows, votes.labels[slots[cast]], 1 + len(classes) + column), 1)

    evidence, fits = zip(*(_regress(design, truth, doubts) for doubts in DOUBTS), strict=True)
    weights = softmax(np.array([evidence]))[0] @ np.array(fits)
    by_class, by_annotator = np.zeros(size), np.zeros(crowd.n_annotators)
    by_class[classes], by_annotator[annotators] = np.split(weights[1:], [len(classes)])
    return weights[0], by_class, by_annotator


def _regress(design: np.ndarray, truth: np.ndarray, doubts: tuple[float, float]) -> tuple[float, np.ndarray]:
    """The log evidence, by Laplace's approximation, and the likeliest weights, by Newton's method."""
    size, rows = design.shape[2], np.arange(len(truth))
    centre, precision = np.eye(size)[0], np.repeat(doubts, [1, size - 1]) ** -2
    flat, observed = design.reshape(-1, size), column_sums(design[rows, truth])

    def log_posterior(weights: np.ndarray) -> float:
        return np.log(softmax(design @ weights)[rows, truth] + 1e-300).sum() - precision @ (weights - centre) ** 2 / 2

    weights = np.zeros(size)
    for _ in range(50):
        proba = softmax(design @ weights)
        means = np.einsum("nk,nkp->np", proba, design)
        bend = (flat.T * proba.ravel()) @ flat - means.T @ means + np.diag(precision)
        step = np.linalg.solve(bend, observed - column_sums(means) - precision * (weights - centre))
        now = log_posterior(weights)
        while abs(step).max() > 1e-6 and log_posterior(weights + step) < now:
            step /= 2
        if abs(step).max() <= 1e-6:
            break
        weights += step
    return now + (np.log(precision).sum() - np.linalg.slogdet(bend)[1]) / 2, weights

"""What the default aggregator hands to a learner, be it `CrowdLoss` or the trainer."""

import math
from typing import Any, NamedTuple

import numpy as np

from gcecore_kernels.ops.crowd import Confusions

from ..data.annotations import Annotations
from ..data.scales import scale_of
from .api import aggregate
from .auto.agreement import agreement_of
from .em import class_prior, hardened
from .result import Aggregation

OVERTURNED = 0.1  # gold that adds this much to the aggregate's accuracy has overturned it
SORTED = 0.4  # of the labels' variance. If who was asked explains this much, the batches were sorted by class
START_ODDS = 3.0  # that an annotator who attends is right, where all start alike
MOST_SHARED_CLASSES = 256  # past this the crowd loss goes without its K x K matrix


class Norms(NamedTuple):
    """The crowd's confusions, which stay as the aggregator found them. An annotator's row holds their deviations."""

    shared: Any  # (K, K) or None
    diagonal: Any  # (K,)

    def confusions(self, rows: Any) -> Confusions:
        classes = len(self.diagonal)
        return Confusions(self.shared, rows[:, :classes], rows[:, classes:] + self.diagonal[None])


def agreement_in(result: Aggregation) -> int:
    """`Agreement.sign`. Votes that agree no more than by chance show nothing, and EM then misleads."""
    if result.ratings is not None:  # its offsets are shrunk by how little the votes show
        return 1
    return 0 if result.model is None else agreement_of(result.crowd, result.crowd.counts()).sign


def is_mirrored(votes: Annotations, result: Aggregation, agreement: int) -> bool:
    """With two classes, wrong annotators agree. Where many are wrong together, the likelihood cannot tell which side.

    That shows as votes that agree less than by chance, or as gold that overturns the aggregate.
    """
    if votes.n_classes != 2 or result.model is None:
        return False
    if agreement < 0:
        return True
    if result.model.correction is None:
        return False
    before = np.take_along_axis(result.proba, aggregate(votes).proba.argmax(1)[:, None], 1)
    return result.confidence.mean() - before.mean() > OVERTURNED


def is_sorted(result: Aggregation, agreement: int) -> bool:
    """Someone who was given only cats looks, to a likelihood of single votes, like someone who always says "cat"."""
    if agreement <= 0 or result.model is None or result.model.tilts is None:
        return False
    proba, expected = result.proba[result.crowd.labelled], result.model.tilts * result.model.prior
    missed = (proba - expected / expected.sum(1, keepdims=True)) ** 2
    return bool(missed.mean(0).sum() < (1 - SORTED) * proba.var(0).sum())


def targets_if_mirrored(result: Aggregation) -> np.ndarray:
    """(N, K): what to train on in place of the votes. Only gold can make the aggregate's doubts worth keeping."""
    return result.proba if result.model and result.model.correction else hardened(result.proba)


def weights_in(result: Aggregation) -> np.ndarray:
    """(R,): what a vote of each annotator counts for."""
    if result.ratings is not None and result.ratings.noise.all():  # their precision, with a mean of 1 over the votes
        return result.ratings.noise**-2 / np.average(result.ratings.noise**-2, weights=result.crowd.annotator_votes)
    return np.ones(len(result.annotator_ids)) if result.model is None else result.model.weights


def levels_of(fitted: Aggregation) -> np.ndarray:
    """Each class of a rating, in standard deviations of the items' values from their mean. Other classes have none."""
    if fitted.ratings is None:
        return np.zeros(0)
    scale, values = scale_of(fitted.classes), fitted.ratings.values
    return (scale - np.nanmean(values)) / max(np.nanstd(values), np.diff(scale).min() / 2)


def _alike(shares: np.ndarray) -> Norms:
    """Mistakes are even, but make at most half of an answer's votes. More could explain away a rare class."""
    classes = len(shares)
    if classes > MOST_SHARED_CLASSES:
        return Norms(None, np.full(classes, math.log(START_ODDS * (classes - 1))))
    mistakes = np.minimum(1 / (START_ODDS + 1) / (classes - 1), shares / 2)
    return Norms(np.log(mistakes + (1 - mistakes.sum()) * np.eye(classes)), np.zeros(classes))


def tables_of(result: Aggregation, is_blind: bool) -> tuple[Norms, np.ndarray]:
    """The norms, and (R, 2K) rows. If the aggregator `is_blind`, all annotators start alike."""
    size, classes = len(result.annotator_ids), len(result.classes)
    if is_blind or (confusions := result.confusion_logits) is None:
        return _alike(class_prior(result.crowd.counts())), np.zeros((size, 2 * classes))
    shared, bias, diagonal = confusions
    if shared is not None and classes <= MOST_SHARED_CLASSES:
        return Norms(shared, np.zeros(classes)), np.hstack([bias, diagonal])
    if shared is not None:  # spread each class's mistakes evenly
        diagonal = diagonal + shared.diagonal() + math.log(classes - 1)
    usual = np.average(diagonal, 0, result.crowd.annotator_votes)
    return Norms(None, usual), np.hstack([bias, diagonal - usual])

"""What the aggregator gives the trainer: tables to start from, and class probabilities to pull toward."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gcecore_kernels.ops.crowd import Confusions

from ..aggregation.api import aggregate
from ..aggregation.auto.agreement import agreement_of
from ..aggregation.em import hardened
from ..aggregation.result import Aggregation
from ..data.annotations import Annotations
from ..data.ids import encode
from .devices import Devices

PULL = 0.05  # toward the vote shares. The bare likelihood would drive probabilities to a corner
OVERTURNED = 0.1  # gold that adds this much to the aggregate's accuracy has overturned it
START_ODDS = 3.0  # that an annotator who attends is right, where all start alike
MOST_SHARED_CLASSES = 256  # past this the crowd loss goes without its K x K matrix


class Norms(NamedTuple):
    """The crowd's confusions, which stay as the aggregator found them. An annotator's row holds their deviations."""

    shared: Any  # (K, K) or None
    diagonal: Any  # (K,)

    def confusions(self, rows: Any) -> Confusions:
        classes = len(self.diagonal)
        return Confusions(self.shared, rows[:, :classes], rows[:, classes:] + self.diagonal[None])


class Start(NamedTuple):
    votes: Annotations  # with each annotator coded as in every other share of the items
    norms: Norms | None  # None for TGCE
    rows: np.ndarray  # (R, 2K)
    weights: np.ndarray  # (R,): what a vote of each annotator counts for
    shares: np.ndarray  # (R,): 1 / their number of votes
    is_trusted: bool  # whether the votes train the network. Otherwise only the targets do
    targets: np.ndarray  # (N, K)
    pulls: np.ndarray  # (N,): the weight of the cross-entropy on the targets
    merits: np.ndarray  # (N, K): what predicting each class scores on a held-out item


def start_from(votes: Annotations, gold: Any, is_tgce: bool, devices: Devices) -> Start:
    shares = aggregate(votes, "majority", gold)
    result = shares if is_tgce else aggregate(votes, gold=gold)
    agreement = 0 if result.model is None else agreement_of(result.crowd, result.crowd.counts()).sign
    is_mirrored = bool(np.mean(devices.shares(_is_mirrored(votes, result, agreement))) >= 0.5)
    if is_mirrored:
        targets = merits = result.proba if result.model and result.model.correction else hardened(result.proba)
    else:  # vote shares alone would favour a model that copies spammers, and the aggregate one that copies its errors
        targets, merits = shares.proba, (shares.proba + result.proba) / 2
    pulls = np.full(votes.n_items, 1 if is_mirrored else 0 if is_tgce else PULL, np.float32)
    if (known := votes.gold_codes(gold)) is not None:
        pulls[known >= 0] = 1  # more would have the network learn these few by heart

    norms, rows = (None, np.zeros((votes.n_annotators, 0))) if is_tgce else _tables(result, agreement, devices)
    weights = np.ones(votes.n_annotators) if result.model is None else result.model.weights
    votes, counts, columns = _pooled(votes, np.column_stack([weights, rows]).astype(np.float32), devices)
    norms = norms and Norms._make(None if x is None else np.mean(devices.shares(x), 0, np.float32) for x in norms)
    targets, merits = targets.astype(np.float32), merits.astype(np.float32)
    return Start(
        votes, norms, columns[:, 1:], columns[:, 0].copy(), 1 / counts.clip(1), not is_mirrored, targets, pulls, merits
    )


def _is_mirrored(votes: Annotations, result: Aggregation, agreement: int) -> bool:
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


def _tables(result: Aggregation, agreement: int, devices: Devices) -> tuple[Norms, np.ndarray]:
    size, classes = len(result.annotator_ids), len(result.classes)
    is_blind = any(devices.shares(agreement <= 0))  # votes that agree by chance show nothing, and EM misleads
    if is_blind or (confusions := result.confusion_logits) is None:
        return Norms(None, np.full(classes, math.log(START_ODDS * (classes - 1)))), np.zeros((size, 2 * classes))
    shared, bias, diagonal = confusions
    if shared is not None and classes <= MOST_SHARED_CLASSES:
        return Norms(shared, np.zeros(classes)), np.hstack([bias, diagonal])
    if shared is not None:  # spread each class's mistakes evenly
        diagonal = diagonal + shared.diagonal() + math.log(classes - 1)
    usual = np.average(diagonal, 0, result.crowd.annotator_votes)
    return Norms(None, usual), np.hstack([bias, diagonal - usual])


def _pooled(votes: Annotations, columns: np.ndarray, devices: Devices) -> tuple[Annotations, np.ndarray, np.ndarray]:
    """Over every share of the items: the annotators' codes, their numbers of votes, and their mean columns."""
    counts = np.bincount(votes.annotators, minlength=votes.n_annotators).astype(np.float32)
    if not devices.sharded:
        return votes, counts, columns
    codes, ids = encode(np.concatenate([votes.annotator_ids, *devices.shares(votes.annotator_ids)]))
    sums = np.zeros((len(ids), 1 + columns.shape[1]), np.float32)
    sums[codes[: len(counts)]] = np.column_stack([counts, columns * counts[:, None]])
    sums, votes = devices.total(sums), replace(votes, annotators=codes[votes.annotators], annotator_ids=ids)
    return votes, sums[:, 0], sums[:, 1:] / sums[:, :1].clip(1)

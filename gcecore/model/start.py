"""What the aggregator gives the trainer: tables to start from, and class probabilities to pull toward."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..aggregation import handover
from ..aggregation.api import aggregate
from ..aggregation.handover import Norms
from ..data.annotations import Annotations
from ..data.ids import encode
from .devices import Devices

PULL = 0.05  # toward the vote shares. The bare likelihood would drive probabilities to a corner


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
    levels: np.ndarray | None  # of ratings, as in `handover.levels_of`


def start_from(votes: Annotations, gold: Any, is_tgce: bool, devices: Devices) -> Start:
    shares = aggregate(votes, "majority", gold)
    result = shares if is_tgce else aggregate(votes, gold=gold)
    agreement = handover.agreement_in(result)
    is_mirrored = bool(np.mean(devices.shares(handover.is_mirrored(votes, result, agreement))) >= 0.5)
    if is_mirrored:
        targets = merits = handover.targets_if_mirrored(result)
    else:  # vote shares alone would favour a model that copies spammers, and the aggregate one that copies its errors
        targets, merits = shares.proba, (shares.proba + result.proba) / 2
    levels = None
    if votes.kind == "ratings":
        levels = np.mean(devices.shares(handover.levels_of(aggregate(votes, gold=gold) if is_tgce else result)), 0)
        levels, targets = levels.astype(np.float32), result.proba
        merits = -((levels - (targets @ levels)[:, None]) ** 2)
    pulls = np.full(votes.n_items, 1 if is_mirrored else 0 if is_tgce else PULL, np.float32)
    if (known := votes.gold_codes(gold)) is not None:
        pulls[known >= 0] = 1  # more would have the network learn these few by heart

    is_blind, weights = any(devices.shares(agreement <= 0)), handover.weights_in(result)
    norms, rows = (None, np.zeros((votes.n_annotators, 0))) if is_tgce else handover.tables_of(result, is_blind)
    votes, counts, columns = _pooled(votes, np.column_stack([weights, rows]).astype(np.float32), devices)
    norms = norms and Norms._make(None if x is None else np.mean(devices.shares(x), 0, np.float32) for x in norms)
    targets, merits = targets.astype(np.float32), merits.astype(np.float32)
    by_annotator = columns[:, 1:], columns[:, 0].copy(), 1 / counts.clip(1)
    return Start(votes, norms, *by_annotator, not is_mirrored, targets, pulls, merits, levels)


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

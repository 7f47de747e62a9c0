"""A whole set's votes, in the form that the kernels pick a batch from."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple

import numpy as np

from gcecore_kernels.op import T

from ..aggregation import handover
from ..aggregation.em import with_gold
from ..aggregation.result import Aggregation
from ..data.annotations import Annotations
from ..data.csr import offsets_of
from ..data.ids import locate, objects, some
from .tables import CROWD, PERFECT


class Held(NamedTuple, Generic[T]):
    labels: T
    offsets: T
    annotators: T  # rows of the tables
    weights: T  # an item's add up to 1 on average, so the kernels need only count the batch's items
    places: T  # this and the next are as in `Picks`
    smoothing: T
    q: T


def class_weights_of(given: Any, classes: np.ndarray) -> np.ndarray | None:
    """From a weight for each class, in their order or by name. A class that is not named has weight 1."""
    if given is None:
        return None
    if hasattr(given, "items"):
        weights, places = np.ones(len(classes)), locate(classes, names := objects(given.keys()))
        if (places < 0).any():
            raise ValueError(f"class_weights names {some(names[places < 0])}, but the classes are {some(classes, 20)}")
        weights[places] = [weight for _, weight in given.items()]
    else:
        weights = np.array(given.tolist() if hasattr(given, "tolist") else given, float)
    if weights.shape != classes.shape or not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError(f"class_weights must be a finite number, 0 or more, for each of the {len(classes)} classes")
    return weights


class Options(NamedTuple):
    is_mirrored: bool  # as in `handover`
    class_weights: np.ndarray | None
    smoothing: float
    q: float


class Columns(NamedTuple):
    """Votes, in order of item."""

    items: np.ndarray
    labels: np.ndarray
    annotators: np.ndarray
    weights: np.ndarray


def hold(
    votes: Annotations, gold: Mapping[Any, Any] | None, trained: Aggregation, result: Aggregation, options: Options
) -> Held[np.ndarray]:
    """`votes` are coded like those of `trained`, and `result` has their labels."""
    size = len(trained.annotator_ids)
    annotators = votes.annotators.clip(None, size + CROWD)
    weights = np.append(handover.weights_in(trained), 1)[annotators] / (1 if votes.ties is None else votes.ties)
    cast = Columns(votes.items, votes.labels, annotators, weights * (votes.n_items / max(weights.sum(), 1e-9)))
    items, labels, annotators, weights = _replaced(cast, _perfect_votes(votes, gold, result, options, size + PERFECT))
    if (worth := options.class_weights) is not None:
        weights = weights * np.where(annotators == size + PERFECT, worth[labels], (result.proba @ worth)[items])
    if not weights.sum() > 0:
        raise ValueError("there is no vote to learn from" + " in the classes that have a weight" * (len(weights) > 0))
    counts, weights = np.bincount(items, minlength=votes.n_items), weights * (votes.n_items / weights.sum())
    codes = labels.astype(np.int32), offsets_of(counts), annotators.astype(np.int32)
    settings = (np.array(x, np.float32) for x in (options.smoothing, options.q))
    return Held(*codes, weights.astype(np.float32), np.arange(counts.max(), dtype=np.int32), *settings)


def _perfect_votes(
    votes: Annotations, gold: Mapping[Any, Any] | None, result: Aggregation, options: Options, perfect: int
) -> Columns:
    """Gold, and the aggregate where the votes are not to be followed. An item's weigh 1, as the average item's do."""
    known = votes.gold_codes(gold)
    known = np.full(votes.n_items, -1) if known is None else known
    items = np.flatnonzero(known >= 0)
    labels, weights = known[items], np.ones(len(items))
    if options.is_mirrored:
        targets = with_gold(handover.targets_if_mirrored(result) * (np.diff(votes.offsets) > 0)[:, None], known)
        items, labels = np.nonzero(targets)
        weights = targets[items, labels]
    return Columns(items, labels, np.full(len(items), perfect), weights)


def _replaced(old: Columns, new: Columns) -> Columns:
    """An item that has new votes loses its old ones."""
    if not len(new.items):
        return old
    is_kept = ~np.isin(old.items, new.items)
    places = np.searchsorted(old.items[is_kept], new.items)
    return Columns._make(np.insert(column[is_kept], places, added) for column, added in zip(old, new, strict=True))

"""A whole set's votes, in the form that the kernels pick a batch from."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple

import numpy as np

from gcecore_kernels.op import T

from ..aggregation import handover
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


def hold(
    votes: Annotations,
    gold: Mapping[Any, Any] | None,
    trained: Aggregation,
    result: Aggregation,
    is_mirrored: bool,
    class_weights: np.ndarray | None,
    settings: tuple[float, float],
) -> Held[np.ndarray]:
    """`votes` are coded like those of `trained`, and `result` has their labels. The settings are smoothing and q."""
    size, known, items = len(trained.annotator_ids), votes.gold_codes(gold), votes.items
    known = np.full(votes.n_items, -1) if known is None else known
    annotators = votes.annotators.clip(None, size + CROWD)
    weights = np.append(handover.weights_in(trained), 1)[annotators] / (1 if votes.ties is None else votes.ties)
    weights *= votes.n_items / max(weights.sum(), 1e-9)

    # Where the votes are not to be followed, the perfect annotator's take their place, and weigh as an average item's.
    is_replaced = (known >= 0) | (is_mirrored & (np.diff(votes.offsets) > 0))
    replaced = np.flatnonzero(is_replaced)
    targets = handover.targets_if_mirrored(result)[replaced] if is_mirrored else result.proba[replaced]
    is_gold = known[replaced] >= 0
    targets[is_gold] = known[replaced][is_gold, None] == np.arange(votes.n_classes)
    (places, answers), is_kept = np.nonzero(targets), ~is_replaced[items]
    extra = replaced[places], answers, np.full(len(places), size + PERFECT), targets[places, answers]
    columns = items, votes.labels, annotators, weights
    if len(replaced):
        at = np.searchsorted(items[is_kept], extra[0])
        columns = tuple(np.insert(old[is_kept], at, new) for old, new in zip(columns, extra, strict=True))  # type: ignore[assignment]
    items, labels, annotators, weights = columns

    if class_weights is not None:
        worth = (result.proba @ class_weights)[items]
        weights = weights * np.where(annotators == size + PERFECT, class_weights[labels], worth)
    if not weights.sum() > 0:
        raise ValueError("there is no vote to learn from" + " in the classes that have a weight" * (len(weights) > 0))
    counts, weights = np.bincount(items, minlength=votes.n_items), weights * (votes.n_items / weights.sum())
    codes = labels.astype(np.int32), offsets_of(counts), annotators.astype(np.int32)
    reals = (np.array(x, np.float32) for x in settings)
    return Held(*codes, weights.astype(np.float32), np.arange(counts.max(), dtype=np.int32), *reals)

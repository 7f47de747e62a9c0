"""A whole set's votes, in the form that the kernels pick a batch from."""

from typing import Any, Generic, NamedTuple

import numpy as np

from gcecore_kernels.op import T

from ..aggregation import handover
from ..aggregation.em import with_gold
from ..aggregation.result import Aggregation
from ..data.csr import offsets_of
from ..data.ids import locate, objects, some
from .questions import Question
from .tables import CROWD, PERFECT


class Held(NamedTuple, Generic[T]):
    labels: T
    offsets: T
    annotators: T  # rows of the tables
    weights: T  # an item's add up to 1 on average, so the kernels need only count the batch's items
    places: T  # this and the next are as in `Picks`
    smoothing: T
    q: T
    levels: T  # as in `handover.levels_of`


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


class Columns(NamedTuple):
    """Votes, in order of item."""

    items: np.ndarray
    labels: np.ndarray
    annotators: np.ndarray
    weights: np.ndarray


def hold(
    questions: list[Question], answers: list[Aggregation], class_weights: np.ndarray | None, smoothing: float, q: float
) -> Held[np.ndarray]:
    """Question j about item n has the row n J + j, and its tables follow those of the question before.

    Args:
        answers: to each question, with its votes and gold.
        class_weights: (questions, K).
    """
    count, size, parts = len(questions), len(questions[0].fitted.annotator_ids) + 2, []
    for j, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        cast = _weighted_votes(question, answer, None if class_weights is None else class_weights[j])
        parts.append(cast._replace(items=cast.items * np.int64(count) + j, annotators=cast.annotators + j * size))
    cast = parts[0] if count == 1 else Columns._make(map(np.concatenate, zip(*parts, strict=True)))
    order = slice(None) if count == 1 else cast.items.argsort(stable=True)
    items, labels, annotators, weights = (column[order] for column in cast)
    counts = np.bincount(items, minlength=len(answers[0].item_ids) * count)
    codes = labels.astype(np.int32), offsets_of(counts), annotators.astype(np.int32)
    settings = (np.array(x, np.float32) for x in (smoothing, q, handover.levels_of(questions[0].fitted)))
    return Held(*codes, weights.astype(np.float32), np.arange(counts.max(), dtype=np.int32), *settings)


def _weighted_votes(question: Question, answer: Aggregation, worth: np.ndarray | None) -> Columns:
    votes, ids = answer.crowd.source, question.fitted.annotator_ids
    annotators = np.arange(len(ids)) if votes.annotator_ids is ids else locate(ids, votes.annotator_ids)
    annotators = np.where(annotators < 0, len(ids) + CROWD, annotators)[votes.annotators]
    weights = np.append(handover.weights_in(question.fitted), 1)[annotators] / (1 if votes.ties is None else votes.ties)
    cast = Columns(votes.items, votes.labels, annotators, weights * (votes.n_items / max(weights.sum(), 1e-9)))
    cast = _replaced(cast, _perfect_votes(answer, question.is_mirrored, len(ids) + PERFECT))
    weights, is_perfect = cast.weights, cast.annotators == len(ids) + PERFECT
    if worth is not None:
        weights = weights * np.where(is_perfect, worth[cast.labels], (answer.proba @ worth)[cast.items])
    if not weights.sum() > 0:
        raise ValueError("there is no vote to learn from" + " in the classes that have a weight" * (len(weights) > 0))
    return cast._replace(weights=weights * (votes.n_items / weights.sum()))


def _perfect_votes(answer: Aggregation, is_mirrored: bool, perfect: int) -> Columns:
    """Gold, and the aggregate where the votes are not to be followed. An item's weigh 1, as the average item's do."""
    crowd, known = answer.crowd, np.full(len(answer.item_ids), -1)
    known[crowd.labelled] = -1 if crowd.known is None else crowd.known
    items = np.flatnonzero(known >= 0)
    labels, weights = known[items], np.ones(len(items))
    if is_mirrored:
        targets = with_gold(handover.targets_if_mirrored(answer) * crowd.labelled[:, None], known)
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

"""`aggregate`: the way in to every method."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ..data.annotations import Annotations, check_annotations
from ..data.answers import spelling
from ..data.arrays import ArrayAnnotations
from ..data.ids import locate, objects, some
from ..data.scales import scale_of
from ..data.tags import gold_by_tag
from .auto.fitting import Auto
from .by_array import ArrayAggregation
from .by_tag import TagAggregation
from .crowd import Crowd, check_size
from .methods.bwa import Bwa
from .methods.confidence import Confidence
from .methods.dawid_skene import DawidSkene, check_matrices
from .methods.ebcc import Ebcc
from .methods.glad import Glad
from .methods.mace import Mace
from .methods.majority import Majority
from .methods.one_coin import OneCoin
from .ratings import Ratings
from .result import Aggregation

METHODS: dict[str, Any] = {
    "auto": Auto,
    "majority": Majority,
    "confidence": Confidence,
    "dawid-skene": DawidSkene,
    "one-coin": OneCoin,
    "glad": Glad,
    "mace": Mace,
    "bwa": Bwa,
    "ebcc": Ebcc,
}


def aggregate(
    votes: Annotations | ArrayAnnotations,
    method: str = "auto",
    gold: Mapping[Any, Any] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    *,
    history: Mapping[Any, tuple[float, float]] | None = None,
    **options: Any,
) -> Any:
    """Turn votes into labels: an `Aggregation`, a `TagAggregation` for tags, or an `ArrayAggregation` for arrays.

    With ratings, "auto" fits each annotator's offset and precision, and the result has `ratings`.

    Args:
        method: "auto", "majority", "confidence", "dawid-skene", "one-coin", "glad", "mace", "bwa" or "ebcc".
        gold: the true class of some items, by item id. They keep it in every iteration.
        max_iter: at most this many iterations. The default is the method's own.
        tol: stop once no probability changes by this much. 0 runs every iteration.
        history: by annotator id, how many of their earlier votes were (right, wrong). It counts in every
            iteration. Annotators who are not in this batch are passed over.
        options: the method's own, such as `smoothing=0` for the original Dawid-Skene.

    >>> votes = Annotations.from_triples("xxxyyy", "abcabc", ["cat", "cat", "dog", "dog", "dog", "dog"])
    >>> aggregate(votes).labels.tolist()
    ['cat', 'dog']
    """

    def fit(question: Annotations, known: Mapping[Any, Any]) -> Aggregation:
        return aggregate(question, method, known, max_iter, tol, history=history, **options)

    if isinstance(votes, ArrayAnnotations):
        return ArrayAggregation.of(votes, gold, fit)
    _check(votes, method, max_iter, tol, options)
    if votes.tags is not None:
        pairs = zip(votes.tags.tolist(), gold_by_tag(gold, votes.tags), strict=True)
        results = {tag: fit(votes.for_tag(tag), known) for tag, known in pairs}
        return TagAggregation(votes.item_ids, votes.tags, results)
    if method == "confidence":
        votes = _yes_last(votes, options)
    crowd = Crowd.of(votes, votes.gold_codes(gold), _history_of(votes, history))
    is_scale = votes.kind == "ratings" and method == "auto"
    chosen = Ratings(scale_of(votes.classes)) if is_scale else METHODS[method](**options)
    if votes.n_classes < 2 or not votes.n_votes:  # there is nothing to disagree about, and so no use for history
        chosen, crowd = Majority(), Crowd.of(votes, votes.gold_codes(gold))
    return Aggregation.of(method, votes, crowd, chosen.fit(crowd, max_iter, tol) if crowd.n_items else None)


def _check(votes: Annotations, method: str, max_iter: int | None, tol: float | None, options: dict[str, Any]) -> None:
    check_annotations(votes)
    if method not in METHODS:
        raise ValueError(f"method must be one of {some(METHODS, 9)}, not {method!r}")
    allowed = [] if (votes.kind, method) == ("ratings", "auto") else [field.name for field in fields(METHODS[method])]
    if unknown := options.keys() - set(allowed):
        raise TypeError(f"the method {method!r} has no option {some(unknown)}. It has: {some(allowed, 9) or 'none'}")
    if max_iter is not None and max_iter < 1:
        raise ValueError(f"max_iter must be at least 1, not {max_iter}")
    for name, value in (("tol", tol), ("smoothing", options.get("smoothing"))):
        if value is not None and not 0 <= value < np.inf:
            raise ValueError(f"{name} must be 0 or more, not {value}")
    if votes.tags is not None:
        if not len(votes.tags):
            raise ValueError("nobody chose any tag. Name the tags with --classes (classes=...)")
        check_size("the votes on each tag", 2 * votes.n_votes, len(votes.tags), advice="Use for_tag on one at a time")
        return
    if method in ("dawid-skene", "ebcc"):
        check_matrices(votes)
    check_size(
        "the posteriors",
        votes.n_items,
        votes.n_classes,
        advice="Are the labels really classes? If so, aggregate in parts",
    )


def _yes_last(votes: Annotations, options: dict[str, Any]) -> Annotations:
    """The paper's ties and corrections favour Yes, which is the last class."""
    if (options.get("familiarity") or options.get("correction")) and votes.familiarity is None:
        raise ValueError("these votes have no familiarity to weigh or correct by")
    is_reversed = [spelling(name) for name in votes.classes.tolist()] == ["yes", "no"]
    return (
        votes.with_classes(votes.classes[::-1])
        if is_reversed and not isinstance(options.get("correction"), Mapping)
        else votes
    )


def _history_of(votes: Annotations, history: Mapping[Any, tuple[float, float]] | None) -> np.ndarray | None:
    if history is None or not len(history):
        return None
    names, pairs = zip(*history.items(), strict=True)
    if any(np.shape(pair) != (2,) or not 0 <= min(pair) <= sum(pair) < np.inf for pair in pairs):
        raise ValueError("history must give each annotator a pair of counts, (right, wrong)")
    places, table = locate(votes.annotator_ids, objects(names)), np.zeros((2, votes.n_annotators))
    if (places < 0).all():
        raise ValueError(
            f"none of the annotators in history, {some(names)}, is among the votes' {some(votes.annotator_ids)}"
        )
    table[:, places[places >= 0]] = np.array(pairs)[places >= 0].T
    return table

"""What `CrowdLoss` is in every framework."""

import copy
import hashlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from gcecore_kernels.arrays import Array, Framework
from gcecore_kernels.axes import check_axes
from gcecore_kernels.call import choose_backend, reduction_code
from gcecore_kernels.op import Backend, Op, Reduction
from gcecore_kernels.ops.crowd import PICKED_CROWD, PICKED_LINEAR_CROWD
from gcecore_kernels.values import check_settings

from ..aggregation.api import aggregate
from ..aggregation.auto.common import softmax
from ..aggregation.by_array import ArrayAggregation
from ..aggregation.by_tag import TagAggregation
from ..aggregation.handover import levels_of
from ..data.annotations import Annotations
from ..data.arrays import ArrayAnnotations
from ..data.ids import locate, objects, some
from ..data.scales import scale_of
from . import tables
from .held import Held, class_weights_of, hold
from .outputs import Outputs, logits_of_scores
from .questions import Result, Votes, answers_in, questions_in
from .tables import HEAD, Tables

# By kind, q and the smoothing: docs/accuracy.md says how they were chosen. A q above 0 gives up on a rare tag, and
# smoothing pulls ratings toward the middle of their scale.
DEFAULTS = {"classes": (0.3, 0.05), "binary": (0.3, 0.05), "tags": (0.0, 0.01), "ratings": (0.3, 0.0)}
MOST_TAG_WEIGHT = 10.0
NO_ITEM = -100
MOST_LEARNED = 1 << 18  # annotators x classes. Past this, a dense gradient would cost more than the rest of a step


class Core:
    """A loss over a crowd's votes that takes the place of cross-entropy: `criterion(class_logits, rows)`.

    `rows` has each item's place in `votes.item_ids`, where its label used to be. A negative row is no item.
    Column k of the logits is `votes.classes[k]`. With tags, it is the log-odds of `votes.tags[k]`.
    Ratings need only one score an item, which `values` turns into a rating.

    Args:
        votes: the whole training set's. The default aggregator runs on them once, to start the annotators' tables.
        in_features: the width of `hidden`, a third argument of each call. Whether an annotator attends to an item
            is then learned from it.
        gold: the true class of some items, by item id. It takes the place of their votes.
        class_weights: one for each class, in their order or by name. An item counts for that of its likely class.
            With tags there is one for each tag, and it is the weight of a yes. By default that is the square root of
            the odds against the tag, from 1 to 10, so that rare ones are learned.
        q: from 0, for the log-likelihood, to 1. A higher one gives up sooner on a vote that the network doubts.
            The default is 0.3, or 0 for tags.
        label_smoothing: how much of a cross-entropy on all classes alike is added. Without any, the likelihood
            drives probabilities to 0 and 1. The default is 0.05, or 0.01 for tags and 0 for ratings.
        reduction: "mean" over the batch's items, "sum", or "none" for one value an item.
        backend: "auto", "numba", "triton" or "reference". A named one runs or raises.
        axis: where the logits have their classes or tags, and `hidden` its features. `rows` has all the other axes.
        binary: the logits have no class axis. Each is the log-odds of `votes.classes[1]`.
    """

    def __init__(
        self,
        votes: Votes,
        *,
        in_features: int | None = None,
        gold: Mapping[Any, Any] | None = None,
        class_weights: Any = None,
        q: float | None = None,
        label_smoothing: float | None = None,
        reduction: Reduction = "mean",
        backend: Backend = "auto",
        axis: int = -1,
        binary: bool = False,
    ) -> None:
        check_settings(q, None)
        check_axes(axis, None, binary)
        reduction_code(reduction)
        choose_backend(backend, "cpu")
        if label_smoothing is not None and not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be in [0, 1], not {label_smoothing}")
        if in_features is not None and not (isinstance(in_features, int | np.integer) and in_features > 0):
            raise ValueError(f"in_features must be a whole number above 0, not {in_features!r}")
        self._result = result = aggregate(votes, gold=gold)
        self._questions, self.tags = questions_in(result), getattr(votes, "tags", None)
        self.classes, self.annotator_ids = self._questions[0].fitted.classes, votes.annotator_ids
        if binary and len(self.classes) != 2:
            raise ValueError(f"binary=True needs two classes, and the votes have {some(self.classes)}")
        self._columns = self.classes if self.tags is None else self.tags
        kind = "tags" if self.tags is not None else "binary" if binary else self._questions[0].fitted.crowd.source.kind
        self._outputs = Outputs(kind, len(self._columns), some(self._columns), axis, in_features)
        self.in_features, self.reduction, self._backend = in_features, reduction, backend
        q, label_smoothing = (y if x is None else x for x, y in zip((q, label_smoothing), DEFAULTS[kind], strict=True))
        if class_weights is None and isinstance(result, TagAggregation):
            class_weights = np.sqrt(1 / result.prevalence - 1).clip(1, MOST_TAG_WEIGHT)
        self.class_weights = class_weights_of(class_weights, self._columns)
        self._settings, self._start = (label_smoothing, q), tables.start_of(self._questions, in_features)
        is_fixed = self._start["bias"].size > MOST_LEARNED or any(x.is_sorted for x in self._questions)
        is_fixed |= kind == "ratings"  # learned confusions would let the network stretch the scale
        self._learned = ("bias", "diagonal") * (not is_fixed) + HEAD * (in_features is not None)
        self._hold(result)

    def _hold(self, result: Result) -> None:
        answers, worth = answers_in(result), self.class_weights
        self.item_ids, self._size = result.item_ids, len(answers[0].item_ids)
        self._runs = result.votes.runs if isinstance(result, ArrayAggregation) else None
        if self._runs is not None:
            self._regions = np.where(answers[0].crowd.labelled, np.arange(self._size), NO_ITEM)
        if worth is not None:
            worth = worth[None] if self.tags is None else np.column_stack([np.ones(len(worth)), worth])
        self._take(hold(self._questions, answers, worth, *self._settings))

    def rows_of(self, item_ids: Any) -> Any:
        """The rows of these items. One that has no place in the votes gets -100, which trainers know to ignore.

        For `ArrayAnnotations` it is a list: each item has an array of rows, in the shape of its answers.
        """
        rows = locate(self.item_ids, item_ids).astype(np.int64)
        if len(rows) and (rows.max() if self._runs is None else rows.min()) < 0:
            raise ValueError(
                f"the items {some(objects(item_ids)[rows < 0])} are not among the votes' {some(self.item_ids)}"
            )
        if self._runs is None:
            return np.where(rows < 0, NO_ITEM, rows)
        return [self._runs[row].spread(self._regions) for row in rows]

    def for_votes(self, votes: Votes, gold: Mapping[Any, Any] | None = None) -> Self:
        """The loss on other votes, such as a validation set's, with these very tables.

        Annotators and classes are matched by id. An annotator who was not seen counts as the crowd.
        """
        if not isinstance(votes, kind := Annotations if self._runs is None else ArrayAnnotations):
            raise TypeError(f"votes must be {kind.__name__}, not {type(votes).__name__}")
        other = copy.copy(self)
        other._hold(self._result.predict(votes, gold))
        return other

    def values(self, scores: Any) -> np.ndarray:
        """The expected rating for each of a network's scores, in their shape."""
        if self._outputs.kind != "ratings":
            raise ValueError("these votes are not ratings: read them with kind='ratings'")
        given = np.array(scores.tolist() if hasattr(scores, "detach") else scores, float)
        logits = logits_of_scores(given.reshape(-1, 1), levels_of(self._questions[0].fitted))
        return (softmax(logits) @ scale_of(self.classes)).reshape(given.shape)

    def accuracy(self) -> dict[Any, float]:
        """By annotator id, their chance of being right on an item that they attend to, as the tables now stand."""
        found = tables.accuracies(self._read_tables(), np.array([x.fitted.class_priors for x in self._questions]))
        return dict(zip(self.annotator_ids.tolist(), found.tolist(), strict=True))

    def confusion(self, annotator: Any) -> np.ndarray:
        """(K, K): the chance of each of an annotator's answers, with a row for each true class. Tags have (L, 2, 2)."""
        [row] = locate(self.annotator_ids, objects([annotator]))
        if row < 0:
            raise KeyError(f"{annotator!r} is not among the annotators {some(self.annotator_ids)}")
        found = tables.matrices(self._read_tables(), slice(row, None, len(self.annotator_ids) + 2))
        return found[0] if self.tags is None else found

    def _take(self, held: Held[np.ndarray]) -> None:
        """Keep these votes, as the framework's arrays."""
        raise NotImplementedError

    def _read_tables(self) -> Tables[np.ndarray]:
        raise NotImplementedError

    def _fingerprint(self) -> np.ndarray:
        """Of whose rows and which classes' columns the tables have. As in a file, 7 and "7" are one id."""
        text = repr([list(map(str, ids.tolist())) for ids in (self.annotator_ids, self._columns)])
        return np.frombuffer(hashlib.sha256(text.encode()).digest()[:8], np.uint8).copy()

    def _evaluate[A: Array](
        self, framework: Framework, evaluate: Callable[[Op, list[Any]], A], held: Held[A], now: Tables[A],
        class_logits: A, rows: A, hidden: A | None,
    ) -> A:  # fmt: skip
        """The loss, given a way to evaluate an operation. Every array is the framework's own."""
        outputs, shape, picked = self._outputs, tuple(class_logits.shape), rows
        outputs.check(shape, tuple(rows.shape), None if hidden is None else tuple(hidden.shape))
        if not (is_direct := len(rows.shape) == 1 and outputs.are_rows(shape)):
            class_logits, picked, hidden = outputs.in_rows(
                framework, class_logits, rows, hidden, self._size, held.levels
            )
        batch = [class_logits, held.labels, held.offsets, held.annotators, None, held.weights, held.q, None]
        confusions, picks = [now.get("shared"), now["bias"], now["diagonal"]], [picked, held.places, held.smoothing]
        if hidden is None:
            loss = evaluate(PICKED_CROWD, batch + confusions + picks)
        else:
            head = [hidden * hidden.shape[1] ** -0.5, *(now[name] for name in HEAD)]  # so that any width learns as fast
            loss = evaluate(PICKED_LINEAR_CROWD, batch + confusions + head + picks)
        return loss if is_direct or not len(loss.shape) else outputs.shaped(framework, loss, rows)

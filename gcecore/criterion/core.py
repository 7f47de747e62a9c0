"""What `CrowdLoss` is in every framework."""

import copy
import hashlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gcecore_kernels.arrays import Array
from gcecore_kernels.call import choose_backend, reduction_code
from gcecore_kernels.op import Backend, Op, Reduction
from gcecore_kernels.ops.crowd import PICKED_CROWD, PICKED_LINEAR_CROWD
from gcecore_kernels.values import check_settings

from ..aggregation import handover
from ..aggregation.api import aggregate
from ..data.annotations import Annotations
from ..data.ids import locate, objects, some
from . import tables
from .held import Held, Options, class_weights_of, hold
from .tables import HEAD, Tables

DEFAULT_Q, DEFAULT_SMOOTHING = 0.3, 0.05  # docs/accuracy.md says how they were chosen
NO_ITEM = -100
MOST_LEARNED = 1 << 18  # annotators x classes. Past this, a dense gradient would cost more than the rest of a step


class Core:
    """A loss over a crowd's votes that takes the place of cross-entropy: `criterion(class_logits, rows)`.

    `rows` has each item's place in `votes.item_ids`, where its label used to be. A negative row is no item.
    Column k of the logits is `votes.classes[k]`.

    Args:
        votes: the whole training set's. The default aggregator runs on them once, to start the annotators' tables.
        in_features: the width of `hidden`, a third argument of each call. Whether an annotator attends to an item
            is then learned from it.
        gold: the true class of some items, by item id. It takes the place of their votes.
        class_weights: one for each class, in their order or by name. An item counts for that of its likely class.
        q: from 0, for the log-likelihood, to 1. A higher one gives up sooner on a vote that the network doubts.
        label_smoothing: how much of a cross-entropy on all classes alike is added. Without any, the likelihood
            drives probabilities to 0 and 1.
        reduction: "mean" over the batch's items, "sum", or "none" for one value an item.
        backend: "auto", "numba", "triton" or "reference". A named one runs or raises.
    """

    def __init__(
        self,
        votes: Annotations,
        *,
        in_features: int | None = None,
        gold: Mapping[Any, Any] | None = None,
        class_weights: Any = None,
        q: float = DEFAULT_Q,
        label_smoothing: float = DEFAULT_SMOOTHING,
        reduction: Reduction = "mean",
        backend: Backend = "auto",
    ) -> None:
        check_settings(q, None)
        reduction_code(reduction)
        choose_backend(backend, "cpu")
        if not 0 <= label_smoothing <= 1:
            raise ValueError(f"label_smoothing must be in [0, 1], not {label_smoothing}")
        if in_features is not None and not (isinstance(in_features, int | np.integer) and in_features > 0):
            raise ValueError(f"in_features must be a whole number above 0, not {in_features!r}")
        self._result = result = aggregate(votes, gold=gold)
        if votes.n_classes < 2:
            raise ValueError(f"a loss needs at least two classes, and the votes have [{some(votes.classes)}]")
        self.classes, self.annotator_ids, self.item_ids = votes.classes, votes.annotator_ids, votes.item_ids
        self.in_features, self.reduction, self._backend = in_features, reduction, backend
        agreement = handover.agreement_in(result)
        is_mirrored = handover.is_mirrored(votes, result, agreement)
        self._options = Options(is_mirrored, class_weights_of(class_weights, votes.classes), label_smoothing, q)
        self._start = tables.start_of(result, agreement <= 0 and not is_mirrored, in_features)
        is_fixed = self._start["bias"].size > MOST_LEARNED or handover.is_sorted(result, agreement)
        self._learned = ("bias", "diagonal") * (not is_fixed) + HEAD * (in_features is not None)
        self._take(hold(votes, gold, result, result, self._options))

    def rows_of(self, item_ids: Any) -> np.ndarray:
        """The rows of these items. One that has no place in the votes gets -100, which trainers know to ignore."""
        rows = locate(self.item_ids, item_ids).astype(np.int64)
        if len(rows) and rows.max() < 0:
            raise ValueError(f"none of the items {some(item_ids)} is among the votes' {some(self.item_ids)}")
        return np.where(rows < 0, NO_ITEM, rows)

    def for_votes(self, votes: Annotations, gold: Mapping[Any, Any] | None = None) -> Self:
        """The loss on other votes, such as a validation set's, with these very tables.

        Annotators and classes are matched by id. An annotator who was not seen counts as the crowd.
        """
        if not isinstance(votes, Annotations):
            raise TypeError(f"votes must be Annotations, not {type(votes).__name__}")
        other, votes = copy.copy(self), votes.with_classes(self.classes).with_annotators(self.annotator_ids)
        other.item_ids = votes.item_ids
        other._take(hold(votes, gold, self._result, self._result.predict(votes), self._options))
        return other

    def accuracy(self) -> dict[Any, float]:
        """By annotator id, their chance of being right on an item that they attend to, as the tables now stand."""
        found = tables.accuracies(self._read_tables(), self._result.class_priors)
        return dict(zip(self.annotator_ids.tolist(), found.tolist(), strict=True))

    def confusion(self, annotator: Any) -> np.ndarray:
        """(K, K): the chance of each of an annotator's answers, with a row for each true class."""
        [row] = locate(self.annotator_ids, objects([annotator]))
        if row < 0:
            raise KeyError(f"{annotator!r} is not among the annotators {some(self.annotator_ids)}")
        return tables.matrices(self._read_tables(), slice(row, row + 1))[0]

    def _take(self, held: Held[np.ndarray]) -> None:
        """Keep these votes, as the framework's arrays."""
        raise NotImplementedError

    def _read_tables(self) -> Tables[np.ndarray]:
        raise NotImplementedError

    def _fingerprint(self) -> np.ndarray:
        """Of whose rows and which classes' columns the tables have. As in a file, 7 and "7" are one id."""
        text = repr([list(map(str, ids.tolist())) for ids in (self.annotator_ids, self.classes)])
        return np.frombuffer(hashlib.sha256(text.encode()).digest()[:8], np.uint8).copy()

    def _arguments[A: Array](
        self, held: Held[A], now: Tables[A], class_logits: A, rows: A, hidden: A | None
    ) -> tuple[Op, list[Any]]:
        """The operation, and one argument for each of its inputs. Every array is the framework's own."""
        self._check(class_logits.shape, rows.shape, None if hidden is None else hidden.shape)
        batch = [class_logits, held.labels, held.offsets, held.annotators, None, held.weights, held.q, None]
        confusions, picks = [now.get("shared"), now["bias"], now["diagonal"]], [rows, held.places, held.smoothing]
        if hidden is None:
            return PICKED_CROWD, batch + confusions + picks
        head = [hidden * hidden.shape[1] ** -0.5, *(now[name] for name in HEAD)]  # so that any width learns as fast
        return PICKED_LINEAR_CROWD, batch + confusions + head + picks

    def _check(self, logits: tuple[int, ...], rows: tuple[int, ...], hidden: tuple[int, ...] | None) -> None:
        if len(logits) != 2 or logits[1] != len(self.classes):
            raise ValueError(
                f"class_logits must have shape (N, {len(self.classes)}), with a column for each of the classes "
                f"{some(self.classes)}, not {tuple(logits)}"
            )
        if len(rows) != 1 or (rows[0] != logits[0] and None not in (rows[0], logits[0])):  # TensorFlow may not know N
            raise ValueError(
                f"rows must have shape ({logits[0]},), with each item's place in the votes, not {tuple(rows)}"
            )
        if self.in_features is None and hidden is not None:
            raise TypeError("hidden needs a loss that was made with in_features")
        if self.in_features is not None and (hidden is None or tuple(hidden[1:]) != (self.in_features,)):
            given = hidden and tuple(hidden)
            raise ValueError(f"hidden must have shape ({logits[0]}, {self.in_features}), not {given}")

"""A scikit-learn classifier that learns from a crowd's votes."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gcecore import Annotations, Features, model
from gcecore.data.ids import Coded, locate


class CrowdClassifier(ClassifierMixin, BaseEstimator):
    """The chained network of `gcecore.model`. Whatever is None or "auto" is chosen from held-out votes.

    `y` is `Annotations`, an (N, R) table in which a negative number, NaN or None is no vote, or plain
    labels. Row i of X is the i-th item of y, unless X is a frame whose index holds the item ids.
    The parameters are the fields of `gcecore.model.Settings`.

    Attributes:
        model_: the `gcecore.model.Model`. Its `settings`, `epochs` and `reasons` say what was chosen.
        posterior_: (N, K) class probabilities of the training rows, from both their features and their votes.
    """

    def __init__(
        self,
        *,
        objective: str = "auto",
        q: float | None = None,
        trunk: Any = None,
        dropout: float | None = None,
        input_noise: float | None = None,
        l1: float = 0.0,
        l2: float | None = None,
        learning_rate: float = model.Settings.learning_rate,
        batch_size: int | None = None,
        max_epochs: int | None = None,
        held_out: float = model.Settings.held_out,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.objective, self.q, self.trunk = objective, q, trunk
        self.dropout, self.input_noise, self.l1, self.l2 = dropout, input_noise, l1, l2
        self.learning_rate, self.batch_size, self.max_epochs = learning_rate, batch_size, max_epochs
        self.held_out, self.random_state, self.verbose = held_out, random_state, verbose

    def fit(self, X: Any, y: Any, gold: Any = None) -> Self:
        """`gold` gives a few trusted labels: {item id or row: class}, or one for each row with None for the rest."""
        x = self._checked(X, reset=True)
        votes = self._votes_by_row(X, y)
        if votes.n_classes == 1:
            raise ValueError("y has only 1 class, and training needs two")
        if gold is not None and not isinstance(gold, Mapping):
            check_consistent_length(x, gold)
            is_gap = (lambda value: value == -1) if -1 not in votes.classes.tolist() else (lambda _: False)
            gold = {item: value for item, value in zip(votes.item_ids.tolist(), gold, strict=True) if not is_gap(value)}

        options = self.get_params(deep=False)
        state, verbose = options.pop("random_state"), options.pop("verbose")
        if isinstance(state, Integral):
            seed = int(state)
        else:  # None must not draw from NumPy's global state
            seed = int(check_random_state(state or np.random.RandomState()).randint(2**31))
        settings = model.Settings(**options | {"trunk": self.trunk or model.MLP(), "seed": seed})
        features = Features(x, votes.item_ids)
        self.model_ = model.fit(features, votes, settings, gold=gold, progress=bool(verbose))
        self.classes_, self.annotators_, self.n_iter_ = votes.classes, votes.annotator_ids, self.model_.epochs
        self.posterior_ = model.posterior(self.model_, features, votes, gold)
        return self

    def _checked(self, X: Any, reset: bool = False) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        kinds = [np.float64, np.float32, np.uint8]
        return validate_data(self, X, reset=reset, dtype=kinds, allow_nd=self.trunk is not None)

    def _votes_by_row(self, X: Any, y: Any) -> Annotations:
        if y is None:
            raise ValueError("CrowdClassifier requires y to be passed, but the target y is None")
        if isinstance(y, Annotations):
            votes = _in_order_of(X.index, y) if hasattr(X, "iloc") else y
        elif hasattr(y, "tocoo"):
            votes = Annotations.from_sparse(y)
        elif np.asarray(y).shape[1:] not in ((), (1,)):
            votes = Annotations.from_dense(y)
        else:
            labels = column_or_1d(y, warn=True)
            check_classification_targets(labels)
            classes, codes = np.unique(labels, return_inverse=True)
            rows = np.arange(len(codes))
            votes = Annotations.from_triples(rows, 0 * rows, Coded(codes, np.arange(len(classes))))
            votes = replace(votes, classes=classes)
        check_consistent_length(X, votes)
        if len(set(map(type, votes.classes))) == 1:  # scikit-learn's measures expect sorted classes
            order = np.argsort(votes.classes)
            votes = replace(votes, labels=np.argsort(order)[votes.labels], classes=votes.classes[order])
        return votes

    def predict_proba(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        return model.predict_proba(self.model_, x)

    def predict(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        return model.predict(self.model_, x)

    def predict_reliability(self, X: Any, annotators: Any = None) -> np.ndarray:
        """(N, annotators): `model.reliability` of these annotator ids, or of all in `annotators_`."""
        x = self._checked(X)
        return model.reliability(self.model_, x, annotators)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of votes that agree with the predictions. For plain labels, that is the accuracy."""
        guesses, votes = self.predict(X), self._votes_by_row(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[votes.items]
        return float(np.average(locate(votes.classes, guesses)[votes.items] == votes.labels, weights=weights))


def _in_order_of(index: Any, votes: Annotations) -> Annotations:
    """By id if a frame's index holds the ids. Row numbers, or ids of another kind, leave the order as it is."""
    places = locate(votes.item_ids, index)
    if (places >= 0).all():
        return votes.select(places)
    if index.dtype.kind not in "iu" and (places >= 0).any():
        raise ValueError(f"the index of X holds item ids, but y has no item {index[places.argmin()]!r}")
    return votes

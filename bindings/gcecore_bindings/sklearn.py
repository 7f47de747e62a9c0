"""A scikit-learn classifier that learns from a crowd's votes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gcecore import Annotations, Features, model
from gcecore.data import sklearn_calls
from gcecore.data.ids import Coded, locate, some


class CrowdClassifier(ClassifierMixin, BaseEstimator):
    """The chained network of `gcecore.model`. Whatever is None or "auto" is chosen from held-out votes.

    `y` is `Annotations`, an (N, R) table in which a negative number, NaN or None is no vote, or plain
    labels. A frame X whose index holds the item ids is joined by id. Otherwise row i of X is the i-th item of y,
    and `Annotations` must have row numbers as their ids, or come from `for_rows`.
    The parameters are the fields of `gcecore.model.Settings`, and `class_weight`, which multiplies each class's odds.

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
        class_weight: Any = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.objective, self.q, self.trunk = objective, q, trunk
        self.dropout, self.input_noise, self.l1, self.l2 = dropout, input_noise, l1, l2
        self.learning_rate, self.batch_size, self.max_epochs = learning_rate, batch_size, max_epochs
        self.held_out, self.class_weight = held_out, class_weight
        self.random_state, self.verbose = random_state, verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any, gold: Any = None, sample_weight: Any = None, votes: Any = None) -> Self:
        """Train.

        Args:
            gold: a few trusted labels: {item id or row: class}, or one for each row with None for the rest.
            votes: train on these, and leave `y` to a tool that needs one label for each row.
        """
        x, votes = self._checked(X, reset=True), _votes_by_row(X, y if votes is None else votes)
        if votes.n_classes == 1:
            raise ValueError("y has only 1 class, and training needs two")
        if gold is not None and not isinstance(gold, Mapping):
            check_consistent_length(x, gold)
            is_gap = (lambda value: value == -1) if -1 not in votes.classes.tolist() else (lambda _: False)
            gold = {item: value for item, value in zip(votes.item_ids.tolist(), gold, strict=True) if not is_gap(value)}

        options = self.get_params(deep=False)
        state, verbose = options.pop("random_state"), options.pop("verbose")
        del options["class_weight"]
        if isinstance(state, Integral):
            seed = int(state)
        else:  # None must not draw from NumPy's global state
            seed = int(check_random_state(state or np.random.RandomState()).randint(2**31))
        settings = model.Settings(**options | {"trunk": self.trunk or model.MLP(), "seed": seed})
        features = Features(x, votes.item_ids)
        self.model_ = model.fit(features, votes, settings, gold=gold, weights=sample_weight, progress=bool(verbose))
        self.classes_, self.annotators_, self.n_iter_ = votes.classes, votes.annotator_ids, self.model_.epochs
        self.posterior_ = model.posterior(self.model_, features, votes, gold)
        by_class = {"classes": self.classes_, "y": self.classes_, "sample_weight": self.posterior_.sum(0) + 1}
        self.class_weight_ = compute_class_weight(self.class_weight, **by_class)
        return self

    def _checked(self, X: Any, reset: bool = False) -> Any:
        if not reset:
            check_is_fitted(self)
        options = {"accept_sparse": "csr", "ensure_all_finite": "allow-nan", "allow_nd": self.trunk is not None}
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32, np.uint8], **options)

    def predict_proba(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        odds = model.predict_proba(self.model_, x) * self.class_weight_
        return odds / odds.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        places = self.predict_proba(X).argmax(1)
        return self.classes_[places]

    def predict_reliability(self, X: Any, annotators: Any = None) -> np.ndarray:
        """(N, annotators): `model.reliability` of these annotator ids, or of all in `annotators_`."""
        x = self._checked(X)
        return model.reliability(self.model_, x, annotators)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of votes that agree with the predictions. For plain labels, that is the accuracy."""
        guesses, votes = self.predict(X), _votes_by_row(X, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[votes.items]
        return float(np.average(locate(votes.classes, guesses)[votes.items] == votes.labels, weights=weights))


def vote_scorer(scoring: Any) -> Callable[[Any, Any, Any], float]:
    """A scorer, such as "neg_log_loss" or "f1_macro", that takes each vote as a label for its item."""
    scorer = get_scorer(scoring)

    def score(estimator: Any, X: Any, y: Any) -> float:
        votes = _votes_by_row(X, y)
        return scorer(estimator, _safe_indexing(X, votes.items), votes.classes[votes.labels])

    return score


def _votes_by_row(X: Any, y: Any) -> Annotations:
    if y is None:
        raise ValueError("CrowdClassifier requires y to be passed, but the target y is None")
    if isinstance(y, np.ndarray) and y.ndim == 3 and y.dtype == object:
        y = sklearn_calls.recovered(y)
    if isinstance(y, Annotations):
        votes = _paired(X, y)
    elif hasattr(y, "tocoo"):
        votes = Annotations.from_sparse(y)
    elif np.asarray(y).shape[1:] not in ((), (1,)):
        _refuse_renumbered_table()
        votes = Annotations.from_dense(y)
        if hasattr(y, "iloc") and hasattr(X, "iloc") and X.index.isin(y.index).all():
            votes = votes.for_rows(X.index)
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


def _paired(X: Any, votes: Annotations) -> Annotations:
    """By id if a frame's index holds the ids, and by position only if the votes are known to be in that order."""
    is_found = locate(votes.item_ids, X.index) >= 0 if hasattr(X, "iloc") else np.array([False])
    if is_found.all():
        return votes.for_rows(X.index)
    if votes.goes_with_rows and not is_found.any():
        return votes
    lacking = (
        f"y has no item {some(X.index[~is_found], 3)} of X" if is_found.any() else "the rows of X have no item ids"
    )
    raise ValueError(
        f"X cannot be paired with the votes: {lacking}. A pipeline's steps drop a frame's index, and cross-validation "
        "splits by position. So pass votes.for_rows(X.index), or for an array, votes.for_rows(the ids of its rows)"
    )


def _refuse_renumbered_table() -> None:
    for name, frame in sklearn_calls.callers():
        if name.endswith("._fit_and_predict") and frame.f_locals.get("method", "predict") != "predict":
            raise ValueError(
                "cross_val_predict renumbers each column of a table, and so changes the votes. "
                "Pass Annotations.from_dense(y)"
            )

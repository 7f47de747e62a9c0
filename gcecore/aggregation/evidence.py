"""Joining a classifier's probabilities with the votes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.annotations import Annotations
from .auto.fitting import Auto
from .crowd import Crowd

DOUBT = 0.02  # of the classifier, so that votes can always overrule it


def with_votes(proba: np.ndarray, votes: Annotations, gold: Mapping[Any, Any] | None = None) -> np.ndarray:
    """The default method's posteriors, with `proba` as each item's prior."""
    proba, crowd = np.array(proba, float), Crowd.of(votes, votes.gold_codes(gold))
    if proba.shape != (votes.n_items, votes.n_classes) or not (
        (proba >= 0).all() and np.allclose(proba.sum(1), 1, atol=1e-2)
    ):
        raise ValueError(
            f"proba must have a row of {votes.n_classes} probabilities that sum to 1 "
            f"for each of the {votes.n_items:,} items"
        )
    if not crowd.n_votes or votes.n_classes < 2:
        return proba
    prior = proba[crowd.labelled] + DOUBT / votes.n_classes
    proba[crowd.labelled] = Auto().fit(crowd, classifier=prior / prior.sum(1, keepdims=True)).proba
    return proba

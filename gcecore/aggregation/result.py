"""What every aggregation method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.special import winners
from gcecore_kernels.ops.crowd import Confusions

from ..data.annotations import Annotations
from ..data.ids import locate
from ..data.scales import scale_of
from .auto.model import Model
from .crowd import MAX_ENTRIES, Crowd
from .em import Fit, class_prior
from .methods.majority import Majority
from .ratings import Ratings


class Rated(NamedTuple):
    """In the ratings' own numbers. Words count 0, 1, 2... from the lowest."""

    values: np.ndarray  # by item. NaN with no vote
    errors: np.ndarray  # the standard deviation of each value
    offsets: np.ndarray  # by annotator: how much higher than the crowd they rate
    noise: np.ndarray  # the standard deviation of their ratings, about the value plus that offset


@dataclass(frozen=True, eq=False, repr=False)
class Aggregation:
    """Labels for a crowd's items, and what was learned about its annotators.

    An item with no vote and no gold is listed with the label None, NaN confidence, and the class priors
    as its probabilities. Of classes that tie, the last in `classes` wins.
    """

    method: str
    item_ids: np.ndarray
    labels: np.ndarray  # the user's own class values
    confidence: np.ndarray  # the probability of each label
    classes: np.ndarray
    proba: np.ndarray  # (items, classes)
    annotator_ids: np.ndarray
    crowd: Crowd  # the labelled items, as the methods see them
    fit: Fit | None  # the method, with its own parameters. None if no item is labelled

    @classmethod
    def of(cls, method: str, votes: Annotations, crowd: Crowd, fit: Fit | None) -> "Aggregation":
        proba = np.ones((0, crowd.n_classes)) if fit is None else fit.proba
        codes = winners(proba)
        labels, confidence = votes.classes[codes], np.take_along_axis(proba, codes[:, None], 1)[:, 0]
        if crowd.n_items < votes.n_items:
            labels, confidence, proba = (
                _with_gaps(values, crowd.labelled, fill)
                for values, fill in ((labels.astype(object), None), (confidence, np.nan), (proba, class_prior(proba)))
            )
        return cls(method, votes.item_ids, labels, confidence, votes.classes, proba, votes.annotator_ids, crowd, fit)

    @property
    def iterations(self) -> int:
        return 0 if self.fit is None else self.fit.iterations

    @property
    def converged(self) -> bool:
        return self.fit is None or self.fit.converged

    @property
    def objective(self) -> float | None:
        """What the method's iterations raise. "majority", "confidence" and "auto" have none."""
        return None if self.fit is None else self.fit.objective

    @property
    def model(self) -> Model | None:
        """The default method's, if it had anything to fit."""
        shared = None if self.fit is None else self.fit.parameters.shared
        return shared if isinstance(shared, Model) else None

    @property
    def weights(self) -> dict[Any, float]:
        """The annotators whom "auto" found voting as one, and what a vote of each counts for."""
        weights = np.ones(len(self.annotator_ids)) if self.model is None else self.model.weights
        return dict(zip(self.annotator_ids[weights < 1].tolist(), weights[weights < 1].tolist(), strict=True))

    @property
    def independent_votes(self) -> float | None:
        """How many independent votes those on an item are worth, on average. Only "auto" estimates it.

        With a fair sample of gold it is measured there. Without, it is what the confidences assume.
        """
        if self.model is None:
            return None
        if self.model.correction is None:
            votes, overlaps = self.model.worth(self.crowd)
        else:
            votes = self.crowd.item_votes
            overlaps = self.model.correction.correlation * (votes - 1).clip(0)
        return float((votes / (1 + overlaps)).mean())

    @cached_property
    def class_priors(self) -> np.ndarray:
        """The estimated share of each class."""
        return class_prior(self.proba[self.crowd.labelled], 0)

    @cached_property
    def skill(self) -> np.ndarray:
        """Each annotator's expected accuracy under `proba`, with their history and two pseudo-votes at chance.

        Items on which they were alone do not count. To rank annotators, use `gcecore.grade_annotators`.
        """
        crowd, (right, wrong) = self.crowd, self.crowd.history
        counts = np.diff(crowd.votes.offsets) > 1
        counts = counts if crowd.known is None else counts | (crowd.known >= 0)
        agreement = crowd.by_annotator(crowd.agreement(self.proba[crowd.labelled] * counts[:, None]))
        return (agreement + right + 2 / max(crowd.n_classes, 1)) / (
            crowd.by_annotator(crowd.tally(counts)) + right + wrong + 2
        )

    @cached_property
    def confusion(self) -> np.ndarray | None:
        """(R, K, K): by annotator, true class and answer. None if the method has none, or they would pass 4.3 GB."""
        if self.fit is None or len(self.annotator_ids) * len(self.classes) ** 2 > MAX_ENTRIES:
            return None
        return self.fit.method.confusions(self.fit.parameters)

    @property
    def confusion_logits(self) -> Confusions | None:
        """The same matrices in 2K numbers an annotator, as `crowd_loss` takes them. Only "auto" has them."""
        if self.fit is not None and isinstance(self.fit.method, Ratings):
            return self.fit.method.tables(self.fit.parameters)
        return None if self.model is None else self.model.confusions()

    @cached_property
    def ratings(self) -> "Rated | None":
        """For ratings under "auto": the items' values, and the annotators' offsets and noise."""
        if self.crowd.source.kind != "ratings" or self.method != "auto":
            return None
        if self.fit is not None and isinstance(self.fit.method, Ratings):
            (values, variances), (offsets, noises) = self.fit.states.T, self.fit.parameters.annotators.T
        else:  # there was nothing to disagree about
            values = self.proba[self.crowd.labelled] @ scale_of(self.classes)
            variances, (offsets, noises) = 0 * values, np.zeros((2, len(self.annotator_ids)))
        values, errors = (_with_gaps(x, self.crowd.labelled, np.nan) for x in (values, np.sqrt(variances)))
        return Rated(values, errors, offsets, np.sqrt(noises))

    def predict(self, votes: Annotations, gold: Mapping[Any, Any] | None = None) -> "Aggregation":
        """Label a new batch from the fitted annotators, with no refitting.

        An annotator who was not seen counts as the average one, weighted by votes.
        """
        votes.refuse_tags("this result")
        votes = replace(votes, kind=self.crowd.source.kind).with_classes(self.classes)
        places, counts, crowd = (
            locate(self.annotator_ids, votes.annotator_ids),
            self.crowd.annotator_votes,
            Crowd.of(votes, votes.gold_codes(gold)),
        )
        if self.fit is None or not crowd.n_items:  # nothing was learned, or there is nothing to label
            return Aggregation.of(self.method, votes, crowd, Majority().fit(crowd) if crowd.n_items else None)
        return Aggregation.of(self.method, votes, crowd, self.fit.method.carry(self.fit, crowd, places, counts))

    def to_frame(self) -> Any:
        """A pandas frame by item: its label, its confidence, and the probability of each class."""
        import pandas as pd

        columns = {"label": self.labels, "confidence": self.confidence}
        if self.ratings is not None:
            columns |= {"value": self.ratings.values, "error": self.ratings.errors}
        columns |= {f"p({name})": column for name, column in zip(self.classes.tolist(), self.proba.T, strict=True)}
        return pd.DataFrame(columns, pd.Index(self.item_ids, name="item"))

    def __repr__(self) -> str:
        ending = "converged" if self.converged else "stopped"
        return (
            f"<Aggregation of {len(self.item_ids):,} items by {self.method!r}: "
            f"{ending} after {self.iterations} iterations>"
        )


def _with_gaps(values: np.ndarray, present: np.ndarray, fill: Any) -> np.ndarray:
    spread = np.full((len(present), *values.shape[1:]), fill, values.dtype)
    spread[present] = values
    return spread

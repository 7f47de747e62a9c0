"""What `aggregate` returns for tags."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.annotations import Annotations
from ..data.ids import objects
from ..data.tags import gold_by_tag
from .result import Aggregation


@dataclass(frozen=True, eq=False, repr=False)
class TagAggregation:
    """Each tag is a yes-or-no question, with its own prevalence and its own account of each annotator."""

    item_ids: np.ndarray
    tags: np.ndarray
    by_tag: dict[Any, Aggregation]  # whose classes are False and True

    @cached_property
    def proba(self) -> np.ndarray:
        """(items, tags): the chance that an item has a tag."""
        return np.column_stack([result.proba[:, 1] for result in self.by_tag.values()])

    @cached_property
    def labels(self) -> np.ndarray:
        """For each item, the list of its tags. One with no vote and no gold has None."""
        answers = np.column_stack([result.labels for result in self.by_tag.values()])
        has, is_known = answers.astype(bool), ~np.isnan(self.confidence)
        return objects(self.tags[row].tolist() if known else None for row, known in zip(has, is_known, strict=True))

    @cached_property
    def confidence(self) -> np.ndarray:
        """For each item, the chance that its least sure tag is right."""
        return np.fmin.reduce([result.confidence for result in self.by_tag.values()])

    @property
    def prevalence(self) -> np.ndarray:
        """The estimated share of items that have each tag."""
        return np.array([result.class_priors[1] for result in self.by_tag.values()])

    def predict(self, votes: Annotations, gold: Mapping[Any, Any] | None = None) -> "TagAggregation":
        """Tag a new batch from the fitted annotators, with no refitting."""
        votes = votes.with_tags(self.tags)
        questions = zip(self.by_tag.items(), gold_by_tag(gold, self.tags), strict=True)
        results = {tag: result.predict(votes.for_tag(tag), known) for (tag, result), known in questions}
        return TagAggregation(votes.item_ids, self.tags, results)

    def to_frame(self) -> Any:
        """A pandas frame by item: its tags, its confidence, and the probability of each tag."""
        import pandas as pd

        columns = {"label": self.labels, "confidence": self.confidence}
        columns |= {f"p({tag})": column for tag, column in zip(self.by_tag, self.proba.T, strict=True)}
        return pd.DataFrame(columns, pd.Index(self.item_ids, name="item"))

    def __repr__(self) -> str:
        return f"<Aggregation of {len(self.tags):,} tags on {len(self.item_ids):,} items>"

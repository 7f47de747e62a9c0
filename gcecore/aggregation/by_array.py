"""Aggregating masks and tokens: the annotators are fitted on a sample of places, and then label every region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.special import winners

from ..data.annotations import Annotations
from ..data.arrays import ArrayAnnotations
from ..data.ids import objects
from . import spans
from .result import Aggregation

SAMPLE_VOTES, VOTES_EACH = 1 << 18, 1_000  # in the sample: at least the first, and the second for each annotator


def sample_of(votes: ArrayAnnotations) -> np.ndarray:
    """Regions, each as often as it should count. Every item counts alike, whatever its size.

    A unanimous region counts for no more than its item's disputed places do. Otherwise a wide background would make
    everyone look perfect on it, and one stray vote would be taken for proof of an object.
    """
    regions, sizes, owners = votes.regions, votes.sizes, votes.owners
    counts, changes = np.diff(regions.offsets), np.flatnonzero(np.diff(regions.labels)) + 1
    is_disputed = np.diff(changes.searchsorted(regions.offsets)) > np.isin(regions.offsets[:-1], changes)
    places = np.minimum(sizes, np.bincount(owners, sizes * is_disputed).clip(1)[owners]) * (counts > 0)
    ends = (places / np.bincount(owners, places).clip(1)[owners]).cumsum()
    if not places.any():
        return np.arange(regions.n_items)
    each = np.average(counts, weights=np.diff(ends, prepend=0))
    size = int(max(min(max(SAMPLE_VOTES, VOTES_EACH * regions.n_annotators) / each, places.sum()), len(votes)))
    # Evenly spaced points could fall in step with the items. Those of the golden ratio fall in step with nothing.
    return ends.searchsorted(np.sort((np.arange(size) + 0.5) * 0.6180339887498949 % 1) * ends[-1])


@dataclass(frozen=True, eq=False, repr=False)
class ArrayAggregation:
    """Labels in the shapes that the votes had. What was learned about the annotators is in `fitted`."""

    votes: ArrayAnnotations
    fitted: Aggregation  # of the sample
    regions: Aggregation  # of every region

    @classmethod
    def of(
        cls, votes: ArrayAnnotations, gold: Mapping[Any, Any] | None, fit: Callable[[Annotations, Any], Aggregation]
    ) -> "ArrayAggregation":
        votes, known = votes.with_gold(gold)
        rows = sample_of(votes)
        sample = replace(votes.regions.select(rows), item_ids=np.arange(len(rows)))
        fitted = fit(sample, {place: known[row] for place, row in enumerate(rows.tolist()) if row in known})
        return cls(votes, fitted, fitted.predict(votes.regions, known))

    @property
    def item_ids(self) -> np.ndarray:
        return self.votes.item_ids

    @property
    def classes(self) -> np.ndarray:
        return self.regions.classes

    @cached_property
    def labels(self) -> np.ndarray:
        """For each item, its array. A place with no vote has `ignore_index` or -1 among numbers, and otherwise None."""
        values, is_gap = self.classes, np.isnan(self.regions.confidence)
        blank = -1 if self.votes.ignore_index is None else self.votes.ignore_index
        if is_gap.any():
            number = np.array([blank], np.min_scalar_type(blank))
            values = np.append(values, objects([None]) if values.dtype == object else number) if len(values) else number
        codes = np.where(is_gap, -1, winners(self.regions.proba))
        by_region = values[codes]
        found = objects(runs.spread(by_region) for runs in self.votes.runs)
        for item, repaired in spans.repairs(self.classes, self.votes.runs, self.regions.proba).items():
            found[item] = values[np.where(self.votes.runs[item].spread(is_gap), -1, repaired)]
        return found

    def proba_of(self, item_id: Any) -> np.ndarray:
        """An item's shape, and then an axis for the classes."""
        [place] = self.votes.places_of(objects([item_id]))
        return self.votes.runs[place].spread(self.regions.proba)

    def predict(self, votes: ArrayAnnotations, gold: Mapping[Any, Any] | None = None) -> "ArrayAggregation":
        """Label a new batch from the fitted annotators, with no refitting."""
        votes, known = votes.with_gold(gold)
        return ArrayAggregation(votes, self.fitted, self.fitted.predict(votes.regions, known))

    def __repr__(self) -> str:
        return f"<Aggregation of {len(self.item_ids):,} arrays by {self.fitted.method!r}>"

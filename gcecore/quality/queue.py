"""The relabelling queue."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.special import winners

from ..aggregation.api import aggregate
from ..aggregation.evidence import with_votes
from ..aggregation.result import Aggregation
from ..data.annotations import Annotations, check_annotations


@dataclass(frozen=True, eq=False, repr=False)
class Queue:
    """Every item, the one that most needs another vote first."""

    item_ids: np.ndarray
    labels: np.ndarray  # None for an item with nothing to go by
    confidence: np.ndarray
    votes: np.ndarray
    priority: np.ndarray  # 1 with no vote, and 0 with gold

    def columns(self) -> dict[str, np.ndarray]:
        names = "item", "label", "confidence", "votes", "priority"
        return dict(zip(names, vars(self).values(), strict=True))

    def to_frame(self) -> Any:
        """A pandas frame by item."""
        import pandas as pd

        return pd.DataFrame(self.columns()).set_index("item")

    def __repr__(self) -> str:
        return f"<Queue of {len(self.item_ids):,} items>"


def relabelling_queue(
    votes: Annotations, proba: Any = None, *, gold: Mapping[Any, Any] | None = None, result: Aggregation | None = None
) -> Queue:
    """Rank items by how much one more vote would help.

    The priority is the chance that the label is wrong, over the square root of the item's votes: each
    further vote tells less. Items with no vote come first.

    Args:
        proba: a classifier's probabilities, (items, classes) in the order of `votes.item_ids` and
            `votes.classes`. They serve best when it did not train on the item.
        gold: the true class of some items, by item id. They go last.
        result: the result of `aggregate` on these votes, if there is one already.

    >>> votes = Annotations.from_dense([[0, 0, 0], [1, -1, -1], [1, 1, 1], [-1, -1, -1]])
    >>> relabelling_queue(votes).item_ids[:2].tolist()
    [3, 1]
    """
    check_annotations(votes)
    votes.refuse_tags("the queue")
    counts, known = np.diff(votes.offsets), votes.gold_codes(gold)
    if proba is None:
        result = result or aggregate(votes, gold=gold)
        if not np.array_equal(result.item_ids, votes.item_ids):
            raise ValueError("the result is of other items than these votes")
        labels, confidence = result.labels, result.confidence
    else:
        joint = with_votes(proba, votes, gold)
        labels, confidence = votes.classes[winners(joint)], joint.max(1)
    priority = np.where(counts > 0, (1 - confidence) / np.sqrt(counts.clip(1)), 1.0)
    if known is not None:
        priority[known >= 0] = 0
    order = np.lexsort((confidence, -priority))
    return Queue(*(column[order] for column in (votes.item_ids, labels, confidence, counts, priority)))

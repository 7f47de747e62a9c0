"""Krippendorff's alpha."""

from typing import Literal

import numpy as np

from ..data import scales
from ..data.annotations import Annotations, check_annotations

Level = Literal["nominal", "ordinal", "interval"]


def level_of(votes: Annotations) -> Level:
    return "nominal" if votes.kind != "ratings" else "interval" if scales.are_numbers(votes.classes) else "ordinal"


def krippendorff_alpha(votes: Annotations, level: Level | None = None) -> float:
    """Agreement beyond chance: 1 if perfect, 0 at chance, NaN if nothing can differ. Items with one vote do not count.

    Args:
        level: "nominal" for classes with no order, "ordinal" for those in the order of `votes.classes`, or "interval"
            for numbers. By default, ratings are interval if they are numbers and otherwise ordinal.

    >>> round(krippendorff_alpha(Annotations.from_dense([[0, 0], [1, 1], [0, 1], [1, -1]])), 3)
    0.444
    """
    check_annotations(votes)
    votes.refuse_tags("Krippendorff's alpha")
    level, counts, items = level or level_of(votes), np.diff(votes.offsets), votes.items
    is_paired = counts[items] > 1
    items, labels = items[is_paired].astype(np.int64), votes.labels[is_paired]
    total, totals = len(labels), np.bincount(labels, minlength=votes.n_classes).astype(float)
    if np.count_nonzero(totals) < 2:
        return float("nan")
    if level == "nominal":
        cells, alike = np.unique(items * votes.n_classes + labels, return_counts=True)
        agreeing = (alike * (alike - 1.0) / (counts[cells // votes.n_classes] - 1)).sum()
        return float(1 - (total - 1) * (total - agreeing) / (total**2 - totals @ totals))
    if level not in ("ordinal", "interval"):
        raise ValueError(f"level must be 'nominal', 'ordinal' or 'interval', not {level!r}")
    # The ordinal distance is the interval one between mean ranks.
    values = (totals.cumsum() - totals / 2 if level == "ordinal" else scales.scale_of(votes.classes))[labels]
    within = (values - np.bincount(items, values)[items] / counts[items]) ** 2 * counts[items] / (counts[items] - 1)
    return float(1 - within.mean() / values.var(ddof=1))

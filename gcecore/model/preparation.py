"""From what the user passed to what training needs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ..aggregation.crowd import check_size
from ..data.annotations import Annotations, check_annotations
from ..data.features import Features, dense
from ..data.ids import encode, some
from . import selection
from .batches import Data
from .devices import Devices
from .scaling import Scaling, fit_scaling
from .settings import Settings
from .start import start_from

MOST_FEATURES = 1 << 18  # of one item
SAMPLE_ITEMS, SAMPLE_VALUES = 10_000, 1 << 23  # for the scaling. The spacing takes a fifth as many items


def prepare(
    features: Features, votes: Annotations, settings: Settings, gold: Any, weights: Any, devices: Devices
) -> tuple[Data, list[Settings]]:
    """The data, and the settings to choose among."""
    settings = _with_objective(settings).filled(shrinkage=0.2)
    if (width := math.prod(features.shape)) > MOST_FEATURES:
        raise ValueError(
            f"an item has {width:,} features, and the limit is {MOST_FEATURES:,}. "
            "Use fewer, or reduce them, as with scikit-learn's TruncatedSVD"
        )
    votes, gold, weights = _usable(votes, gold, weights, devices)
    row = settings.head_size + 2 * votes.n_classes * (settings.objective == "crowd")
    advice = "Use more devices, or the objective 'tgce'"  # a row has Adam's two moments too, in float32
    check_size("the annotators' table", votes.n_annotators // devices.size, 3 * row // 2, advice=advice)
    rows, items = features.rows_of(votes.item_ids), sum(devices.shares(votes.n_items))
    settings = settings.sized_for(items, width, devices.size)
    scaling, spacing = _survey(features, rows, items, devices)
    start = start_from(votes, gold, settings.objective == "tgce", devices)
    data = Data(features, rows, scaling, start, weights, settings.batch_size or 1, devices)
    return data, selection.candidates(settings, items, spacing)


def _survey(features: Features, rows: np.ndarray, items: int, devices: Devices) -> tuple[Scaling, float]:
    """The scaling and the spacing, from a sample of every share of the items."""
    is_sparse, rng = scipy.sparse.issparse(features.values), np.random.default_rng(0)
    most_dense = min(max(SAMPLE_VALUES // math.prod(features.shape), 50), SAMPLE_ITEMS)
    size = math.ceil((SAMPLE_ITEMS if is_sparse else most_dense) * len(rows) / items)
    parts = devices.shares(features.take(np.sort(rng.permutation(rows)[:size]), as_stored=True))
    sample = scipy.sparse.vstack(parts, "csc") if is_sparse else np.concatenate(parts)
    scaling, few = fit_scaling(sample), rng.permutation(sample.shape[0])[: min(SAMPLE_ITEMS // 5, most_dense)]
    return scaling, devices.everyone(selection.spacing(scaling(dense(sample[few])), items))[0]


def _usable(votes: Annotations, gold: Any, weights: Any, devices: Devices) -> tuple[Annotations, Any, np.ndarray]:
    """The items that have something to learn from, with their gold, and with weights whose mean is 1."""
    check_annotations(votes)
    votes.refuse_tags("training")
    if len(set(map(tuple, every := devices.shares(votes.classes)))) > 1:
        votes = votes.with_classes(encode(np.concatenate(every)).values)
    weights = np.ones(votes.n_items) if weights is None else np.asarray(weights, float)
    if weights.shape != (votes.n_items,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"weights must be a finite number, 0 or more, for each of the {votes.n_items:,} items")
    known = votes.gold_codes(gold)
    known = np.full(votes.n_items, -1) if known is None else known
    usable = ((known >= 0) | (np.diff(votes.offsets) > 0)) & (weights > 0)
    if votes.n_classes < 2 or not all(devices.shares(usable.any())):
        raise ValueError(
            "training needs votes in at least two classes, on items whose weight is not zero, "
            f"and not {votes.select(usable).n_votes} in [{some(votes.classes)}]"
        )
    gold = dict(zip(votes.item_ids[usable & (known >= 0)], votes.classes[known[usable & (known >= 0)]], strict=True))
    total, count = np.sum(devices.shares((weights[usable].sum(), usable.sum())), axis=0)
    return votes if usable.all() else votes.select(usable), gold, (weights[usable] * count / total).astype(np.float32)


def _with_objective(settings: Settings) -> Settings:
    if settings.objective == "tgce":
        return settings.filled(q=0.5)
    if settings.objective not in ("auto", "crowd"):
        raise ValueError(
            f"objective must be 'auto', 'crowd' or 'tgce', not {settings.objective!r}. The default learns each "
            "annotator's confusions, and the changelog says how to train the paper's baselines"
        )
    return replace(settings, objective="crowd").filled(q=0.0)

"""The columns of Table 3, and its four measures. Every method has the same trunk, draws and budget."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import metrics

from gcecore import model

from .. import baselines
from .sets import Draw

TRUSTED = 30
METHODS = ("DL-GOLD", "DL-MV", "DL-aggregate", "RCDNN", "DL-CL(MW)", "GCECDL", "default", f"with {TRUSTED} gold")
WITH_GOLD = [METHODS[0], METHODS[-1]]
MEASURES = ("accuracy", "balanced accuracy", "NMI", "AUC")


def measure(truth: np.ndarray, proba: np.ndarray) -> list[float]:
    """In percent. The paper's balanced accuracy is adjusted for chance."""
    guesses = proba.argmax(1)
    scores = (
        metrics.accuracy_score(truth, guesses),
        metrics.balanced_accuracy_score(truth, guesses, adjusted=True),
        metrics.normalized_mutual_info_score(truth, guesses),
        metrics.roc_auc_score(np.eye(proba.shape[1])[truth], proba),
    )
    return [100 * float(score) for score in scores]


def run(draw: Draw, settings: model.Settings, seed: int) -> Iterator[dict[str, str | float]]:
    """A result for each method. DL-aggregate and DL-CL(MW) take the default's choices, and the rest make their own."""
    (x, truth, votes, test), options = draw, {"seed": seed, "progress": False}
    fit, items = partial(model.fit, x, votes, settings, **options), votes.item_ids
    default, trusted = fit(), np.random.default_rng(seed).choice(items, TRUSTED, replace=False)
    trained = (
        baselines.on_labels(x, votes, truth[items], settings, **options),
        baselines.on_majority(x, votes, settings, **options),
        baselines.on_aggregate(x[items], votes, default),
        fit(objective="tgce", q=0.0),
        baselines.crowd_layer(x[items], votes, default),
        fit(objective="tgce"),
        default,
        fit(gold=dict(zip(trusted, truth[trusted], strict=True))),
    )
    for method, each in zip(METHODS, trained, strict=True):
        proba = model.predict_proba(each, x[test]) if isinstance(each, model.Model) else each(x[test])
        yield {"method": method, **dict(zip(MEASURES, measure(truth[test], proba), strict=True))}

"""What votes turn into when scikit-learn takes them for an array.

It has no hook for a target of another kind, and it would read the (N, R) table as R targets: `cross_val_predict`
then renumbers each annotator's answers, and returns a column for each. So the answer depends on who asks.
"""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING

import numpy as np

from .ids import objects

if TYPE_CHECKING:
    from .annotations import Annotations

_GO_BETWEENS = "gcecore.data.", "numpy.", "sklearn.utils.", "sklearn.externals."


def callers() -> Iterator[tuple[str, FrameType]]:
    """Each one's module and function, from the nearest on."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}", frame


def stand_in(votes: "Annotations") -> np.ndarray | None:
    """None unless scikit-learn is asking."""
    asker = next((name for name, _ in callers() if not name.startswith(_GO_BETWEENS)), "")
    if not asker.startswith("sklearn."):
        return None
    if asker.startswith("sklearn.model_selection._split."):  # folds are stratified by the commonest vote
        counts = np.bincount(votes.items * np.int64(votes.n_classes) + votes.labels, None, len(votes) * votes.n_classes)
        return counts.reshape(len(votes), -1).argmax(1)
    if asker.endswith(".cross_val_predict"):  # it leaves three axes alone, and takes the second for the classes
        rows = objects((votes, item) for item in range(len(votes)))
        return np.broadcast_to(rows[:, None, None], (len(votes), votes.n_classes, 1))
    raise ValueError(
        f"{asker} needs one label for each item, and these are votes. To score against them, use "
        "gcecore_bindings.sklearn.vote_scorer. Otherwise pass aggregate(votes).labels as y, and the votes "
        "to CrowdClassifier as the fit parameter `votes`"
    )


def recovered(rows: np.ndarray) -> "Annotations":
    """The votes behind some rows of what `cross_val_predict` was given."""
    return rows[0, 0, 0][0].select([item for _, item in rows[:, 0, 0]])

"""A `CrowdLoss`'s tables. After the annotators' rows come two more: the crowd's, and that of a perfect annotator.

The crowd stands in for anyone unseen. The perfect annotator casts the gold labels, which are then just votes.
"""

from collections.abc import Mapping

import numpy as np

from ..aggregation import handover
from ..aggregation.auto.common import matrices_of
from ..aggregation.crowd import check_size
from ..aggregation.result import Aggregation
from .questions import Question

type Tables[T] = Mapping[str, T]  # "shared", "bias" and "diagonal", as in `Confusions`, and then any of `HEAD`
HEAD = "reliability_weight", "reliability_bias"

CROWD, PERFECT = range(2)  # after the last annotator
CERTAIN = 30.0  # the perfect annotator's log odds of being right, and of attending
START_ATTENDING = 2.0  # everyone else's, with a head
BLOCK = 1 << 20  # numbers in the confusion matrices that are made at once


def start_of(questions: list[Question], in_features: int | None) -> dict[str, np.ndarray]:
    """Several questions have rows of their own, one after another, and nothing `shared`."""
    starts = [_start_of(question.fitted, question.is_blind, in_features) for question in questions]
    if len(starts) == 1:
        return starts[0]
    for start in starts:  # with two classes, a row of the matrix has one log odds
        shared = start.pop("shared")
        start["diagonal"] += shared.diagonal() - shared[:, ::-1].diagonal()
    return {name: np.concatenate([start[name] for start in starts]) for name in starts[0]}


def _start_of(result: Aggregation, is_blind: bool, in_features: int | None) -> dict[str, np.ndarray]:
    """Where it can, `shared` holds all that the crowd has in common, so that weight decay shrinks toward the crowd."""
    (shared, usual), rows = handover.tables_of(result, is_blind)
    size, classes = len(rows) + 2, len(usual)
    if shared is None and classes <= handover.MOST_SHARED_CLASSES:
        shared, usual = np.diag(usual), np.zeros(classes)
    confusions = handover.Norms(shared, usual).confusions(np.pad(rows, ((0, 2), (0, 0))))
    confusions.diagonal[-1] = CERTAIN
    tables = {name: table for name, table in confusions._asdict().items() if table is not None}
    if in_features is not None:
        check_size("the reliability head", size, in_features, advice="Project the features to fewer first")
        attending = np.append(np.full(size - 1, START_ATTENDING), CERTAIN)
        tables |= zip(HEAD, (np.zeros((size, in_features), np.float32), attending), strict=True)
    return {name: np.ascontiguousarray(table, np.float32) for name, table in tables.items()}


def matrices(tables: Tables[np.ndarray], rows: slice) -> np.ndarray:
    """(rows, K, K): by annotator, true class and answer."""
    return matrices_of(tables.get("shared"), tables["bias"][rows].astype(float), tables["diagonal"][rows])


def accuracies(tables: Tables[np.ndarray], priors: np.ndarray) -> np.ndarray:
    """Each annotator's chance of being right. `priors` is (questions, K): the shares of each one's classes."""
    step = max(BLOCK // priors.shape[1] ** 2, 1)
    blocks = (matrices(tables, slice(first, first + step)) for first in range(0, len(tables["bias"]), step))
    skills = np.concatenate([block.diagonal(0, 1, 2).copy() for block in blocks]).reshape(
        len(priors), -1, priors.shape[1]
    )
    return np.einsum("jrk,jk->r", skills, priors)[:-2] / len(priors)

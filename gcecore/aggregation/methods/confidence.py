"""Worker-confidence EM (Georgescu & Zhu 2013), for any number of classes.

An item's probabilities are the shares of its votes' weight. An annotator's confidence is the share of
their votes that agree with the crowd.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gcecore_kernels.cpu.em.posterior import SHARES

from ..crowd import Crowd, check_size
from ..em import Method, Parameters, hardened
from .one_coin import OneCoin, pseudo_votes


@dataclass(frozen=True)
class Confidence(Method):
    """A vote's weight is its annotator's confidence, then boosted, then times its familiarity, then corrected.

    Args:
        per_answer: one confidence for each answer that an annotator gives, the paper's discrimination.
        evaluation: "hard" counts agreement with the winning class, in equal parts if several tie. "soft" adds up
            the answers' probabilities.
        boost: "exp" for e^x, or a number p for x^p.
        familiarity: multiply by (familiarity - 1) / 6, or by 0.5 where it is missing.
        correction: replace a weight by correction[familiarity][class], for the familiarities in the table.
            True is the paper's table for the classes (No, Yes).
    """

    per_answer: bool = False
    evaluation: Literal["hard", "soft"] = "hard"
    boost: Literal["exp"] | float | None = None
    familiarity: bool = False
    correction: Any = False

    def __post_init__(self) -> None:
        if self.evaluation not in ("hard", "soft"):
            raise ValueError(f"evaluation must be 'hard' or 'soft', not {self.evaluation!r}")
        if self.boost not in (None, "exp") and (isinstance(self.boost, str) or not np.isfinite(self.boost or 0)):
            raise ValueError(f"boost must be 'exp' or a power, not {self.boost!r}")

    def starts(self, crowd: Crowd) -> Iterator[tuple[np.ndarray, Any]]:
        """Weights stay under 1, so no history could make one outweigh two. It chooses where to start instead."""
        proba = crowd.shares()
        if crowd.history.any():
            right, wrong = pseudo_votes(crowd, OneCoin.smoothing)
            OneCoin().expect(crowd, Parameters(right / (right + wrong), np.ones(crowd.n_classes)), proba)
        yield proba, None

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        if self.evaluation == "hard":
            proba = hardened(proba)
        agreement, (right, wrong) = crowd.agreement(proba), crowd.history
        overall = _share(crowd.by_annotator(agreement) + right, crowd.annotator_votes + right + wrong, 0.5)
        if not self.per_answer:
            return Parameters(overall)
        check_size("a confidence for each answer", crowd.n_annotators, crowd.n_classes, advice="Use per_answer=False")
        right, wrong = crowd.history[:, :, None] / crowd.n_classes
        votes = crowd.by_answer(crowd.cell_votes) + right + wrong
        return Parameters(_share(crowd.by_answer(agreement) + right, votes, overall[:, None]))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        weights = parameters.annotators.ravel()[crowd.places if self.per_answer else crowd.annotators]
        if self.boost == "exp":
            weights = np.exp(weights)
        elif self.boost is not None:
            weights = (weights if self.boost >= 0 else weights.clip(1e-9)) ** self.boost
        if self.familiarity:
            weights = weights * np.where(crowd.familiarity > 0, (crowd.familiarity - 1) / 6, 0.5)
        if self.correction:
            corrected = self._corrections(crowd.n_classes)[crowd.familiarity, crowd.answers]
            weights = np.where(np.isnan(corrected), weights, corrected)
        return crowd.weigh(proba, weights, link=SHARES)

    def _corrections(self, classes: int) -> np.ndarray:
        rows = self.correction
        if rows is True:
            rows = dict.fromkeys((1, 2), (0.9, 0.6)) | dict.fromkeys((4, 5, 6, 7), (0.8, 0.8))
        table = np.full((8, classes), np.nan)
        for level, row in rows.items():
            if level not in range(1, 8) or len(row) != classes or min(row) < 0:
                raise ValueError(
                    f"a correction maps a familiarity from 1 to 7 to a weight for each of the {classes} classes. "
                    "The paper's own is for two"
                )
            table[level] = row
        return table


def _share(part: np.ndarray, whole: np.ndarray, default: Any) -> np.ndarray:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), default)

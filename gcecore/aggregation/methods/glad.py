"""GLAD (Whitehill et al. 2009): a vote is right with chance σ(α β), for its annotator's ability α and item's ease β.

α and log β have the paper's N(1, 1) priors. The M step is one bounded Newton step on each side: the
logistic curve bends by at most 1/4, so a step can only raise the objective, and needs no line search.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.special import logistic_sums

from ..crowd import Crowd
from ..em import Method, Parameters

TYPICAL_EASE = math.e  # of an item before any vote, and of those behind an annotator's history


@dataclass(frozen=True)
class Glad(Method):
    tol = 1e-3

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Any, last: Parameters | None) -> Parameters:
        ability, _, ease = last or (np.ones(crowd.n_annotators), None, np.ones(crowd.n_items))
        right, earlier = crowd.history[0], crowd.history.sum(0)
        expected, square, _ = map(crowd.in_part, logistic_sums(crowd.by_cell, ability[crowd.annotators], ease))
        slope = crowd.by_annotator(crowd.agreement(proba * ease[:, None]) - expected) + (1 - ability)
        slope += TYPICAL_EASE * (right - earlier * (1 + np.tanh(TYPICAL_EASE * ability / 2)) / 2)
        ability = ability + slope / ((crowd.by_annotator(square) + earlier * TYPICAL_EASE**2) / 4 + 1)

        expected, square, _ = logistic_sums(crowd.votes, ease, ability[crowd.annotators], crowd.parts)
        slope, bend = (np.einsum("nk,nk->n", proba, crowd.sums(ability[crowd.annotators])) - expected, square / 4)
        off_prior = np.log(ease) - 1
        step = ((slope * ease - off_prior) / (bend * ease**2 + 1)).clip(-0.5, 0.5)  # in log β
        moved = ease * np.expm1(step)
        gain = moved * (slope - bend * moved / 2) - step * (off_prior + step / 2)
        return Parameters(ability, None, np.where(gain > 0, ease + moved, ease))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        ability, _, ease = parameters
        ease = np.full(crowd.n_items, TYPICAL_EASE) if ease is None else ease
        shifts = crowd.in_part(np.full(len(crowd.answers), math.log(crowd.n_classes - 1)))
        return crowd.weigh(proba, ability[crowd.annotators], scales=ease, shifts=shifts)

    def objective(self, crowd: Crowd, parameters: Parameters, priors: Any, proba: np.ndarray, evidence: float) -> float:
        (ability, _, ease), (right, wrong) = parameters, crowd.history
        softplus = logistic_sums(crowd.votes, ease, ability[crowd.annotators], crowd.parts)[2].sum()
        history = (right * TYPICAL_EASE * ability - (right + wrong) * np.logaddexp(0, TYPICAL_EASE * ability)).sum()
        return evidence - softplus + history - (((ability - 1) ** 2).sum() + ((np.log(ease) - 1) ** 2).sum()) / 2

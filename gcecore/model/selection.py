"""Choosing the regularisation, the stopping point and TGCE's q, from votes alone.

The training loss cannot make these choices: it falls whenever the model learns its votes by heart. So a
candidate is scored by how often its class agrees with the votes on items that it did not train on.
Candidates come in order of preference, and a later one must be clearly better to win.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.runtime.threads import get_num_threads

from .settings import Settings
from .step import MOST_NOISE
from .training import Task, begin, is_clearly_below, stopping_epoch, train

Q_GRID = (0.5, 0.75, 0.1, 0.4, 0.3, 0.2, 0.001)  # the paper's. The first three span it
SHARP = {"dropout": 0.1, "input_noise": 0.0, "l2": 1e-5}  # the other choice to `smooth`
SHRINKAGE = {"confusion": 0.02, "crowd-layer": 0.0}
WIN_ERRORS = 2.0
THREADS = min(get_num_threads(), 4)  # one small network cannot fill the cores
MAX_ITEMS = 4_000  # a larger set is sampled
ENOUGH_HELD_OUT = 400  # items; a smaller set takes turns in several folds


class Trial(NamedTuple):
    settings: Settings
    scores: np.ndarray  # by held-out item
    epochs: int

    def __str__(self) -> str:
        s = self.settings
        q = "" if s.q is None else f", q {s.q}"
        return (
            f"{s.objective}{q}, dropout {s.dropout}, input noise {s.input_noise}: "
            f"agrees with {self.scores.mean():.1%} of held-out votes"
        )


def smooth(items: int, spacing: float) -> dict[str, float]:
    """Regularisation that suits how sparse the data is: noise nearly bridges the gaps between items."""
    noise = round(min(0.75 * spacing, MOST_NOISE), 2)
    return {"dropout": round(0.1 + 0.4 * noise, 2), "input_noise": noise, "l2": min(2e-3, 2 / items)}


def complete(settings: Settings, strength: dict[str, float]) -> Settings:
    """With the preferred value wherever there is still a choice."""
    settings = settings.filled(**strength, shrinkage=SHRINKAGE.get(settings.objective, 0.2))
    return settings.filled(q=Q_GRID[0]) if settings.objective == "tgce" else settings


def select(
    settings: Settings,
    strength: dict[str, float],
    task_of: Callable[[np.ndarray, np.ndarray], Task],
    items: np.ndarray,
    on_run: Callable[[], object],
) -> tuple[list[Trial], Trial]:
    """`task_of(items, held_out)` makes a task. Returns every trial, and the winner."""
    items = np.random.default_rng(settings.seed).permutation(items)[:MAX_ITEMS]
    size = math.ceil(settings.held_out * len(items))
    folds = [slice(start, start + size) for start in range(0, min(len(items), ENOUGH_HELD_OUT), size)]
    trials: dict[Settings, Trial] = {}

    def scores_of(candidate: Settings, fold: slice) -> np.ndarray:
        task = task_of(np.delete(items, fold), items[fold])
        return train(task, candidate, begin(task, candidate), may_stop=False).scores

    def best_of(candidates: list[Settings]) -> Trial:
        new = [candidate for candidate in candidates if candidate not in trials]
        with ThreadPoolExecutor(THREADS) as threads:
            try:
                runs = {
                    (candidate, place): threads.submit(scores_of, candidate, fold)
                    for place, fold in enumerate(folds)
                    for candidate in new
                }
                for _ in as_completed(runs.values()):
                    on_run()
            finally:
                threads.shutdown(cancel_futures=True)
        for candidate in new:
            scores = np.hstack([runs[candidate, place].result() for place in range(len(folds))])
            epochs = stopping_epoch(scores)
            trials[candidate] = Trial(candidate, scores[epochs - 1], epochs)
        tried = [trials[candidate] for candidate in candidates]
        top = max(tried, key=lambda x: x.scores.sum())
        return next(x for x in tried if not is_clearly_below(x.scores, top.scores, WIN_ERRORS))

    best = best_of([complete(settings, each) for each in (strength, SHARP)])
    if best.settings.objective == "tgce" and settings.q is None:
        grid = [replace(best.settings, q=q) for q in Q_GRID]
        best = best_of(grid[:3])
        if best.settings.q == Q_GRID[2]:
            best = best_of(grid)
    return list(trials.values()), best

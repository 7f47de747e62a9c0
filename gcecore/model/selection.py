"""Choosing the strength of regularisation and the stopping point, from votes alone.

The training loss cannot make these choices: it falls whenever the model learns its votes by heart. So a
candidate is scored on items that it did not train on.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.runtime.threads import get_num_threads

from .batches import Data
from .settings import STEPS, Settings
from .training import Learned, begin, is_clearly_below, stretch_of, train

STRENGTHS = 1.0, 0.2  # the second must be clearly better to win
WIN_ERRORS = 2.0
LEAST_HELD_OUT, MOST_HELD_OUT = 120, 1_000  # items. A small set takes turns in several folds
LARGE = 20_000  # items. A larger set's trials are short, and its own run finds where to stop
USUAL_TWINS = 5  # an item with so many exact copies will be met again, so there is no gap to bridge


class Trial(NamedTuple):
    settings: Settings
    merits: np.ndarray  # by held-out item
    epochs: int
    reason: str
    stretch: float


def spacing(sample: np.ndarray, items: int) -> float:
    """Among so many items: from one to the nearest other, in standard deviations of one feature."""
    x = sample.reshape(len(sample), -1)
    squares = np.vecdot(x, x)[:, None]
    distances = squares - 2 * x @ x.T + squares.T
    is_twin = distances <= 1e-5 * squares  # but for rounding
    nearest = np.where(is_twin.sum(1) > min(USUAL_TWINS, len(x) - 1), 0, np.where(is_twin, np.inf, distances).min(1))
    crowding = (len(x) / items) ** 0.25  # the whole set lies closer together than its sample
    return math.sqrt(np.median(nearest) / x.shape[1]) * crowding


def candidates(settings: Settings, items: int, spacing: float) -> list[Settings]:
    """Regularisation in step with how far apart the items lie. For text embeddings the spacing is about 1."""
    choices = [
        settings.filled(
            input_noise=round(noise, 2),
            dropout=round(min(0.2 + 0.45 * noise, 0.5), 2),
            l2=3 * max(noise, 0.02) / max(items, 1_000),
        )
        for noise in (strength * min(1.1 * spacing**1.5, 1) for strength in STRENGTHS)
    ]
    return list(dict.fromkeys(choices))


def folds(data: Data, settings: Settings) -> list[tuple[np.ndarray, np.ndarray]]:
    """(the items to train on, those to hold out), of this process's share."""
    order, size = np.random.default_rng(settings.seed).permutation(len(data.rows)), data.n_items
    share = min(settings.held_out, MOST_HELD_OUT / size)
    count = max(1, min(math.ceil(LEAST_HELD_OUT / (share * size)), int(1 / share)))
    parts = np.split(order, np.arange(1, count + 1) * min(math.ceil(share * len(order)), len(order) - 1))
    return [(order[~np.isin(order, part)], part) for part in parts[:count]]


def select(data: Data, choices: list[Settings], on_run: Callable[[], object]) -> tuple[list[Trial], Trial]:
    """Every trial, and the winner."""
    splits, is_stopped = folds(data, choices[0]), Event()

    def run(settings: Settings, items: np.ndarray, held_out: np.ndarray) -> Learned | None:
        if data.n_items > LARGE:
            epochs = STEPS / data.steps(items)
            items = items[: math.ceil(epochs * len(items))]
            settings = replace(settings, max_epochs=min(math.ceil(epochs), settings.max_epochs or 1))
        for progress in train(data, items, held_out, settings, begin(data, settings)):  # noqa: B007
            if is_stopped.is_set():
                return None
        on_run()
        return progress and progress.kept

    # One small network cannot fill the cores. Runs on several devices must keep in step, so they take turns.
    threads = ThreadPoolExecutor(min(get_num_threads(), 4) if data.devices.mesh is None else 1)
    try:
        runs = [[threads.submit(run, settings, *split) for split in splits] for settings in choices]
        learned = [[result for each in row if (result := each.result())] for row in runs]
    finally:
        is_stopped.set()
        threads.shutdown(wait=False, cancel_futures=True)

    votes = sum(data.devices.shares(sum(np.diff(data.start.votes.offsets)[part].sum() for _, part in splits)))
    trials = []
    for settings, results in zip(choices, learned, strict=True):
        merits, agreeing, *_ = scores = np.hstack([result.scores for result in results])
        outcome = f"agrees with {agreeing.sum() / max(votes, 1):.1%} of {votes:,} held-out votes"
        reason = f"dropout {settings.dropout}, input noise {settings.input_noise}: {outcome}"
        epochs = int(np.median([result.epochs for result in results]))
        trials.append(Trial(settings, merits, epochs, reason, stretch_of(scores)))
    return trials, trials[-1 if is_clearly_below(trials[0].merits, trials[-1].merits, WIN_ERRORS) else 0]

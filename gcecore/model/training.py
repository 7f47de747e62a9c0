"""One run of training, with every setting known."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from . import network, step
from .batches import Data, prefetched
from .devices import COPIED, local
from .prediction import run_network
from .rows import Table
from .settings import Settings

STOP_ERRORS = 3.0  # the best of many epochs is partly luck


class Learned(NamedTuple):
    """What a model keeps of a run."""

    params: Any
    rows: Any  # this process's part of the table
    epochs: int
    # By held-out item: the merit of its prediction, and the votes that agree with it.
    # Ratings have two more rows: the level that is predicted, and the aggregate's.
    scores: np.ndarray


class Progress(NamedTuple):
    """All that a run needs to go on from the end of an epoch."""

    state: step.State
    epochs: int
    best: np.ndarray  # the held-out merits of the best epoch so far
    kept: Learned | None  # the last epoch that was not clearly below that


def is_clearly_below(scores: np.ndarray, others: np.ndarray, errors: float) -> bool:
    """Whether the mean score is lower by more than this many standard errors of the paired difference."""
    gaps = others - scores
    return bool(len(gaps) and gaps.mean() > errors * gaps.std() / math.sqrt(len(gaps)))


_init = jax.jit(network.init, static_argnums=(1, 2, 3, 4))


def begin(data: Data, settings: Settings) -> Progress:
    key = jax.random.key(settings.seed, impl="rbg")  # the default generator takes a second to compile
    params = local(_init(key, settings.trunk, data.features.shape, data.start.votes.n_classes, settings.head_size))
    if data.start.levels is not None:  # a bell curve, as under `CrowdLoss`
        params["classes"]["bias"] = -(data.start.levels**2)
    zeros, devices = jax.tree.map(np.zeros_like, params), data.devices
    values: Any = np.zeros(
        (len(devices.mine), data.table_rows, settings.head_size + data.start.rows.shape[1]), np.float32
    )
    for part, place in zip(values, devices.mine, strict=True):
        rows = data.start.rows[place :: devices.size]
        part[: len(rows), settings.head_size :] = rows
    values = values.reshape(-1, values.shape[2])
    table = Table._make((values, np.zeros((len(values), 2, values.shape[1]), np.float32)))
    return Progress(step.State(params, step.Moments(np.int32(0), zeros, zeros), table), 0, np.zeros(0), None)


def train(
    data: Data, items: np.ndarray, held_out: np.ndarray, settings: Settings, progress: Progress, last: int | None = None
) -> Iterator[Progress | None]:
    """Go on until the epoch `last` or `max_epochs`, or until the held-out score has stayed clearly below its best.

    It yields after every block, so that it can be stopped: the progress if an epoch has ended, and otherwise None.
    """
    assert settings.max_epochs and settings.patience
    devices, steps, last = data.devices, data.steps(items), last or settings.max_epochs
    sizes = steps * settings.max_epochs, sum(devices.shares(len(items))) / steps, data.votes_an_item
    numbers = np.array([*(getattr(settings, name) for name in step.Knobs._fields[:7]), *sizes], np.float32)
    start = np.bool_(data.start.is_trusted), data.start.norms, data.start.levels
    knobs = devices.place(step.Knobs._make((*numbers, *start)), COPIED)
    state = step.State._make(devices.place(*pair) for pair in zip(progress.state, step.LAYOUT, strict=True))
    _, epochs, best, kept = progress
    del progress, _
    train_block, is_scored = step.block_trainer(settings.trunk, devices), any(devices.shares(len(held_out)))

    rounds = [range(first, min(first + data.round_epochs, last)) for first in range(epochs, last, data.round_epochs)]
    blocks = prefetched(block for part in rounds for block in data.round(items, steps, part, settings.seed))
    for part in rounds:
        if kept and part.start - kept.epochs >= settings.patience:
            break
        for count, block in islice(blocks, math.ceil(steps * len(part) / data.block_steps)):
            state, loss = train_block(state, data.placed(block), count, knobs)
            if not math.isfinite(loss):
                raise FloatingPointError(
                    f"training diverged in epoch {part.stop}: the loss or a weight became {float(loss)}. "
                    f"Lower the learning rate, which is {settings.learning_rate}"
                )
            yield None
        # In the warm-up and for a while after, a model agrees with the votes whether or not they are right.
        if part.stop == last or (is_scored and part.stop >= 2 * step.WARM_UP * settings.max_epochs):
            scores = np.hstack(devices.shares(_scores(data, held_out, params := local(state.params), settings)))
            best = scores[0] if kept is None or scores[0].sum() > best.sum() else best
            if not is_clearly_below(scores[0], best, STOP_ERRORS):
                kept = Learned(params, local(state.table.values), part.stop, scores)
        yield Progress(state, part.stop, best, kept)


def _scores(data: Data, items: np.ndarray, params: Any, settings: Settings) -> np.ndarray:
    start, levels = data.start, data.start.levels
    if not len(items):
        return np.zeros((2 if levels is None else 4, 0))
    parts = (run_network(params, settings.trunk, data.inputs(part)) for part in data.features.blocks(items))
    logits, votes = np.concatenate([x.class_logits for x in parts]), start.votes.select(items)
    guesses = logits.argmax(1)
    agreeing = np.bincount(votes.items, votes.labels == guesses[votes.items], len(items))
    rated = [] if levels is None else [softmax(logits, axis=1) @ levels, start.targets[items] @ levels]
    return np.array([start.merits[items, guesses] * data.weights[items], agreeing, *rated])


def stretch_of(scores: np.ndarray) -> float:
    """What to multiply a rating's score by, since regularisation draws predictions toward the mean.

    It is the slope of the held-out items' values on the predictions, shrunk toward 1 by its own doubt.
    """
    if len(scores) < 4 or scores.shape[1] < 2:
        return 1.0
    predicted, voted = scores[2:] - scores[2:].mean(1, keepdims=True)
    doubt = (voted - predicted).var() + 1e-9
    return float(max((predicted @ voted + doubt) / (predicted @ predicted + doubt), 0))

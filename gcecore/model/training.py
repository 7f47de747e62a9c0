"""One run of training, with every setting known."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from . import devices, step
from .batches import Data, prefetched
from .objectives import MATRIX_LOSSES, row_width
from .prediction import run_network
from .settings import Settings

STOP_ERRORS = 3.0


class Task(NamedTuple):
    """What to learn from, and what to score on."""

    data: Data
    items: np.ndarray
    held_out: np.ndarray
    agreement: np.ndarray  # (held-out items, K): what predicting each class would score
    targets: np.ndarray | None


class Progress(NamedTuple):
    """All that a run needs to go on from the end of an epoch."""

    state: step.State
    losses: np.ndarray  # by epoch
    scores: np.ndarray  # by epoch and held-out item
    kept: Any  # the parameters, table and any rows of the best epoch so far, unless that is the last


def is_clearly_below(scores: np.ndarray, others: np.ndarray, errors: float) -> bool:
    """Whether the mean score is lower by more than this many standard errors of the paired difference."""
    gaps = others - scores
    return bool(len(gaps) and gaps.mean() > errors * gaps.std() / math.sqrt(len(gaps)))


def stopping_epoch(scores: np.ndarray) -> int:
    """The last epoch, from 1, that is not clearly below the best. The best of many is partly luck."""
    best = scores[scores.sum(1).argmax()]
    return next(
        epoch for epoch in range(len(scores), 0, -1) if not is_clearly_below(scores[epoch - 1], best, STOP_ERRORS)
    )


def kind_of(settings: Settings) -> str:
    if settings.objective in ("tgce", "rcdnn"):
        return "tgce"
    return settings.objective if settings.objective in ("crowd", *MATRIX_LOSSES) else "targets"


def begin(task: Task, settings: Settings) -> Progress:
    votes, shape = task.data.votes, task.data.features.values.shape[1:]
    sizes = votes.n_classes, votes.n_annotators, settings.head_size
    state = step.start(settings.seed, settings.trunk, shape, *sizes, kind_of(settings))
    return Progress(state, np.zeros(0), np.zeros((0, len(task.held_out)), np.float32), None)


def train(
    task: Task,
    settings: Settings,
    progress: Progress,
    *,
    epochs: int | None = None,
    may_stop: bool = True,
    mesh: Any = None,
    on_round: Callable[[Progress], None] = lambda _: None,
) -> Progress:
    """Go on until `epochs`, or `max_epochs`, or until the held-out score has stayed clearly below its best."""
    assert settings.max_epochs and settings.patience
    data, kind, steps = task.data, kind_of(settings), math.ceil(len(task.items) / task.data.batch_size)
    values = (getattr(settings, name) for name in step.Knobs._fields[1:-1])
    knobs = step.Knobs._make((settings.q or 0, *values, steps * settings.max_epochs))
    knobs = devices.replicate(jax.device_put(jax.tree.map(np.float32, knobs)), mesh)
    state, losses, scores, kept = progress._replace(state=devices.replicate(progress.state, mesh))
    held_out, last = data.inputs(task.held_out), epochs or settings.max_epochs
    rounds = [
        range(first, min(first + data.round_epochs, last)) for first in range(len(losses), last, data.round_epochs)
    ]
    options = task.targets, kind != "tgce", settings.seed
    blocks: Any = (block for part in rounds for block in data.round(task.items, part, *options))
    blocks = prefetched(blocks) if may_stop else blocks  # trials already run side by side
    for part in rounds:
        if kept and len(scores) - stopping_epoch(scores) >= settings.patience:
            break
        before, total = kept or (_copy(state) if may_stop and scores.size else None), 0.0
        for count, block in islice(blocks, math.ceil(steps * len(part) / data.block_steps)):
            state, loss = step.train_block(state, devices.shard(block, mesh), count, knobs, settings.trunk, kind)
            if not math.isfinite(total := total + float(loss)):
                raise FloatingPointError(
                    f"training diverged in epoch {part.stop}: the loss or a weight became {total}. "
                    f"Lower the learning rate, which is {settings.learning_rate}"
                )
        losses = np.append(losses, [total / (steps * len(part))] * len(part))
        if len(held_out):
            outputs = run_network(devices.local(state.params), settings.trunk, held_out)
            score = task.agreement[np.arange(len(held_out)), outputs.class_logits.argmax(1)]
            # In the warm-up and for a while after, a model agrees with the votes whether or not they are right.
            score *= kind != "crowd" or len(losses) >= 2 * step.WARM_UP * settings.max_epochs
            scores = np.vstack([scores, *[score] * len(part)])
            kept = before if before and stopping_epoch(scores) < len(scores) else None
        on_round(Progress(state, losses, scores, kept))
    return Progress(state, losses, scores, kept)


def learned(state: step.State) -> Any:
    """What a model keeps of a state. Only the crowd loss's rows are among it."""
    rows, width = state.rows and state.rows.values, row_width("crowd", len(state.params["classes"]["bias"]))
    return state.params, state.table.values, rows if rows is not None and rows.shape[1] == width else None


def _copy(state: step.State) -> Any:
    return jax.tree.map(np.array, devices.local(learned(state)))


def result_of(progress: Progress) -> tuple[Any, np.ndarray, np.ndarray | None, int]:
    """What a run has `learned` by the epoch that it ends with, and that epoch."""
    params, table, rows = progress.kept or _copy(progress.state)
    return params, table, rows, stopping_epoch(progress.scores) if progress.scores.size else len(progress.losses)

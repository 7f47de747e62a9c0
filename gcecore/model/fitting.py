"""`fit`: from features and votes to a model, with every choice made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from tqdm.auto import tqdm

from ..data.annotations import Annotations
from ..data.features import as_features
from ..data.scales import scale_of
from . import selection
from .archive import Source
from .batches import Data
from .checkpoints import Checkpoints
from .devices import Devices
from .prediction import Model
from .preparation import prepare
from .settings import Settings
from .training import Learned, begin, stretch_of, train

MIN_ITEMS_TO_CHOOSE = 30


def fit(
    features: Any,
    votes: Annotations,
    settings: Settings | None = None,
    *,
    gold: Mapping[Any, Any] | None = None,
    weights: ArrayLike | None = None,
    progress: bool | None = None,
    checkpoint: Source | None = None,
    checkpoint_seconds: float = 60,
    devices: Any = None,
    sharded: bool = False,
    **changes: Any,
) -> Model:
    """Train a classifier, and each annotator's reliability as a function of the input, on a crowd's votes.

    Args:
        features: `Features`, joined to the votes by item id; or an array or a sparse matrix, whose row numbers
            are the ids. NaN is a missing value.
        settings: see `Settings`. Its fields may also be given here by name.
        gold: trusted classes for some items, by item id.
        weights: what each item counts for, in the order of `votes.item_ids`.
        progress: whether to show a bar. By default, when standard error is a terminal.
        checkpoint: a file to save the run in, and to resume it from if it exists.
        devices: JAX devices to split each batch and the annotators' table over, such as `jax.devices()`.
            Under `jax.distributed`, every process makes the call.
        sharded: whether each process passes only its own share of the items, with their votes and gold.
    """
    settings, hidden = replace(settings or Settings(), **changes), None if progress is None else not progress
    data, choices = prepare(as_features(features), votes, settings, gold, weights, Devices.of(devices, sharded))
    settings, last, stretch, trials = choices[0], None, 1.0, list[selection.Trial]()
    items, held_out = np.arange(len(data.rows)), np.arange(0)
    if settings.held_out and data.n_items >= MIN_ITEMS_TO_CHOOSE:
        with tqdm(desc="choosing", unit=" runs", disable=hidden, leave=False) as bar:
            trials, (settings, _, last, _, stretch) = selection.select(data, choices, bar.update)
        if data.n_items > selection.LARGE:
            (items, held_out), last = selection.folds(data, settings)[0], None

    saver = None if checkpoint is None else Checkpoints(checkpoint, checkpoint_seconds, data, settings)
    state = begin(data, settings) if saver is None else saver.resume(begin(data, settings))
    run = filter(None, train(data, items, held_out, settings, state, last))
    with tqdm(desc="training", unit=" epochs", total=last or settings.max_epochs, disable=hidden) as bar:
        for state in run:
            bar.update(state.epochs - bar.n)
            if saver is not None:
                saver.offer(state)
    kept = state.kept
    del state  # Adam's moments make room for the whole table
    assert kept
    head = kept.params["classes"]
    head["weight"] = head["weight"] * np.float32(stretch_of(kept.scores) if len(held_out) else stretch)
    return _model(data, kept, settings, tuple(trial.reason for trial in trials))


def _model(data: Data, kept: Learned, settings: Settings, reasons: tuple[str, ...]) -> Model:
    votes, norms, size = data.start.votes, data.start.norms, data.devices.size
    rows = np.concatenate(data.devices.everyone(kept.rows)).reshape(size, data.table_rows, -1).swapaxes(0, 1)
    table, rows = np.split(rows.reshape(size * data.table_rows, -1)[: votes.n_annotators], [settings.head_size], 1)
    confusions = norms and norms.confusions(np.pad(rows, ((0, 1), (0, 0))))
    about = data.features.shape, data.features.columns, votes.classes, votes.annotator_ids
    scale = scale_of(votes.classes) if votes.kind == "ratings" else None
    return Model(kept.params, table.copy(), data.scaling, *about, settings, kept.epochs, reasons, confusions, scale)

"""`fit`: from features and votes to a model, with every choice made."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax.sharding import Mesh
from tqdm.auto import tqdm

from ..aggregation.api import aggregate
from ..aggregation.crowd import check_size
from ..aggregation.em import hardened
from ..data.annotations import Annotations
from ..data.features import as_features
from ..data.ids import some
from . import selection
from .archive import Source
from .batches import Data
from .checkpoints import Checkpoints
from .neighbours import spacing
from .objectives import confusions_of, row_width
from .prediction import Model
from .scaling import fit_scaling
from .settings import Settings
from .training import Progress, Task, begin, result_of, train

MIN_ITEMS_TO_CHOOSE = 30
MAX_HELD_OUT = 5_000


def fit(
    features: Any,
    votes: Annotations,
    settings: Settings | None = None,
    *,
    gold: Mapping[Any, Any] | None = None,
    progress: bool | None = None,
    checkpoint: Source | None = None,
    checkpoint_seconds: float = 60,
    devices: Any = None,
    **changes: Any,
) -> Model:
    """Train a classifier, and each annotator's reliability as a function of the input, on a crowd's votes.

    Args:
        features: `Features`, joined to the votes by item id; or an array, whose row numbers are the ids.
        settings: see `Settings`. Its fields may also be given here by name.
        gold: trusted classes for some items, by item id.
        progress: whether to show a bar. By default, when standard error is a terminal.
        checkpoint: a file to save the run in, and to resume it from if it exists.
        devices: JAX devices to split each batch over, such as `jax.devices()`. Under `jax.distributed`,
            every process makes the same call.
    """
    settings, features = replace(settings or Settings(), **changes), as_features(features)
    settings = replace(settings, objective="crowd") if settings.objective == "auto" else settings
    votes, known = _usable(votes, settings, gold)
    settings = settings.sized_for(votes.n_items)
    mesh = None if devices is None else Mesh(np.array(devices), ("items",))
    assert settings.batch_size
    if mesh is not None and settings.batch_size % mesh.size:
        raise ValueError(f"batch_size, {settings.batch_size}, must be a multiple of the {mesh.size} devices")
    rows = features.rows_of(votes.item_ids)
    data = Data(features, rows, fit_scaling(features, rows), votes, settings.batch_size)

    needs_spacing = None in (settings.dropout, settings.input_noise)
    strength = selection.smooth(votes.n_items, spacing(data) if needs_spacing else 0.0)
    task_of = partial(_task, data, _targets(votes, settings.objective, known), settings.objective == "gold")
    items, trials = np.arange(votes.n_items), list[selection.Trial]()

    disable, epochs, held_out = None if progress is None else not progress, None, items[:0]
    if settings.held_out and len(items) >= MIN_ITEMS_TO_CHOOSE:
        with tqdm(desc="choosing", unit=" runs", disable=disable, leave=False) as bar:
            trials, chosen = selection.select(settings, strength, task_of, items, bar.update)
        settings = chosen.settings
        if len(items) <= selection.MAX_ITEMS:  # train again on every item, as far as the folds went
            epochs = chosen.epochs
        else:
            items = np.random.default_rng(settings.seed).permutation(items)
            held_out, items = np.split(items, [min(math.ceil(settings.held_out * len(items) / 4), MAX_HELD_OUT)])
    else:
        settings = selection.complete(settings, strength)

    task = task_of(items, held_out)
    saver = None if checkpoint is None else Checkpoints(checkpoint, checkpoint_seconds, task, settings)
    start = begin(task, settings) if saver is None else saver.resume(begin(task, settings))
    with tqdm(
        desc="training", unit=" epochs", initial=len(start.losses), total=epochs or settings.max_epochs, disable=disable
    ) as bar:

        def on_round(state: Progress) -> None:
            bar.set_postfix(loss=state.losses[-1], refresh=False)
            bar.update(len(state.losses) - bar.n)
            if saver is not None:
                saver.offer(state)

        end = train(task, settings, start, epochs=epochs, mesh=mesh, on_round=on_round)
    params, table, rows, epochs = result_of(end)
    shared = params.pop("shared", None)
    confusions = None if rows is None else confusions_of(shared, np.pad(rows, ((0, 1), (0, 0))))
    about = features.values.shape[1:], features.columns, votes.classes, votes.annotator_ids
    return Model(params, table, data.scaling, *about, settings, epochs, tuple(map(str, trials)), confusions)


def _usable(votes: Annotations, settings: Settings, gold: Mapping[Any, Any] | None) -> tuple[Annotations, Any]:
    """The items that have something to learn from, and their gold codes."""
    if not isinstance(votes, Annotations):
        raise TypeError(
            f"votes must be Annotations, not {type(votes).__name__}: see Annotations.from_frame and from_dense"
        )
    if votes.n_classes < 2 or not votes.n_votes:
        raise ValueError(
            f"training needs votes in at least two classes, not {votes.n_votes} in [{some(votes.classes)}]"
        )
    width = 3 * row_width(settings.objective, votes.n_classes) // 2  # with Adam's moments, and in float32
    check_size("the annotators' confusions", votes.n_annotators, width, advice="Use the objective 'tgce'")
    known = votes.gold_codes(gold)
    if known is None and settings.objective == "gold":
        raise ValueError("the objective 'gold' needs gold")
    is_known = np.zeros(votes.n_items, bool) if known is None else known >= 0
    usable = is_known if settings.objective == "gold" else is_known | (np.diff(votes.offsets) > 0)
    return (votes, known) if usable.all() else (votes.select(usable), None if known is None else known[usable])


def _targets(votes: Annotations, objective: str, known: np.ndarray | None) -> np.ndarray | None:
    """Class probabilities to train on, times a weight: from an aggregate if that is the objective, and from gold."""
    targets = None
    if objective == "aggregate":
        targets = aggregate(votes).proba
    elif objective == "majority":
        targets = hardened(aggregate(votes, "majority").proba)
    if known is not None:  # a few trusted labels weigh as much as a tenth of the items, within reason
        weight = np.float32(np.clip(0.1 * len(known) / np.count_nonzero(known >= 0), 1, 10))
        trusted = weight * (known[:, None] == np.arange(votes.n_classes))
        targets = np.where(known[:, None] >= 0, trusted, 0 if targets is None else targets)
    return None if targets is None else targets.astype(np.float32, copy=False)


def _task(data: Data, targets: np.ndarray | None, is_gold: bool, items: np.ndarray, held_out: np.ndarray) -> Task:
    if is_gold and targets is not None:
        return Task(data, items, held_out, targets[held_out], targets)
    votes, held = data.votes, data.votes.select(held_out)
    agreement = np.zeros((len(held_out), votes.n_classes), np.float32)
    np.add.at(agreement, (held.items, held.labels), votes.n_items / votes.n_votes)
    return Task(data, items, held_out, agreement, targets)

"""Saving a run between epochs, so that a killed one goes on to the same result. Each process has its own file."""

import hashlib
import math
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from . import archive
from .archive import Source
from .batches import Data
from .devices import local
from .settings import Settings
from .storage import describe
from .training import Learned, Progress

VERSION = 3


def _digest(data: Data, settings: Settings) -> str:
    start, digest = data.start, hashlib.sha256(repr((describe(settings), data.devices.size)).encode())
    for array in (
        start.votes.offsets,
        start.votes.annotators,
        start.votes.labels,
        start.targets,
        start.pulls,
        data.weights,
        () if start.levels is None else start.levels,
    ):
        digest.update(np.ascontiguousarray(array).data)
    for items in data.features.blocks(np.arange(len(data.rows))):
        digest.update(data.inputs(items).data)
    return digest.hexdigest()


class Checkpoints:
    def __init__(self, path: Source, seconds: float, data: Data, settings: Settings) -> None:
        self._devices, self._seconds, self._last = data.devices, seconds, -math.inf
        self._path = Path(f"{Path(path)}.{place}" if (place := data.devices.mine.start) else path)
        self._run = _digest(data, settings)

    def resume(self, fresh: Progress) -> Progress:
        progress: Progress | None = fresh
        if self._path.exists():
            version, saved = archive.read(self._path, "checkpoint", VERSION)
            progress = _restarted(fresh, saved["state"]) if version < VERSION else self._resumed(fresh, saved)
        if len(set(self._devices.everyone(progress and progress.epochs))) > 1 or progress is None:
            raise ValueError(
                f"the checkpoint {self._path} is of a run with other data or settings: remove it, or name another"
            )
        return progress

    def _resumed(self, fresh: Progress, saved: dict[str, Any]) -> Progress | None:
        if saved["run"] != self._run:
            return None
        kept = saved["kept"] and Learned(_like(fresh.state.params, saved["kept"][0]), *saved["kept"][1:])
        return Progress(_like(fresh.state, saved["state"]), saved["epochs"], saved["best"], kept)

    def offer(self, progress: Progress) -> None:
        """Save at the first chance, and then whenever the last checkpoint is old enough."""
        if self._devices.everyone(time.monotonic() - self._last >= self._seconds)[0]:
            kept = progress.kept and [jax.tree.leaves(progress.kept.params), *progress.kept[1:]]
            content = progress._asdict() | {"state": jax.tree.leaves(local(progress.state)), "kept": kept}
            with archive.writing(self._path, "checkpoint", VERSION, content | {"run": self._run}):
                self._devices.everyone(None)  # no file is replaced until all are written
            self._last = time.monotonic()


def _like(tree: Any, leaves: list[np.ndarray]) -> Any:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _restarted(fresh: Progress, leaves: list[np.ndarray]) -> Progress | None:
    """Formats 1 and 2 are of other recipes, so their network and reliability table become the start of a new run."""
    wanted, width = jax.tree.leaves(fresh.state.params), len(fresh.state.params["common"])
    count = next(place for place, leaf in enumerate(leaves) if not leaf.shape)  # the parameters end at Adam's count
    params, table = leaves[:count], leaves[3 * count + 1]
    if count > len(wanted):
        del params[5]  # the confusions' shared matrix
    if [x.shape for x in (*params, table)] != [x.shape for x in (*wanted, fresh.state.table.values[:, :width])]:
        return None
    warnings.warn("the checkpoint is of an earlier recipe, so training starts again from its weights", stacklevel=4)
    fresh.state.table.values[:, :width] = table
    return fresh._replace(state=fresh.state._replace(params=_like(fresh.state.params, params)))

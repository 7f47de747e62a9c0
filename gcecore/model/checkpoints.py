"""Saving a run between epochs, so that a killed one goes on to the same result."""

import hashlib
import math
import time
from pathlib import Path

import jax
import numpy as np

from . import archive, devices
from .archive import Source
from .settings import Settings
from .storage import describe
from .training import Progress, Task, learned

VERSION = 2


def _digest(task: Task, settings: dict[str, object]) -> str:
    data, digest = task.data, hashlib.sha256(repr(settings).encode())
    votes = data.votes.offsets, data.votes.annotators, data.votes.labels
    for array in (*votes, data.rows, *data.scaling, task.items, task.targets):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _digests_of_version_1(task: Task, settings: dict[str, object]) -> list[str]:
    """Its settings had a third field, `anchor`, with one of two defaults."""
    first = {name: settings[name] for name in ("objective", "q")}
    return [_digest(task, first | {"anchor": anchor} | settings) for anchor in (0.0, 0.2)]


class Checkpoints:
    def __init__(self, path: Source, seconds: float, task: Task, settings: Settings) -> None:
        self._path, self._seconds, self._last = path, seconds, -math.inf
        self._task, self._settings = task, describe(settings)
        self._run = _digest(task, self._settings)

    def resume(self, fresh: Progress) -> Progress:
        if not Path(self._path).exists():
            return fresh
        version, saved = archive.read(self._path, "checkpoint", VERSION)
        if saved["run"] not in (_digests_of_version_1(self._task, self._settings) if version == 1 else [self._run]):
            older = ". It is of gcecore 0.1, so name that run's objective, 'tgce' or 'confusion'" * (version == 1)
            raise ValueError(
                f"the checkpoint {self._path} is of a run with other data or settings: "
                f"remove it, or name another{older}"
            )
        state = jax.tree.unflatten(jax.tree.structure(fresh.state), jax.device_put(saved["state"], may_alias=False))
        kept = saved["kept"] and jax.tree.unflatten(jax.tree.structure(learned(state)), saved["kept"])
        return Progress(state, saved["losses"], saved["scores"], kept or None)

    def offer(self, progress: Progress) -> None:
        """Save at the first chance, and then whenever the last checkpoint is old enough."""
        if jax.process_index() == 0 and time.monotonic() - self._last >= self._seconds:
            trees = {"state": jax.tree.leaves(devices.local(progress.state)), "kept": jax.tree.leaves(progress.kept)}
            archive.write(self._path, "checkpoint", VERSION, progress._asdict() | trees | {"run": self._run})
            self._last = time.monotonic()

"""Ragged votes as blocks of equal-shaped batches, made ahead of time on a second thread.

A block is many steps, which run in one compiled loop. Its shapes depend only on the whole data set, so
every fold, candidate and epoch shares one compilation. A block with an unlucky batch gets twice the room.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.csr import slots_of
from ..data.features import BLOCK_VALUES, Features
from .devices import BY_COLUMN, Devices
from .scaling import Scaling
from .start import Start

ROUND_STEPS = 32  # a small set's epochs run several at a time, with no Python between them
HELD_VALUES = 1 << 24  # up to this many features are scaled once and kept; more are read as they are needed


class Batch(NamedTuple):
    """One device's part of a step. In a block, each has axes for the steps and the devices in front."""

    features: Any  # (B, ...)
    targets: Any  # (B, K): class probabilities times the item's weight, which is 0 for a filler
    pulls: Any  # (B,)
    offsets: Any  # (B + 1,)
    labels: Any  # (V,), as are the next two. Slots past the last offset are empty
    weights: Any
    places: Any  # of each vote's annotator in `wanted`, flattened
    wanted: Any  # (U, devices): the batch's annotators, as rows of each device's table, and then -1
    loads: Any  # (U, devices, 2): their votes here, and those over all their votes
    noise: Any  # (2,): the fields of `Noise`


_EMPTY = Batch._make([np.float32(0)] * len(Batch._fields))._replace(  # what fills the room that is left
    labels=np.int32(-1), places=np.int32(0), wanted=np.int32(-1)
)


@dataclass(eq=False)
class Data:
    """Items with their features and votes."""

    features: Features
    rows: np.ndarray  # of each item in the features
    scaling: Scaling
    start: Start
    weights: np.ndarray  # of each item
    batch_size: int
    devices: Devices

    def __post_init__(self) -> None:
        votes, devices, width = self.start.votes, self.devices, math.prod(self.features.shape)
        counts, self.part = np.diff(votes.offsets), self.batch_size // devices.size
        self.table_rows = math.ceil(max(votes.n_annotators, 1) / devices.size)  # on each device
        means, spreads, sizes = np.array(devices.shares((counts.mean(), counts.std(), len(counts)))).T
        self.n_items, self.votes_an_item = int(sizes.sum()), max(np.average(means, weights=sizes), 1)
        self.slots = int(self.part * means.max() + 5 * math.sqrt(self.part) * spreads.max() + 1)
        steps, values = self.steps(self.rows), self.batch_size * (width + votes.n_classes + 4 * self.votes_an_item)
        self.round_epochs = max(1, ROUND_STEPS // steps)
        self.block_steps = max(1, min(int(BLOCK_VALUES / values), steps * self.round_epochs))
        self._scaled = self.scaling(self.features.take(self.rows)) if len(counts) * width <= HELD_VALUES else None

    @property
    def _width(self) -> int:
        """How many items of each batch are drawn from these."""
        return self.part * len(self.devices.mine) if self.devices.sharded else self.batch_size

    def steps(self, items: np.ndarray) -> int:
        """In an epoch."""
        return max(self.devices.shares(math.ceil(len(items) / self._width)))

    def inputs(self, items: np.ndarray) -> np.ndarray:
        """The scaled features of some items."""
        if self._scaled is not None:
            return self._scaled.take(items, axis=0)
        rows, places = np.unique(self.rows[items], return_inverse=True)  # a file is read fastest from front to back
        return self.scaling(self.features.take(rows)).take(places, axis=0)

    def round(self, items: np.ndarray, steps: int, epochs: range, seed: int) -> Iterator[tuple[int, Batch]]:
        """Shuffled passes over some items, as (steps, block). The batches differ in size by one at most."""
        rng, mine = np.random.default_rng([seed, epochs.start]), self.devices.mine
        order: Any = np.full((len(epochs), self._width * steps), -1)
        order[:, : len(items)] = rng.permuted(np.tile(items, (len(epochs), 1)), axis=1)
        order = order.reshape(len(epochs), -1, steps).swapaxes(1, 2).reshape(len(epochs) * steps, -1, self.part)
        order = order if self.devices.sharded else order[:, mine]
        for first in range(0, len(order), self.block_steps):
            parts = order[first : first + self.block_steps]
            padded = np.pad(parts, ((0, self.block_steps - len(parts)), (0, 0), (0, 0)), constant_values=-1)
            noise = np.stack(np.broadcast_arrays(rng.integers(2**32, size=(len(padded), 1)), mine), 2)
            block = *self._parts(padded.reshape(-1, self.part)), noise.reshape(-1, 2).astype(np.uint32)
            yield len(parts), Batch._make(x.reshape(*padded.shape[:2], *x.shape[1:]) for x in block)

    def _parts(self, items: np.ndarray) -> tuple[np.ndarray, ...]:
        """A batch's arrays for each row of items, in which -1 is a filler."""
        start, votes, is_item = self.start, self.start.votes, items >= 0
        picked, slots = slots_of(votes.offsets, items[is_item])
        counts = np.zeros(items.shape, np.int32)
        counts[is_item] = np.diff(picked)
        offsets, weights = np.pad(counts.cumsum(1, np.int32), ((0, 0), (1, 0))), self.weights[items] * is_item
        is_vote = np.arange(_room(int(offsets[:, -1].max()), self.slots)) < offsets[:, -1:]

        who, batch = votes.annotators[slots], np.arange(len(items)).repeat(offsets[:, -1])
        of_vote, wanted, loads = self._annotators(who, batch, len(items))
        worth = start.weights.take(who) * weights.ravel().repeat(counts.ravel())
        return (
            self.inputs(items.ravel()).reshape(*items.shape, *self.features.shape),
            start.targets[items] * weights[..., None],
            start.pulls[items],
            offsets,
            _spread(votes.labels[slots], is_vote, _EMPTY.labels),
            _spread(worth if votes.ties is None else worth / votes.ties[slots], is_vote, _EMPTY.weights),
            _spread(of_vote, is_vote, _EMPTY.places),
            wanted,
            loads,
        )

    def _annotators(self, who: np.ndarray, batch: np.ndarray, batches: int) -> tuple[np.ndarray, ...]:
        """The `places`, `wanted` and `loads` of some votes. A batch has a list of rows for each of their owners."""
        size, rows = self.devices.size, self.table_rows
        keys = (batch * size + who % size) * rows + who // size
        keys, of_vote, loads = np.unique(keys, return_inverse=True, return_counts=True)
        lengths = np.diff(keys.searchsorted(np.arange(batches * size + 1) * rows))
        room = min(_room(lengths.max(), math.ceil(self.slots / size)), rows)
        is_row = np.arange(room) < lengths.reshape(batches, size, 1)
        row, places = keys % rows, np.broadcast_to(np.arange(room * size).reshape(room, size).T, is_row.shape)[is_row]
        shares = loads * self.start.shares.take(row * size + places % size)
        both = np.stack([_spread(x, is_row, _EMPTY.loads) for x in (loads, shares)], 3)
        return places[of_vote], _spread(row, is_row, _EMPTY.wanted).swapaxes(1, 2), both.swapaxes(1, 2)

    def placed(self, block: Batch) -> Batch:
        """On the devices, with as much room as any process needs."""
        if self.devices.mesh is None:
            return block
        rooms = np.max(self.devices.everyone([x.shape[2] for x in block]), axis=0)
        padded = (
            np.pad(x, [(0, (room - x.shape[2]) * (axis == 2)) for axis in range(x.ndim)], constant_values=fill)
            for x, room, fill in zip(block, rooms, _EMPTY, strict=True)
        )
        return self.devices.place(Batch._make(padded), BY_COLUMN)


def _spread(values: np.ndarray, mask: np.ndarray, fill: np.generic) -> np.ndarray:
    padded = np.full(mask.shape, fill)
    padded[mask] = values
    return padded


def _room(needed: int, usual: int) -> int:
    return usual << (max(int(needed) - 1, 0) // usual).bit_length()


def prefetched[T](source: Iterator[T]) -> Iterator[T]:
    """Make each value while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, None)
        while (value := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield value

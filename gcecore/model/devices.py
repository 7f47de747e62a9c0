"""The devices that train together, and all that passes between them.

Each device takes an equal part of every batch, and holds the rows of the annotators r for which r % size is its place.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "devices"
COPIED, BY_ROW, BY_COLUMN = PartitionSpec(), PartitionSpec(AXIS), PartitionSpec(None, AXIS)


@dataclass(frozen=True)
class Devices:
    mesh: Mesh | None = None  # None for JAX's default device alone
    sharded: bool = False  # whether each process was given only its share of the items

    @classmethod
    def of(cls, devices: Any, sharded: bool) -> Self:
        if devices is None and sharded:
            devices = jax.devices()
        if devices is None:
            return cls()
        return cls(Mesh(np.array(sorted(devices, key=lambda x: x.process_index)), (AXIS,)), sharded)

    @property
    def size(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    @property
    def mine(self) -> range:
        """The places of this process's devices."""
        if self.mesh is None:
            return range(1)
        first = list(self.mesh.devices).index(self.mesh.local_devices[0])
        return range(first, first + len(self.mesh.local_devices))

    def everyone[T](self, value: T) -> list[T]:
        """Each process's value."""
        if len(self.mine) == self.size:
            return [value]
        sent = np.frombuffer(pickle.dumps(value), np.uint8)
        room = -(-int(process_allgather(len(sent)).max()) // 1024) * 1024  # each new size compiles
        return [pickle.loads(row) for row in process_allgather(np.pad(sent, (0, room - len(sent))))]

    def shares[T](self, value: T) -> list[T]:
        """The value for each share of the items. Unless they are sharded, there is one."""
        return self.everyone(value) if self.sharded else [value]

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over the shares of the items, with no room needed for each one's part."""
        if not self.sharded:
            return values
        parts = np.broadcast_to(values / np.float32(len(self.mine)), (len(self.mine), *values.shape))
        return np.asarray(self.compiled(lambda x: self.sum(x[0]), BY_ROW, COPIED)(self.place(parts, BY_ROW)))

    def place[T](self, tree: T, spec: PartitionSpec) -> T:
        """From this process's part of some arrays to the whole ones."""
        if self.mesh is None:
            return jax.device_put(tree, may_alias=False)
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, spec), jax.device_get(tree))

    def compiled[T](self, function: Callable[..., T], inputs: Any, outputs: Any, **options: Any) -> Callable[..., T]:
        """A function of one device's parts, as one of whole arrays. Inside it, use `sum` and `swap`."""
        if self.mesh is not None:
            function = jax.shard_map(function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
        return jax.jit(function, **options)

    def sum[T](self, tree: T) -> T:
        return tree if self.mesh is None else jax.lax.psum(tree, AXIS)

    def swap(self, x: jax.Array) -> jax.Array:
        """Send x[:, d] to device d, and put what that one sends in its place."""
        return x if self.mesh is None else jax.lax.all_to_all(x, AXIS, 1, 1, tiled=True)


def local[T](tree: T) -> T:
    """A copy in NumPy of this process's part of some arrays, which are copied or split by row."""

    def part(array: jax.Array) -> np.ndarray:
        if array.is_fully_replicated:
            return np.array(array.addressable_data(0))
        return np.concatenate([x.data for x in sorted(array.addressable_shards, key=lambda x: x.index[0].start)])

    return jax.tree.map(part, tree)

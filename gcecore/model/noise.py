"""Dropout, mixup and input noise from a counter hash.

JAX's own generator would take longer than the rest of a CPU step. This one fuses into its consumer,
and gives the same numbers however a batch is split.
"""

import math
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .trunks import Dropout


class Noise(NamedTuple):
    seed: jax.Array
    part: jax.Array  # which of a batch's equal parts it is for

    def _bits(self, stream: int, shape: tuple[int, ...]) -> jax.Array:
        """MurmurHash3's finaliser of each entry's number."""
        entries = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + self.part * math.prod(shape)
        x = entries * jnp.uint32(0x9E3779B1) + self.seed * jnp.uint32(2 * stream + 1)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            x = (x ^ (x >> shift)) * jnp.uint32(factor)
        return x ^ (x >> 16)

    def jitter(self, x: jax.Array, scale: jax.Array) -> jax.Array:
        """Add noise of this standard deviation: the sum of two uniforms."""
        bits = self._bits(0, x.shape)
        return x + (((bits >> 16) + (bits & 0xFFFF)).astype(x.dtype) / 0xFFFF - 1) * (scale * math.sqrt(6))

    def blend(self, x: jax.Array, strength: jax.Array) -> jax.Array:
        """Move each item part of the way to its partner in the batch, which is a random one.

        An item keeps its own votes. At strength 1 that is on average Beta(1, 1) mixup (Zhang et al. 2018).
        """
        kept = jnp.sqrt(self._bits(1, x.shape[:1] + (1,) * (x.ndim - 1)).astype(x.dtype) / 2.0**32)
        return x + strength * (1 - kept) * (x[(jnp.arange(len(x)) ^ 1) % len(x)] - x)

    def dropout(self, rate: jax.Array) -> Dropout:
        streams, threshold = count(2), (rate * 2**24).astype(jnp.uint32)
        return lambda x: jnp.where(self._bits(next(streams), x.shape) >> 8 >= threshold, x * (1 / (1 - rate)), 0)

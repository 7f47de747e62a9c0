"""Dropout, mixup and input noise from a counter hash.

JAX's own generator would take longer than the rest of a CPU step. This one fuses into its consumer,
and gives the same numbers however a batch is sharded.
"""

import math
from itertools import count

import jax
import jax.numpy as jnp

from .trunks import Dropout


def _bits(seed: jax.Array, stream: int, shape: tuple[int, ...]) -> jax.Array:
    """MurmurHash3's finaliser of each entry's number."""
    x = jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) * jnp.uint32(0x9E3779B1) + seed * jnp.uint32(
        2 * stream + 1
    )
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * jnp.uint32(factor)
    return x ^ (x >> 16)


def jitter(x: jax.Array, seed: jax.Array, scale: jax.Array) -> jax.Array:
    """Add noise of this standard deviation: the sum of two uniforms."""
    bits = _bits(seed, 0, x.shape)
    return x + (((bits >> 16) + (bits & 0xFFFF)).astype(x.dtype) / 0xFFFF - 1) * (scale * math.sqrt(6))


def blend(x: jax.Array, seed: jax.Array, strength: jax.Array) -> jax.Array:
    """Move each item part of the way to its neighbour in the batch, which is a random one.

    An item keeps its own votes. At strength 1 that is on average Beta(1, 1) mixup (Zhang et al. 2018).
    """
    kept = jnp.sqrt(_bits(~seed, 0, x.shape[:1] + (1,) * (x.ndim - 1)).astype(x.dtype) / 2.0**32)
    return x + strength * (1 - kept) * (jnp.roll(x, 1, axis=0) - x)


def dropout(seed: jax.Array, rate: jax.Array) -> Dropout:
    streams = count(1)
    threshold = (rate * 2**24).astype(jnp.uint32)
    return lambda x: jnp.where(_bits(seed, next(streams), x.shape) >> 8 >= threshold, x * (1 / (1 - rate)), 0)

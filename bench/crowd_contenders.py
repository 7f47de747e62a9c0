"""The crowd loss and its five gradients: by gcecore, and by the best that each framework can do alone.

A peer is a formula under XLA, eager torch or `torch.compile`. Each is given every vote's item for free.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import gcecore
import gcecore_bindings.torch

from .loss_contenders import Timed, as_tensor, jitted
from .shapes import Shape


class Votes(NamedTuple):
    reals: tuple[Any, ...]  # class logits, reliability logits, shared, bias and diagonal
    annotators: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray
    items: np.ndarray


@dataclass(frozen=True)
class CrowdShape:
    items: int
    classes: int
    votes: int  # on an item, on average
    annotators: int
    has_shared: bool = True

    def __str__(self) -> str:
        return (
            f"{Shape(self.items, self.classes, self.votes)} R={self.annotators:,}{' no shared' * (not self.has_shared)}"
        )

    def batch(self) -> Votes:
        """Half of the votes follow Zipf's law over the annotators, and half are spread evenly."""
        z, a, labels, offsets, items, *_ = Shape(self.items, self.classes, self.votes).batch()
        rng, size = np.random.default_rng(1), self.annotators
        draws = rng.random(len(labels))
        ranks = np.where(rng.random(len(labels)) < 0.5, (size + 1) ** draws - 1, size * draws).astype(np.int32)
        shared, bias, diagonal = (
            rng.standard_normal((rows, self.classes), np.float32) / 2 for rows in (self.classes, size, size)
        )
        tables = shared if self.has_shared else None, bias, diagonal + np.float32(np.log(4 * self.classes))
        return Votes((z, a, *tables), rng.permutation(size).astype(np.int32)[ranks], labels, offsets, items)

    def formulas(self) -> dict[str, Callable[..., Any]]:
        """Those that fit in memory, and that have a chance to be the fastest."""
        votes, found = self.items * self.votes, {}
        if self.annotators * self.classes**2 <= min(2e8, 30 * votes * self.classes):
            found["by matrix"] = by_matrix
        if self.annotators <= 10 * votes:
            found["factored"] = factored
        if self.annotators >= votes / 2:
            found["by vote"] = partial(factored, by_vote=True)
        return found


class Space(NamedTuple):
    """The fastest spelling of each step in a framework."""

    xp: Any
    softmax: Callable[..., Any]
    sigmoid: Callable[..., Any]
    take: Callable[..., Any]
    eye: Callable[..., Any]


IN_JAX = Space(
    jnp,
    jax.nn.softmax,
    jax.nn.sigmoid,
    lambda x, rows: x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False),
    lambda size, _: jnp.eye(size),
)
IN_TORCH = Space(
    torch,
    partial(torch.softmax, dim=-1),
    torch.sigmoid,
    lambda x, rows: x.index_select(0, rows),
    lambda size, like: torch.eye(size, device=like.device),
)


def mean_loss(space: Space, formula: Callable[..., Any], reals: Any, *votes: Any) -> Any:
    (z, a, *tables), guess = reals, 1 / reals[0].shape[1]
    return -space.xp.log(guess + space.sigmoid(a) * (formula(space, z, tables, *votes) - guess)).mean()


def likelihoods_of(space: Space, z: Any, matrices: Any, annotators: Any, labels: Any, items: Any) -> Any:
    columns = space.softmax(matrices).swapaxes(1, 2).reshape(-1, z.shape[1])
    return (space.take(space.softmax(z), items) * space.take(columns, annotators * z.shape[1] + labels)).sum(1)


def by_matrix(space: Space, z: Any, tables: Any, *votes: Any) -> Any:
    """Each vote's likelihood: build every annotator's matrix, and gather a column for each vote."""
    shared, bias, diagonal = tables
    logits = bias[:, None, :] + diagonal[:, :, None] * space.eye(z.shape[1], z)
    return likelihoods_of(space, z, logits if shared is None else logits + shared, *votes)


def factored(space: Space, z: Any, tables: Any, annotators: Any, labels: Any, items: Any, by_vote: bool = False) -> Any:
    """The normalisers are one matrix product: over all annotators or, `by_vote`, over the votes' own rows."""
    (shared, bias, diagonal), (xp, softmax, _, take, _), classes = tables, space, z.shape[1]
    if by_vote:
        bias, diagonal, annotators = (
            take(bias, annotators),
            take(diagonal, annotators),
            xp.ones_like(labels).cumsum(0) - 1,
        )
    p, leaning, exps = softmax(z), xp.exp(bias), None if shared is None else xp.exp(shared)
    extra = xp.expm1(diagonal) * (leaning if exps is None else leaning * exps.diagonal())
    inverse = 1 / (extra + (leaning.sum(1)[:, None] if exps is None else leaning @ exps.T))
    products = take(p, items) * (inverse if by_vote else take(inverse, annotators))
    products, own = products if exps is None else products * take(exps.T, labels), annotators * classes + labels
    likelihoods = products.sum(1) * take(leaning.ravel(), own)
    return likelihoods + take(p.ravel(), items * classes + labels) * take((extra * inverse).ravel(), own)


def _ours(module: Any, reals: Any, annotators: Any, labels: Any, offsets: Any, **options: Any) -> Any:
    return module.crowd_loss(*reals[:2], reals[2:], annotators, labels, offsets=offsets, **options)


def in_torch(loss: Callable[..., Any], votes: Votes, index: Any, device: str) -> Timed:
    reals = [None if x is None else as_tensor(x, device).requires_grad_() for x in votes.reals]
    codes = [as_tensor(x, device) for x in (votes.annotators, votes.labels, index)]
    leaves = [x for x in reals if x is not None]

    def step() -> Any:
        value = loss(reals, *codes)
        return value.detach(), torch.autograd.grad(value, leaves)

    return step


def ours_numpy(votes: Votes) -> Timed:
    arguments = *votes.reals[:2], votes.reals[2:], votes.annotators, votes.labels
    return lambda: gcecore.crowd_value_and_grad(*arguments, offsets=votes.offsets)


def ours_jax(votes: Votes) -> Timed:
    return jitted(jax.value_and_grad(partial(_ours, gcecore)), *votes[:4])


def ours_torch(votes: Votes, device: str = "cpu", **options: Any) -> Timed:
    return in_torch(partial(_ours, gcecore_bindings.torch, **options), votes, votes.offsets, device)


def xla(formula: Callable[..., Any], votes: Votes) -> Timed:
    return jitted(jax.value_and_grad(partial(mean_loss, IN_JAX, formula)), *votes[:3], votes.items)


def torch_eager(formula: Callable[..., Any], votes: Votes, device: str = "cpu") -> Timed:
    return in_torch(partial(mean_loss, IN_TORCH, formula), votes, votes.items, device)


def torch_compiled(formula: Callable[..., Any], votes: Votes, device: str = "cpu") -> Timed:
    torch.compiler.reset()
    compiled = torch.compile(lambda *given: mean_loss(IN_TORCH, formula, *given), fullgraph=True, dynamic=False)
    return in_torch(compiled, votes, votes.items, device)


ENGINES = {"XLA": xla, "torch.compile": torch_compiled, "torch eager": torch_eager}

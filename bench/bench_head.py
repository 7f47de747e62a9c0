"""One training step of the reliability head: its logits, the loss, every gradient and the update."""

from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from crowdkit.learning import CrowdLayer

import gcecore
from gcecore import model, simulate
from gcecore.data.features import as_features
from gcecore.model import training
from gcecore.model.devices import Devices
from gcecore.model.preparation import prepare
from gcecore_bindings.torch import ReliabilityHead, RowAdam

from . import loss_contenders as by
from .harness import Row
from .shapes import Q

ITEMS, VOTES, WIDTH, CLASSES, BATCHES = 1_024, 5, 64, 10, 32


class Steps(NamedTuple):
    """Batches take turns, so that a large table's rows do not stay in the cache."""

    rows: int
    z: np.ndarray
    hidden: np.ndarray
    annotators: np.ndarray  # (BATCHES, ITEMS, VOTES): half follow Zipf's law, and half are even
    labels: np.ndarray


def steps_of(rows: int) -> Steps:
    rng, shape = np.random.default_rng(0), (BATCHES, ITEMS, VOTES)
    draws = rng.random(shape)
    annotators = np.where(rng.random(shape) < 0.5, (rows + 1) ** draws - 1, rows * draws).astype(np.int32)
    z, hidden = (rng.standard_normal((ITEMS, size), np.float32) for size in (CLASSES, WIDTH))
    return Steps(rows, z, hidden, annotators, rng.integers(CLASSES, size=shape[1:], dtype=np.int32))


def in_jax(update: Any, state: Any, data: Steps) -> by.Timed:
    compiled, turns = jax.jit(update, donate_argnums=0), cycle(jax.device_put(list(data.annotators)))
    z, hidden, labels = jax.device_put((data.z, data.hidden, data.labels))

    def run() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(compiled(state, z, hidden, next(turns), labels))

    return run


def ours_jax(data: Steps) -> by.Timed:
    def update(state: Any, z: Any, hidden: Any, annotators: Any, labels: Any) -> Any:
        table, count = state

        def loss(z: Any, hidden: Any, tap: Any) -> Any:
            return gcecore.linear_tgce_loss(z, hidden, table.values, None, annotators, labels, q=Q, extra_logits=tap)

        *gradients, slopes = jax.grad(loss, (0, 1, 2))(z, hidden, jnp.zeros(labels.shape))
        return (
            model.row_adam(table, hidden, slopes, annotators, labels, step=count, learning_rate=1e-3),
            count + 1,
        ), gradients

    return in_jax(update, (model.Table.zeros(data.rows, WIDTH), jnp.int32(1)), data)


def with_optax(logits_of: Any, data: Steps) -> by.Timed:
    adam, weight = optax.adam(1e-3), jnp.zeros((data.rows, WIDTH))

    def update(state: Any, z: Any, hidden: Any, annotators: Any, labels: Any) -> Any:
        def loss(z: Any, hidden: Any, weight: Any) -> Any:
            return by.jax_sparse_loss(z, logits_of(hidden, weight, annotators), labels, None, None)

        *gradients, d_weight = jax.grad(loss, (0, 1, 2))(z, hidden, state[0])
        change, moments = adam.update(d_weight, state[1])
        return (state[0] + change, moments), gradients

    return in_jax(update, (weight, adam.init(weight)), data)


jax_gather = partial(with_optax, lambda hidden, weight, rows: (hidden[:, None] * weight[rows]).sum(2))
dense_form = partial(with_optax, lambda hidden, weight, rows: jnp.take_along_axis(hidden @ weight.T, rows, 1))


def in_torch(loss: Any, optimiser: Any, data: Steps) -> by.Timed:
    z, hidden, annotators, labels = map(by.as_tensor, data[1:])
    inputs, turns = (z.requires_grad_(), hidden.requires_grad_()), cycle(annotators)

    def run() -> None:
        z.grad = hidden.grad = None
        optimiser.zero_grad()
        loss(*inputs, next(turns), labels).backward()
        optimiser.step()

    return run


def ours_torch(optimiser: Any, data: Steps) -> by.Timed:
    head = ReliabilityHead(WIDTH, data.rows, sparse=True)
    head.bias.requires_grad_(False)  # no contender has a bias
    return in_torch(partial(head, q=Q), optimiser([head.weight]), data)


def torch_embedding(data: Steps) -> by.Timed:
    table = torch.nn.Embedding(data.rows, WIDTH, sparse=True)

    def loss(z: Any, hidden: Any, annotators: Any, labels: Any) -> Any:
        return by.torch_sparse_loss(z, (hidden[:, None] * table(annotators)).sum(2), labels, None, None)

    return in_torch(loss, torch.optim.SparseAdam(table.parameters()), data)


def crowd_layer(data: Steps) -> by.Timed:
    layer = CrowdLayer(CLASSES, data.rows, "mw")

    def loss(z: Any, _: Any, annotators: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(
            layer(z.repeat_interleave(VOTES, 0), annotators.ravel()), labels.ravel()
        )

    return in_torch(loss, torch.optim.Adam(layer.parameters()), data)


def head_row(rows: int) -> Row:
    ours = {"JAX": ours_jax, "torch": partial(ours_torch, RowAdam)}
    peers = {"JAX gather": jax_gather, "torch Embedding": torch_embedding}
    others = {"torch with SparseAdam": partial(ours_torch, torch.optim.SparseAdam), "CrowdLayer": crowd_layer}
    others |= {"dense form": dense_form} if rows <= 10_000 else {}
    return Row(
        "head", f"R={rows:,}", partial(steps_of, rows), ours, peers, others, rivals={"torch": ("torch Embedding",)}
    )


def trainer_steps(rows: int) -> by.Timed:
    """Ten epochs of the default trainer, which are 320 steps: with the network, and with making the batches."""
    crowd, settings = simulate.large_crowd(BATCHES * ITEMS, rows, VOTES), model.Settings(batch_size=ITEMS)
    data, (settings, _) = prepare(as_features(crowd.features), crowd.votes, settings, None, None, Devices())
    settings, items = replace(settings, max_epochs=10**4), crowd.votes.item_ids
    epochs = filter(None, training.train(data, items, items[:0], settings, training.begin(data, settings)))
    return lambda: [next(epochs) for _ in range(10)]


_SIZES = {f"R={rows:,}": lambda _, rows=rows: trainer_steps(rows) for rows in (10**3, 10**6)}
ROWS = [*map(head_row, (10**2, 10**4, 10**6)), Row("trainer", "320 steps", list, {}, others=_SIZES)]


def test_head(compete: Any) -> None:
    compete()

"""One training step, and the compiled loop that runs a block of them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ..aggregation.handover import Norms
from ..losses.for_jax import linear_crowd_loss, linear_tgce_loss
from . import network
from .batches import Batch
from .devices import BY_COLUMN, BY_ROW, COPIED, Devices
from .noise import Noise
from .rows import Table, row_adam
from .trunks import Params

# For this share of the steps, the network takes the votes at their word, and nothing is learned about annotators.
# Otherwise they are blamed for disagreeing with a half-trained network, which then never finds a rare kind of item.
WARM_UP = 0.25
CROWD_RATE = 0.04  # the learning rate of what describes annotators
HEAD_DECAY = 0.003  # on each vote's reliability weights, so that λ does not run to 0 or 1 and stick there
MOST_MIXUP = 0.7  # from an input noise of 0.5 on
ADAM, Moments = optax.scale_by_adam(), optax.ScaleByAdamState


class Knobs(NamedTuple):
    """The settings that are traced, so that changing them compiles nothing."""

    q: Any
    dropout: Any
    input_noise: Any
    l1: Any
    l2: Any
    shrinkage: Any
    learning_rate: Any
    total_steps: Any
    items_a_step: Any  # on average, on all devices. With a constant divisor, the parts' losses just add up
    votes_an_item: Any
    is_trusted: Any
    norms: Norms | None  # None for TGCE
    levels: Any  # as in `Start`


class State(NamedTuple):
    params: Params
    moments: Any  # with the number of steps so far
    table: Table  # an annotator's row is their reliability weights, and then their confusions


LAYOUT: Any = State._make((COPIED, COPIED, BY_ROW))  # over the devices


def _loss(params: Params, rows: jax.Array, batch: Batch, knobs: Knobs, trunk: Any, is_warming_up: Any) -> Any:
    """With the annotators' priors, for the gradient; and without them."""
    noise, x, width = Noise(*batch.noise), batch.features, len(params["common"])
    if knobs.norms is not None:
        x = noise.blend(x, MOST_MIXUP * jnp.minimum(2 * knobs.input_noise, 1))
    outputs = network.apply(params, trunk, noise.jitter(x, knobs.input_noise), noise.dropout(knobs.dropout))
    pulls = jnp.maximum(batch.pulls, is_warming_up)
    pull = pulls @ optax.softmax_cross_entropy(outputs.class_logits, batch.targets)

    def trusted(x: jax.Array) -> jax.Array:
        return jnp.where(knobs.is_trusted, x, jax.lax.stop_gradient(x))

    weight = rows[:, :width] + params["common"][None]
    head = trusted(outputs.class_logits), network.heads(params, trusted(outputs.embedding)).hidden, weight, None
    options = {"offsets": batch.offsets, "q": knobs.q, "weights": batch.weights, "reduction": "sum"}
    votes, shares = batch.loads.reshape(-1, 2).T
    prior = knobs.shrinkage / 2 * shares @ (rows**2).sum(1)  # an annotator's prior counts once an epoch
    if knobs.norms is None:
        loss = linear_tgce_loss(*head, batch.places, batch.labels, **options)
    else:
        loss = linear_crowd_loss(*head, knobs.norms.confusions(rows[:, width:]), batch.places, batch.labels, **options)
        prior += HEAD_DECAY / 2 * votes @ (weight**2).sum(1)
    return ((loss + prior) / knobs.votes_an_item + pull) / knobs.items_a_step, loss + pull


def _along(levels: jax.Array | None, layer: Params) -> Params:
    """The class head of ratings gives an item one score, which moves its probabilities up or down the scale."""
    if levels is None:
        return layer
    direction = (levels - levels.mean()) / jnp.linalg.norm(levels - levels.mean())
    return layer | {"weight": jnp.outer(layer["weight"] @ direction, direction)}


def train_step(state: State, batch: Batch, knobs: Knobs, trunk: Any, devices: Devices) -> tuple[State, jax.Array]:
    """On one device. It fetches its annotators' rows from their owners, and sends back their gradients."""
    done = state.moments.count / knobs.total_steps
    is_warming_up = (knobs.norms is not None) & (done < WARM_UP)
    asked = devices.swap(batch.wanted)
    rows = devices.swap(state.table.values[asked])
    (gradient, d_rows), loss = jax.grad(_loss, (0, 1), has_aux=True)(
        state.params, rows.reshape(asked.size, -1), batch, knobs, trunk, is_warming_up.astype(jnp.float32)
    )
    loss, gradient = devices.sum((loss, gradient))
    if knobs.levels is not None:  # learned confusions would let the network stretch the scale
        d_rows = d_rows.at[:, len(state.params["common"]) :].set(0)
    d_rows, asked = devices.swap(d_rows.reshape(rows.shape)).reshape(d_rows.shape), asked.reshape(-1, 1)

    def penalised(g: Any, w: Any) -> Any:
        return g + knobs.l2 * w + knobs.l1 * jnp.sign(w) if w.ndim > 1 else g

    gradient["classes"] = _along(knobs.levels, gradient["classes"])
    for name in ("trunk", "classes"):
        gradient[name] = jax.tree.map(penalised, gradient[name], state.params[name])
    updates, moments = ADAM.update(gradient, state.moments)
    cosine = (1 + jnp.cos(jnp.pi * done)) / 2
    rate, crowd_rate = knobs.learning_rate * cosine, jnp.where(is_warming_up, 0, CROWD_RATE * cosine)
    params = {
        name: optax.tree.add_scale(part, -crowd_rate if name == "common" else -rate, updates[name])
        for name, part in state.params.items()
    }
    params["classes"] = _along(knobs.levels, params["classes"])
    table = row_adam(state.table, d_rows, None, asked, asked, step=moments.count, learning_rate=crowd_rate)
    return State(params, moments, table), loss


@cache
def block_trainer(trunk: Any, devices: Devices) -> Callable[[State, Batch, int, Knobs], tuple[State, jax.Array]]:
    """It runs a block's first `steps` batches, and gives the sum of their losses, or NaN if a weight is not finite."""

    def train_block(state: State, block: Batch, steps: int, knobs: Knobs) -> tuple[State, jax.Array]:
        def body(index: Any, carried: Any) -> Any:
            state, loss = train_step(carried[0], jax.tree.map(lambda x: x[index, 0], block), knobs, trunk, devices)
            return state, carried[1] + loss

        state, total = jax.lax.fori_loop(0, steps, body, (state, jnp.float32(0)))
        return state, total + 0 * optax.tree.sum(state.params)

    return devices.compiled(train_block, (LAYOUT, BY_COLUMN, COPIED, COPIED), (LAYOUT, COPIED), donate_argnums=0)

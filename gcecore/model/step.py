"""One training step, and the compiled loop that runs a block of them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ..losses.for_jax import linear_crowd_loss, linear_tgce_loss, tgce_loss
from . import network, noise
from .batches import Batch
from .objectives import MATRIX_LOSSES, confusions_of, has_shared, no_confusions, row_width, target_loss
from .rows import Table, row_adam
from .trunks import Params

CROWD_SPEED = 5  # what describes annotators learns this much faster than the network
# For this share of the steps, the crowd loss takes every vote at its word as well, and λ stays as it starts.
# Otherwise λ learns to ignore whoever disagrees with a half-trained network, which then never finds a rare kind.
WARM_UP = 0.25
MOST_NOISE = 0.5  # that `fit` chooses
_ADAM = optax.scale_by_adam()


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


class State(NamedTuple):
    params: Params
    moments: Any
    table: Table  # of the reliability head
    rows: Table | None  # of an objective that has them
    step: jax.Array


_init = jax.jit(network.init, static_argnums=(1, 2, 3, 4))


@partial(jax.jit, static_argnums=(1, 2))
def _at_rest(params: Params, annotators: int, kind: str) -> State:
    classes = len(params["classes"]["bias"])
    if has_shared(kind, classes):
        params = params | {"shared": jnp.zeros((classes, classes), jnp.float32)}
    rows = Table.zeros(annotators, width) if (width := row_width(kind, classes)) else None
    return State(params, _ADAM.init(params), Table.zeros(annotators, len(params["common"])), rows, jnp.int32(0))


def start(
    seed: int, trunk: Any, shape: tuple[int, ...], classes: int, annotators: int, head_size: int, kind: str
) -> State:
    key = jax.random.key(seed, impl="rbg")  # the default generator takes a second to compile
    return _at_rest(_init(key, trunk, shape, classes, head_size), annotators, kind)


def _is_warming_up(state: State, knobs: Knobs, kind: str) -> jax.Array:
    return (kind == "crowd") & (state.step < WARM_UP * knobs.total_steps)


def _loss(params: Params, tap: Any, rows: Any, state: State, batch: Batch, knobs: Knobs, trunk: Any, kind: str) -> Any:
    """`tap` is 0. It is added to the reliability logits so that its gradient is theirs."""
    x = batch.features
    if kind == "crowd":  # items that lie far apart get both kinds of noise in full, and close ones neither
        x = noise.blend(x, batch.seed, jnp.minimum(knobs.input_noise / MOST_NOISE, 1))
    x = noise.jitter(x, batch.seed, knobs.input_noise)
    outputs = network.apply(params, trunk, x, noise.dropout(batch.seed, knobs.dropout))
    z, table, loss = outputs.class_logits, state.table.values, jnp.float32(0)
    if batch.targets is not None:
        loss += target_loss(z, batch.targets)
    if kind in MATRIX_LOSSES:
        loss += MATRIX_LOSSES[kind](z, params["shared"], rows, batch)
    if kind not in ("crowd", "tgce"):  # the reliability head learns beside any other objective, without disturbing it
        z, outputs = jax.lax.stop_gradient(z), network.heads(params, jax.lax.stop_gradient(outputs.embedding))
    options = {"offsets": batch.offsets, "q": knobs.q, "extra_logits": outputs.common_logits[batch.items] + tap}
    if kind == "tgce":
        loss += linear_tgce_loss(z, outputs.hidden, table, None, batch.annotators, batch.labels, **options)
    else:
        confusions = confusions_of(params.get("shared"), rows) if kind == "crowd" else no_confusions(batch, z.shape[1])
        head = outputs.hidden, table[batch.distinct], None
        loss += linear_crowd_loss(z, *head, confusions, batch.places, batch.labels, **options)
    if kind == "crowd":
        loss += _is_warming_up(state, knobs, kind) * tgce_loss(z, None, batch.labels, offsets=batch.offsets, q=0.0)
    return loss, outputs.hidden


def train_step(state: State, batch: Batch, knobs: Knobs, trunk: Any, kind: str) -> tuple[State, jax.Array]:
    """`kind` is "crowd", "tgce", a matrix loss's name, or "targets"."""
    values = None if state.rows is None else state.rows.values[batch.distinct]
    (loss, hidden), (gradient, d_logits, d_rows) = jax.value_and_grad(_loss, (0, 1, 2), has_aux=True)(
        state.params, jnp.zeros_like(batch.shares), values, state, batch, knobs, trunk, kind
    )
    step = state.step + 1
    rate = knobs.learning_rate * (1 + jnp.cos(jnp.pi * state.step / knobs.total_steps)) / 2
    crowd_rate = rate * CROWD_SPEED
    head_rate = jnp.where(_is_warming_up(state, knobs, kind), 0, crowd_rate)
    rates = {name: {"common": head_rate, "shared": crowd_rate}.get(name, rate) for name in state.params}

    def penalised(g: Any, w: Any) -> Any:
        return g + knobs.l2 * w + knobs.l1 * jnp.sign(w) if w.ndim > 1 else g

    for name in ("trunk", "classes"):
        gradient[name] = jax.tree.map(penalised, gradient[name], state.params[name])
    updates, moments = _ADAM.update(gradient, state.moments)
    params = {name: optax.tree.add_scale(part, -rates[name], updates[name]) for name, part in state.params.items()}

    adam = partial(row_adam, step=step, learning_rate=head_rate)
    decays = batch.shares * (knobs.shrinkage / batch.offsets[-1].clip(1))
    table = adam(state.table, hidden, d_logits, batch.annotators, batch.labels, offsets=batch.offsets, decays=decays)
    rows = state.rows
    if rows is not None:  # each distinct annotator stands in for an item with one vote
        distinct, decays = (batch.distinct[:, None], jax.ops.segment_sum(decays, batch.places, len(batch.distinct)))
        rows = adam(rows, d_rows, None, distinct, distinct, decays=decays[:, None], learning_rate=crowd_rate)
    return State(params, moments, table, rows, step), loss


@partial(jax.jit, static_argnums=(4, 5), donate_argnums=0)
def train_block(state: State, block: Batch, steps: int, knobs: Knobs, trunk: Any, kind: str) -> tuple[State, jax.Array]:
    """Run a block's first `steps` batches. Returns the sum of their losses, or NaN if a weight is not finite."""

    def body(index: Any, carried: Any) -> Any:
        state, loss = train_step(carried[0], jax.tree.map(lambda x: x[index], block), knobs, trunk, kind)
        return state, carried[1] + loss

    state, total = jax.lax.fori_loop(0, steps, body, (state, jnp.float32(0)))
    return state, total + 0 * optax.tree.sum(state.params)

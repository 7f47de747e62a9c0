"""What the default fit is compared with, on gcecore's public functions and with the same network."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import gcecore
from gcecore import model

Loss = Callable[[jax.Array, Any, jax.Array], jax.Array]  # of (class logits, its own parameters, item numbers)
Predictor = Callable[[np.ndarray], np.ndarray]


def on_labels(features: Any, votes: gcecore.Annotations, labels: np.ndarray, *settings: Any, **changes: Any) -> Any:
    """Cross-entropy on one label an item: given only gold, and no votes, that is all that `fit` has."""
    gold, no_votes = dict(zip(votes.item_ids.tolist(), labels.tolist(), strict=True)), np.zeros(votes.n_votes, bool)
    return model.fit(features, votes.select_votes(no_votes), *settings, gold=gold, **changes)


def majority_labels(votes: gcecore.Annotations) -> np.ndarray:
    """Ties are broken at random, since any fixed rule would teach a learner a bias."""
    shares = gcecore.aggregate(votes, "majority").proba
    return votes.classes[(shares + 1e-6 * np.random.default_rng(0).random(shares.shape)).argmax(1)]


def on_majority(features: Any, votes: gcecore.Annotations, *settings: Any, **changes: Any) -> Any:
    return on_labels(features, votes, majority_labels(votes), *settings, **changes)


def on_aggregate(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    """Cross-entropy on `aggregate`'s probabilities. Row n of x is item n of the votes."""
    targets = jnp.asarray(gcecore.aggregate(votes).proba, jnp.float32)
    return _train(x, like, lambda logits, _, items: optax.softmax_cross_entropy(logits, targets[items]).mean())


def crowd_layer(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    """DL-CL(MW) of Rodrigues & Pereira 2018: a vote's logits are p times a matrix that starts as the identity."""
    table = jnp.asarray(np.asarray(votes))

    def loss(logits: jax.Array, matrices: jax.Array, items: jax.Array) -> jax.Array:
        by_annotator, labels = jnp.einsum("nk,rky->nry", jax.nn.softmax(logits), matrices), table[items]
        return optax.softmax_cross_entropy_with_integer_labels(by_annotator, labels.clip(0)).mean(where=labels >= 0)

    return _train(x, like, loss, jnp.tile(jnp.eye(votes.n_classes), (votes.n_annotators, 1, 1)))


def _train(x: np.ndarray, like: model.Model, loss_of: Loss, own: Any = ()) -> Predictor:
    """With the scaling, regularisation and schedule that were chosen for another model of the same items."""
    settings, inputs = like.settings, jnp.asarray(like.scaling(x))
    size, steps = min(settings.batch_size, len(x)), math.ceil(len(x) / settings.batch_size) * settings.max_epochs
    rng, key = np.random.default_rng(settings.seed), jax.random.key(settings.seed, impl="rbg")
    order = np.concatenate([rng.permutation(len(x)) for _ in range(math.ceil(steps * size / len(x)))])
    rates = (optax.cosine_decay_schedule(factor * settings.learning_rate, steps) for factor in (1, 5))
    decay = optax.add_decayed_weights(settings.l2, lambda params: jax.tree.map(lambda w: w.ndim > 1, params))
    optimiser = optax.partition({0: optax.chain(decay, optax.adam(next(rates))), 1: optax.adam(next(rates))}, (0, 1))

    def loss(params: Any, inputs: jax.Array, items: jax.Array, key: jax.Array) -> jax.Array:
        keys, batch, keep = iter(jax.random.split(key, 16)), inputs[items], 1 - settings.dropout
        moved = 1 - jax.random.uniform(next(keys), (size,) + (1,) * (x.ndim - 1)) ** 0.5
        batch += 0.7 * min(2 * settings.input_noise, 1) * moved * (batch[::-1] - batch)  # mixup, as in `fit`
        batch += settings.input_noise * jax.random.normal(next(keys), batch.shape)

        def dropout(hidden: jax.Array) -> jax.Array:
            return hidden * jax.random.bernoulli(next(keys), keep, hidden.shape) / keep

        return loss_of(model.apply(params[0], settings.trunk, batch, dropout).class_logits, params[1], items)

    @jax.jit
    def run(inputs: jax.Array, batches: jax.Array) -> Any:
        def step(carried: Any, given: Any) -> Any:
            updates, state = optimiser.update(jax.grad(loss)(carried[0], inputs, *given), carried[1], carried[0])
            return (optax.apply_updates(carried[0], updates), state), None

        params = model.init(key, settings.trunk, like.shape, len(like.classes)), own
        return jax.lax.scan(step, (params, optimiser.init(params)), (batches, jax.random.split(key, steps)))[0][0][0]

    params = run(inputs, order[: steps * size].reshape(steps, size))
    return lambda x: np.asarray(jax.nn.softmax(model.apply(params, settings.trunk, like.scaling(x)).class_logits))

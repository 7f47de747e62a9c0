"""What the network can be trained on.

Under the crowd loss and the matrix losses, an annotator has a row of deviations from what the crowd shares.
The trainer passes only the rows of the batch's annotators.
"""

import math
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp

from gcecore_kernels.op import A
from gcecore_kernels.ops.crowd import Confusions

from ..losses.for_jax import confusion_loss
from .batches import Batch

START_ODDS = 3.0  # that an annotator who attends is right, before any training
SHARED_SPEED = 3  # every vote bears on the shared matrix, so it can learn this much faster than one annotator's row
MAX_SHARED_CLASSES = 256  # past this the crowd loss goes without its K x K matrix

MatrixLoss = Callable[[jax.Array, jax.Array, jax.Array, Batch], jax.Array]  # (class logits, shared, rows, batch)


def row_width(objective: str, classes: int) -> int:
    """0 for an objective that has no rows."""
    return 2 * classes if objective == "crowd" else classes**2 + 1 if objective in MATRIX_LOSSES else 0


def has_shared(objective: str, classes: int) -> bool:
    return classes <= MAX_SHARED_CLASSES if objective == "crowd" else objective in MATRIX_LOSSES


def confusions_of(shared: A | None, rows: A) -> Confusions[A]:
    classes = rows.shape[1] // 2
    bias, diagonal = rows[:, :classes], rows[:, classes:] + math.log(START_ODDS * (classes - 1))
    return Confusions(None if shared is None else cast(A, shared * SHARED_SPEED), cast(A, bias), cast(A, diagonal))


def no_confusions(batch: Batch, classes: int) -> Confusions[jax.Array]:
    """Of annotators who are right whenever they attend."""
    zeros = jnp.zeros((len(batch.distinct), classes), jnp.float32)
    return Confusions(None, zeros, zeros + 30)


def _confusion(class_logits: jax.Array, shared: jax.Array, rows: jax.Array, batch: Batch) -> jax.Array:
    """A whole matrix for each annotator: the crowd's, plus their own skill on its diagonal, plus their deviations."""
    eye = jnp.eye(len(shared), dtype=rows.dtype)[None]
    logits = shared[None] + rows[:, 1:].reshape(-1, *shared.shape) + eye * (2 + rows[:, :1, None])
    return confusion_loss(class_logits, logits, batch.places, batch.labels, offsets=batch.offsets)


def _crowd_layer(class_logits: jax.Array, shared: jax.Array, rows: jax.Array, batch: Batch) -> jax.Array:
    """DL-CL(MW) of Rodrigues & Pereira 2018: a vote's logits are p times a matrix that starts as the identity."""
    matrices = rows[:, 1:].reshape(-1, *shared.shape) + jnp.eye(len(shared), dtype=rows.dtype)[None]
    logits = (jax.nn.softmax(class_logits)[batch.items, :, None] * matrices[batch.places]).sum(1)
    log_p = jnp.take_along_axis(jax.nn.log_softmax(logits), batch.labels.clip(0)[:, None], axis=1)[:, 0]
    return -jnp.where(batch.labels >= 0, log_p, 0).sum() / batch.offsets[-1].clip(1)


MATRIX_LOSSES: dict[str, MatrixLoss] = {"confusion": _confusion, "crowd-layer": _crowd_layer}


def target_loss(class_logits: jax.Array, targets: jax.Array) -> jax.Array:
    """Cross-entropy against weighted class probabilities."""
    return -(targets * jax.nn.log_softmax(class_logits)).sum() / len(targets)

"""Whole fits and whole Keras steps, beside the paper's dense loss under Keras, on its JAX back end."""

import os
from functools import partial
from typing import Any

import numpy as np

os.environ.setdefault("KERAS_BACKEND", "jax")
import keras
from keras import ops

import gcecore
from gcecore import model
from gcecore_bindings.keras import TGCELoss
from gcecore_bindings.sklearn import CrowdClassifier

from .data import FOLDER
from .harness import Row
from .paper.sets import SETS
from .shapes import Q, Shape

DROPOUT = 0.1
DEFAULT, PAPERS_FOR_SKIN = model.MLP(), model.MLP((32, 21))


def dense_loss(labels: Any, outputs: Any) -> Any:
    """Eq. 14 over N x K x R, on the output layout of the paper's models."""
    a, z = outputs[:, : labels.shape[1]], outputs[:, labels.shape[1] :]
    one_hot, classes = ops.one_hot(ops.cast(labels, "int32"), z.shape[1], axis=1), z.shape[1]
    g = ops.sum(one_hot * (1 - ops.softmax(z)[:, :, None] ** Q) / Q, 1)
    return ops.sum(ops.sum(one_hot, 1) * (ops.sigmoid(a) * g + ops.sigmoid(-a) * (1 - classes**-Q) / Q), 1)


def network(loss: Any, outputs: int, trunk: model.MLP = DEFAULT) -> Any:
    layers = [x for width in trunk.widths for x in (keras.layers.Dense(width, "relu"), keras.layers.Dropout(DROPOUT))]
    made = keras.Sequential([*layers, keras.layers.Dense(outputs)])
    made.compile(keras.optimizers.Adam(), loss)
    return made


def training_set(name: str) -> Any:
    draw = SETS[name].draw(0)
    return draw.features[draw.votes.item_ids].astype(np.float32), draw.votes


def keras_fit(loss: Any, trunk: model.MLP, batch_size: int, epochs: int, data: Any) -> Any:
    x, votes = data
    made, arrays = (
        network(loss, votes.n_annotators + votes.n_classes, trunk),
        ((x - x.mean(0)) / x.std(0), np.asarray(votes)),
    )
    return lambda: made.fit(*arrays, batch_size=batch_size, epochs=epochs, verbose=0)


def our_fit(through_sklearn: bool, trunk: model.MLP, batch_size: int, epochs: int, data: Any) -> Any:
    (x, votes), options = data, {"objective": "tgce", "q": Q, "dropout": DROPOUT, "input_noise": 0, "held_out": 0}
    options |= {"trunk": trunk, "batch_size": batch_size, "max_epochs": epochs}
    if through_sklearn:
        return lambda: CrowdClassifier(**options).fit(x, votes)
    return lambda: model.fit(gcecore.Features(x, votes.item_ids), votes, progress=False, **options)


def fit_row(name: str, *budget: Any) -> Row:
    ours = {"fit": partial(our_fit, False, *budget), "scikit-learn": partial(our_fit, True, *budget)}
    peers = {"dense Keras": partial(keras_fit, dense_loss, *budget)}
    return Row(
        "fit",
        "{}, layers {.widths}, batch {}, {} epochs".format(name, *budget),
        partial(training_set, name),
        ours,
        peers,
    )


def keras_step(loss: Any, batch: Any) -> Any:
    made = network(loss, batch.labels.shape[1] + batch.class_logits.shape[1])
    return partial(made.train_on_batch, batch.class_logits, batch.labels)


def step_row(shape: Shape) -> Row:
    return Row(
        "Keras step",
        str(shape),
        shape.batch,
        {"TGCELoss": partial(keras_step, TGCELoss(Q))},
        {"dense": partial(keras_step, dense_loss)},
    )


ROWS = [step_row(Shape(128, 10, 3, width=44)), step_row(Shape(512, 100, 3, width=500))]
if FOLDER.is_dir():
    ROWS += [
        fit_row("music", DEFAULT, 64, 50),
        fit_row("skin", DEFAULT, 1_024, 2),
        fit_row("skin", PAPERS_FOR_SKIN, 64, 2),
    ]


def test_fit(compete: Any) -> None:
    compete()

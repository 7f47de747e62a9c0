"""`CrowdLoss` for Keras."""

import uuid
from functools import partial
from typing import Any, Self
from weakref import WeakValueDictionary

import keras
import numpy as np
from keras import ops

from gcecore.criterion.core import Core
from gcecore.criterion.held import Held
from gcecore.criterion.questions import Votes
from gcecore.criterion.tables import Tables

from . import packing
from .binding import KERAS, LAST_EXACT, as_mean, item_losses

LAST_ROW = LAST_EXACT | {"float32": 2**24}  # there can be more items than that, but never more classes
# Keras loads a model's layers and then its loss, and forgets that they shared one. The loss finds it here by its token.
_just_loaded = WeakValueDictionary[str, "CrowdTables"]()


@keras.saving.register_keras_serializable("gcecore")
class CrowdTables(keras.layers.Layer):
    """A `CrowdLoss`'s tables, as a model's last layer. It gives back the logits, with any `hidden` after them."""

    def __init__(
        self, shapes: dict[str, tuple[int, ...]], learned: tuple[str, ...], token: str, axis: int = -1, **options: Any
    ) -> None:
        super().__init__(**options | {"dtype": "float32"})
        self._config = {"shapes": shapes, "learned": learned, "token": token, "axis": axis}
        self.tables = {
            name: self.add_weight(shape, "zeros", trainable=name in learned, name=name)
            for name, shape in shapes.items()
        }

    def call(self, class_logits: Any, hidden: Any = None) -> Any:
        return class_logits if hidden is None else ops.concatenate([class_logits, hidden], axis=self._config["axis"])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        _just_loaded[config["token"]] = layer = cls(**config)
        return layer


@keras.saving.register_keras_serializable("gcecore")
class CrowdLoss(Core, keras.losses.Loss):
    """For `model.compile`, with each item's row as its target. See `Core` for the arguments.

    To learn the annotators' tables, end the model with `criterion.layer(class_logits)`. With `in_features`, end it
    with `criterion.layer(class_logits, hidden)`. A saved model holds the votes, so that it can go on training.
    """

    def __init__(self, votes: Votes, **options: Any) -> None:
        keras.losses.Loss.__init__(self, name="crowd", dtype="float32")
        Core.__init__(self, votes, **options)
        self._recipe = packing.Recipe(votes, options | {"class_weights": self.class_weights})
        shapes = {name: table.shape for name, table in self._start.items()}
        self._use(CrowdTables(shapes, self._learned, uuid.uuid4().hex, self._outputs.axis))

    def _use(self, layer: CrowdTables) -> None:
        self.layer = layer
        for name, table in self._start.items():
            layer.tables[name].assign(table)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """It also takes (class_logits, rows). Keras's own call would turn the rows into floats, and round them."""
        rows, outputs = ops.convert_to_tensor(y_true), ops.convert_to_tensor(y_pred)
        if "int" in KERAS.name_of(outputs.dtype) and "float" in KERAS.name_of(rows.dtype):
            rows, outputs = outputs, rows
        axis = self._outputs.axis
        if len(rows.shape) == len(outputs.shape) > 1 and rows.shape[axis] == 1:
            rows = ops.squeeze(rows, axis)
        rows, outputs, hidden = self._as_rows(rows), ops.cast(outputs, "float32"), None
        if self.in_features is not None and len(outputs.shape) > 1 and outputs.shape[axis] > self.in_features:
            outputs, hidden = ops.split(outputs, [outputs.shape[axis] - self.in_features], axis)
        now = {name: ops.convert_to_tensor(table) for name, table in self.layer.tables.items()}
        held = Held[Any]._make(map(ops.convert_to_tensor, self._held))
        losses = self._evaluate(KERAS, partial(item_losses, backend=self._backend), held, now, outputs, rows, hidden)
        losses = as_mean(losses, rows >= 0, self._outputs.questions) if self.reduction == "mean" else losses
        return super().__call__(losses, losses, sample_weight)

    def call(self, _: Any, losses: Any) -> Any:
        return losses

    def _as_rows(self, rows: Any) -> Any:
        items, kind = self._size, KERAS.name_of(rows.dtype)
        if items > LAST_ROW.get(kind, items) + 1:
            raise ValueError(f"the targets arrive as {kind}, which rounds rows above {LAST_ROW[kind]}. Give integers")
        if "float" in kind:  # a fraction is refused as a row past the last is
            rows = ops.where(rows == ops.floor(rows), rows, items)
        if keras.backend.backend() == "tensorflow":  # whose reference would only give NaN
            import tensorflow as tf

            tf.debugging.assert_less(ops.cast(rows, "int64"), np.int64(items), "rows must be below the number of items")
        return ops.cast(ops.clip(rows, -1, items) if kind == "int64" or "float" in kind else rows, "int32")

    def for_votes(self, *_: Any, **__: Any) -> Self:
        raise NotImplementedError(
            "Keras has one loss for training and validation: give it the votes of both, and split the rows"
        )

    def _take(self, held: Held[np.ndarray]) -> None:
        self._held = held._replace(offsets=held.offsets.astype(np.int32))

    def _read_tables(self) -> Tables[np.ndarray]:
        return {name: ops.convert_to_numpy(table) for name, table in self.layer.tables.items()}

    def get_config(self) -> dict[str, Any]:
        return {"recipe": packing.packed(self._recipe), "token": self.layer.get_config()["token"]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        votes, options = packing.unpacked(config["recipe"])
        criterion = cls(votes, **options)
        if (layer := _just_loaded.pop(config["token"], None)) is not None:
            criterion._use(layer)
        return criterion

"""Binding any operation to Keras: fused on its JAX and torch back ends, and the reference on TensorFlow's."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from gcecore_kernels import reference
from gcecore_kernels.arrays import Array, Framework
from gcecore_kernels.call import Call, choose_backend
from gcecore_kernels.op import NONE, Backend, Op

KERAS = Framework(
    ops,
    name_of=keras.backend.standardize_dtype,
    cast=ops.cast,
    sigmoid=ops.sigmoid,
    arange=lambda size, _: ops.arange(size, dtype="int32"),
    take_rows=lambda x, index: ops.take(x, index, axis=0),
    take_along_rows=lambda x, index: ops.take_along_axis(x, index, axis=1),
    items_of_slots=lambda offsets, slots: ops.searchsorted(offsets[1:], ops.arange(slots, dtype="int32"), side="right"),
    segment_sum=ops.segment_sum,
    shape=ops.shape,
)
LAST_EXACT = {"float16": 2**11, "bfloat16": 2**8}  # every integer up to this has a value of its own


def item_losses(op: Op, arguments: Sequence[Any], backend: Backend = "auto") -> Array:
    """An operation's loss for each item, from one argument for each of its inputs."""
    if keras.backend.backend() == "jax":
        from gcecore.losses import jax_binding

        return jax_binding.evaluate(op, arguments, "none", backend)
    if keras.backend.backend() == "torch":
        from ..torch import binding

        return binding.evaluate(op, arguments, "none", backend)
    choose_backend(backend, "", "TensorFlow")
    # TensorFlow traces with N unknown, so the caller checks the shapes.
    given, real = list(zip(op.inputs, arguments, strict=True)), KERAS.name_of(arguments[0].dtype)
    arrays = [x if x is None or declared.axes else ops.array(x, real) for declared, x in given]
    rows = max((x.shape[0] for declared, x in given if x is not None and declared.is_table), default=0)
    items, classes = arguments[0].shape
    return reference.loss(KERAS, Call(op, "reference", NONE, real, items, classes, rows, 0), arrays)


def as_mean(losses: Array, counted: Any, each: int = 1) -> Array:
    """Item losses that come to a mean over so many of `each` thing counted, once Keras divides by their number."""
    count = ops.sum(ops.cast(counted, losses.dtype)) * each
    return losses * (ops.cast(ops.size(losses), losses.dtype) / ops.where(count == 0, 1, count))

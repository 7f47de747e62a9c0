"""The TGCE loss for Keras 3: fused on its JAX and torch back ends, and the reference on TensorFlow's."""

from collections.abc import Sequence
from typing import Any

from gcecore.extras import needing
from gcecore_kernels import reference
from gcecore_kernels.arrays import Array, Framework
from gcecore_kernels.call import Call
from gcecore_kernels.op import NONE, Op
from gcecore_kernels.ops.tgce import DEFAULT_Q, TGCE
from gcecore_kernels.values import check_settings

with needing("keras"):
    import keras
    from keras import ops

_KERAS = Framework(
    ops,
    name_of=keras.backend.standardize_dtype,
    cast=ops.cast,
    sigmoid=ops.sigmoid,
    arange=lambda size, _: ops.arange(size, dtype="int32"),
    take_rows=lambda x, index: ops.take(x, index, axis=0),
    take_along_rows=lambda x, index: ops.take_along_axis(x, index, axis=1),
    items_of_slots=lambda offsets, slots: ops.searchsorted(offsets[1:], ops.arange(slots, dtype="int32"), side="right"),
    segment_sum=ops.segment_sum,
)
_LAST_EXACT = {"float16": 2**11, "bfloat16": 2**8}  # every integer up to this has a value of its own


def _item_losses(op: Op, arguments: Sequence[Any]) -> Array:
    """An operation's loss for each item, from one argument for each of its inputs."""
    if keras.backend.backend() == "jax":
        from gcecore.losses import jax_binding

        return jax_binding.evaluate(op, arguments, "none", "auto")
    if keras.backend.backend() == "torch":
        from .torch import binding

        return binding.evaluate(op, arguments, "none", "auto")
    # TensorFlow traces with N unknown, so the caller checks the shapes.
    given, real = list(zip(op.inputs, arguments, strict=True)), _KERAS.name_of(arguments[0].dtype)
    arrays = [x if x is None or declared.axes else ops.array(x, real) for declared, x in given]
    rows = max((x.shape[0] for declared, x in given if x is not None and declared.is_table), default=0)
    items, classes = arguments[0].shape
    return reference.loss(_KERAS, Call(op, "reference", NONE, real, items, classes, rows, 0), arrays)


@keras.saving.register_keras_serializable("gcecore")
class TGCELoss(keras.losses.Loss):
    """The loss in the GCECDL paper's layout, for `model.compile`.

    The model has one output of R + K columns: each annotator's reliability, and then the classes. The
    targets are (N, R) labels, in which a negative one or NaN is no vote.

    Args:
        q, threshold: see `gcecore.tgce_loss`.
        from_logits: False if the output is sigmoids and a softmax, as in the authors' models.
        reduction: "mean" is over the votes. "sum" is Eq. 14, and None gives one value an item.
    """

    def __init__(
        self,
        q: float = DEFAULT_Q,
        from_logits: bool = True,
        threshold: float | None = None,
        reduction: str | None = "mean",
        name: str = "tgce",
        dtype: Any = None,
    ) -> None:
        check_settings(q, threshold)
        # Keras casts the labels to this type too, and 16 bits would round them.
        is_double = keras.dtype_policies.get(dtype or keras.config.floatx()).compute_dtype == "float64"
        super().__init__(name=name, reduction=reduction, dtype="float64" if is_double else "float32")
        self.q, self.from_logits, self.threshold = q, from_logits, threshold

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Keras rounds float targets to `floatx` before any loss sees them, and that cannot be undone."""
        kind = _KERAS.name_of(y_true.dtype) if hasattr(y_true, "dtype") else ""
        if kind in _LAST_EXACT and ops.shape(y_pred)[-1] - (*y_true.shape, 1)[1] > _LAST_EXACT[kind] + 1:
            raise ValueError(
                f"the targets arrive as {kind}, which rounds labels above {_LAST_EXACT[kind]} to other classes. "
                "Give integer targets, with -1 for no vote"
            )
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        y_true = y_true[:, None] if len(y_true.shape) == 1 else y_true
        if len(y_true.shape) != 2 or len(y_pred.shape) != 2 or y_pred.shape[1] < y_true.shape[1] + 2:
            raise ValueError(
                "targets of shape (N, R) go with an output of shape (N, R + K), reliabilities first. For two "
                f"classes K is 2. These are {tuple(y_true.shape)} and {tuple(y_pred.shape)}"
            )
        a, z = y_pred[:, : y_true.shape[1]], y_pred[:, y_true.shape[1] :]
        is_vote, classes = y_true >= 0, z.shape[1]
        is_class = (y_true == ops.floor(y_true)) & (y_true < classes)  # any other is refused as K is
        labels = ops.cast(ops.where(is_vote, ops.where(is_class, y_true, classes), -1), "int32")
        if not self.from_logits:
            a = ops.where(is_vote, a, 0.5)
            a, z = _log(a) - _log(1 - a), _log(ops.where(ops.any(is_vote, 1, keepdims=True), z, 1.0))
        losses = _item_losses(TGCE, (z, labels, None, None, a, None, self.q, self.threshold))
        if self.reduction in ("sum", "none", None):
            return losses
        votes = ops.sum(ops.cast(is_vote, self.dtype))  # Keras is about to divide by the number of items
        return losses * (ops.cast(ops.shape(losses)[0], self.dtype) / ops.maximum(votes, 1))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"q": self.q, "from_logits": self.from_logits, "threshold": self.threshold}


def _log(x: Any) -> Any:
    """A probability that has underflowed to 0 counts as 1e-30. One outside [0, 1] is a logit, and gives NaN."""
    return ops.log(ops.where((x >= 0) & (x < 1e-30), 1e-30, x))

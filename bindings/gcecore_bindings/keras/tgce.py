"""The TGCE loss for Keras."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from gcecore_kernels.axes import Axes, check_axes, place_of, without_axis
from gcecore_kernels.ops.tgce import DEFAULT_Q, TGCE
from gcecore_kernels.rows import worth_of
from gcecore_kernels.values import check_settings

from .binding import KERAS, LAST_EXACT, as_mean, item_losses


@keras.saving.register_keras_serializable("gcecore")
class TGCELoss(keras.losses.Loss):
    """The loss in the GCECDL paper's layout, for `model.compile`.

    The model has one output of R + K columns: each annotator's reliability, and then the classes. The
    targets are (N, R) labels, in which a negative one or NaN is no vote.

    Args:
        q, threshold: see `gcecore.tgce_loss`.
        from_logits: False if the output is sigmoids and a softmax, as in the authors' models.
        reduction: "mean" is over the votes. "sum" is Eq. 14, and None gives one value an item.
        axis: with more axes, as in masks, where the columns are in both the output and the targets.
        ignore_index, class_weights: see `gcecore.tgce_loss`.
        binary: the output has R + 1 columns, of which the last is for class 1.
    """

    def __init__(
        self,
        q: float = DEFAULT_Q,
        from_logits: bool = True,
        threshold: float | None = None,
        reduction: str | None = "mean",
        name: str = "tgce",
        dtype: Any = None,
        *,
        axis: int | None = None,
        ignore_index: int | None = None,
        class_weights: Sequence[float] | None = None,
        binary: bool = False,
    ) -> None:
        check_axes(axis, ignore_index, binary)
        check_settings(q, threshold)
        # Keras casts the labels to this type too, and 16 bits would round them.
        is_double = keras.dtype_policies.get(dtype or keras.config.floatx()).compute_dtype == "float64"
        super().__init__(name=name, reduction=reduction, dtype="float64" if is_double else "float32")
        self.q, self.from_logits, self.threshold = q, from_logits, threshold
        self.axes = Axes(axis, ignore_index, None if class_weights is None else list(map(float, class_weights)), binary)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Keras rounds float targets to `floatx` before any loss sees them, and that cannot be undone."""
        kind = KERAS.name_of(y_true.dtype) if hasattr(y_true, "dtype") else ""
        axis = -1 if self.axes.axis is None else self.axes.axis
        votes = y_true.shape[axis] if kind and len(y_true.shape) > 1 else 1
        if kind in LAST_EXACT and ops.shape(y_pred)[axis] - votes > LAST_EXACT[kind] + 1:
            raise ValueError(
                f"the targets arrive as {kind}, which rounds labels above {LAST_EXACT[kind]} to other classes. "
                "Give integer targets, with -1 for no vote"
            )
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Any, y_pred: Any) -> Any:
        y_true, (axis, ignore_index, class_weights, binary) = (
            y_true[:, None] if len(y_true.shape) == 1 else y_true,
            self.axes,
        )
        self._check(tuple(y_true.shape), tuple(y_pred.shape))
        y_true, y_pred = (x if axis is None else ops.moveaxis(x, axis, -1) for x in (y_true, y_pred))
        items, (y_true, y_pred) = ops.shape(y_true)[:-1], (ops.reshape(x, (-1, x.shape[-1])) for x in (y_true, y_pred))
        a, z = y_pred[:, : y_true.shape[1]], y_pred[:, y_true.shape[1] :]
        if binary:
            z = ops.concatenate([ops.zeros_like(z) if self.from_logits else 1 - z, z], axis=1)
        is_vote, classes = (y_true >= 0) & (y_true != (-1 if ignore_index is None else ignore_index)), z.shape[1]
        is_class = (y_true == ops.floor(y_true)) & (y_true < classes)  # any other is refused as K is
        labels = ops.cast(ops.where(is_vote, ops.where(is_class, y_true, classes), -1), "int32")
        if not self.from_logits:
            a = ops.where(is_vote, a, 0.5)
            a, z = _log(a) - _log(1 - a), _log(ops.where(ops.any(is_vote, 1, keepdims=True), z, 1.0))
        weights = None
        if class_weights is not None:
            if len(class_weights) != classes:
                raise ValueError(f"class_weights must have one for each of the {classes} classes, not {class_weights}")
            weights = worth_of(
                KERAS, self.dtype, labels, None, Axes(class_weights=ops.array(class_weights, self.dtype))
            )
        losses = ops.reshape(item_losses(TGCE, (z, labels, None, None, a, weights, self.q, self.threshold)), items)
        return (
            losses
            if self.reduction in ("sum", "none", None)
            else as_mean(losses, is_vote if weights is None else weights)
        )

    def _check(self, targets: tuple[int, ...], output: tuple[int, ...]) -> None:
        if self.axes.axis is None and len(targets) > 2:
            raise ValueError(f"the targets have shape {targets}, so axis must say where the annotators are, such as -1")
        axis = place_of(self.axes.axis, len(targets))
        if len(output) == len(targets):
            pairs = zip(without_axis(targets, axis), without_axis(output, axis), strict=True)
            classes = output[axis] - targets[axis]
            if all(x is None or y is None or x == y for x, y in pairs) and (
                classes == 1 if self.axes.binary else classes > 1
            ):
                return
        raise ValueError(
            "targets of shape (N, R) go with an output of shape (N, R + K), reliabilities first. For two classes "
            f"K is 2, or 1 with binary=True. Any other axes must be equal. These are {targets} and {output}"
        )

    def get_config(self) -> dict[str, Any]:
        settings = {"q": self.q, "from_logits": self.from_logits, "threshold": self.threshold}
        return super().get_config() | settings | self.axes._asdict()


def _log(x: Any) -> Any:
    """A probability that has underflowed to 0 counts as 1e-30. One outside [0, 1] is a logit, and gives NaN."""
    return ops.log(ops.where((x >= 0) & (x < 1e-30), 1e-30, x))

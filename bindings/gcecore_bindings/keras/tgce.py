"""The TGCE loss for Keras."""

from typing import Any

import keras
from keras import ops

from gcecore_kernels.ops.tgce import DEFAULT_Q, TGCE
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
        kind = KERAS.name_of(y_true.dtype) if hasattr(y_true, "dtype") else ""
        if kind in LAST_EXACT and ops.shape(y_pred)[-1] - (*y_true.shape, 1)[1] > LAST_EXACT[kind] + 1:
            raise ValueError(
                f"the targets arrive as {kind}, which rounds labels above {LAST_EXACT[kind]} to other classes. "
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
        losses = item_losses(TGCE, (z, labels, None, None, a, None, self.q, self.threshold))
        return losses if self.reduction in ("sum", "none", None) else as_mean(losses, is_vote)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"q": self.q, "from_logits": self.from_logits, "threshold": self.threshold}


def _log(x: Any) -> Any:
    """A probability that has underflowed to 0 counts as 1e-30. One outside [0, 1] is a logit, and gives NaN."""
    return ops.log(ops.where((x >= 0) & (x < 1e-30), 1e-30, x))

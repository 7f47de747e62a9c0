"""The losses and their gradients on NumPy arrays, with no framework."""

import numpy as np
from numpy.typing import ArrayLike

from gcecore_kernels.axes import Axes
from gcecore_kernels.op import CLASS_LOGITS, RELIABILITY_LOGITS, Backend, Reduction
from gcecore_kernels.ops.crowd import CROWD, Confusions, as_confusions
from gcecore_kernels.ops.tgce import DEFAULT_Q, TGCE

from .numpy_binding import evaluate

Gradient = np.ndarray | None  # None for an argument that was None


def tgce_value_and_grad(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: float = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: float | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> tuple[np.ndarray, tuple[Gradient, Gradient]]:
    """`loss, (d_class, d_reliability)` in one pass. The arguments are those of `gcecore.tgce_loss`.

    With `reduction="none"` the gradients are those of the sum over items.

    >>> loss, (d_class, d_reliability) = tgce_value_and_grad([[2.0, 0.0]], [[1.0, 0.0]], [[0, -1]])
    >>> round(float(loss), 4), d_reliability.round(4).tolist()
    (0.2594, [[-0.0986, 0.0]])
    """
    batch = class_logits, labels, offsets, None, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    loss, gradients = evaluate(TGCE, batch, reduction, backend, axes, wants_gradient=True)
    return loss, (gradients[CLASS_LOGITS], gradients[RELIABILITY_LOGITS])


def tgce_value(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: float = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: float | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> np.ndarray:
    """The loss alone, with no backward work. The arguments are those of `gcecore.tgce_loss`."""
    batch = class_logits, labels, offsets, None, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(TGCE, batch, reduction, backend, axes, wants_gradient=False)[0]


def crowd_value_and_grad(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    confusions: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: float = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: float | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> tuple[np.ndarray, tuple[Gradient, Gradient, Confusions[Gradient]]]:
    """`loss, (d_class, d_reliability, d_confusions)` in one pass. The arguments are those of `gcecore.crowd_loss`.

    With `reduction="none"` the gradients are those of the sum over items.

    >>> confusions = None, [[0.0, 0.0]], [[2.0, 2.0]]
    >>> loss, (d_class, _, d_confusions) = crowd_value_and_grad([[2.0, 0.0]], None, confusions, [[0]], [[1]])
    >>> round(float(loss), 4), d_confusions.diagonal.round(4).tolist()
    (1.5607, [[0.4404, -0.0596]])
    """
    batch = class_logits, labels, offsets, annotators, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    loss, gradients = evaluate(
        CROWD, (*batch, *as_confusions(confusions)), reduction, backend, axes, wants_gradient=True
    )
    return loss, (gradients[CLASS_LOGITS], gradients[RELIABILITY_LOGITS], Confusions(*gradients[len(batch) :]))


def crowd_value(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    confusions: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: float = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: float | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> np.ndarray:
    """The loss alone, with no backward work. The arguments are those of `gcecore.crowd_loss`."""
    batch = class_logits, labels, offsets, annotators, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(CROWD, (*batch, *as_confusions(confusions)), reduction, backend, axes, wants_gradient=False)[0]

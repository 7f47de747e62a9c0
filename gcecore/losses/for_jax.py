"""The losses for JAX."""

import jax
from jax.typing import ArrayLike

from gcecore_kernels.axes import Axes, as_one_vote
from gcecore_kernels.op import Backend, Reduction
from gcecore_kernels.ops.confusion import CONFUSION
from gcecore_kernels.ops.crowd import CROWD, LINEAR_CROWD, as_confusions
from gcecore_kernels.ops.tgce import DEFAULT_Q, LINEAR_TGCE, TGCE

from .jax_binding import as_array, evaluate


def tgce_loss(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: ArrayLike = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """The truncated generalised cross-entropy of a crowd's votes.

    With p = softmax(class_logits[n]), a vote for class y with reliability λ = sigmoid(its logit) costs

        λ (1 - p[y]^q) / q + (1 - λ) (1 - C^q) / q

    which is Eq. 14 of Triana-Martinez et al. 2023, "Chained Deep Learning Using Generalized
    Cross-Entropy for Multiple Annotators Classification".

    Args:
        class_logits: (N, K).
        reliability_logits: one for each vote, in the shape of `labels`. None fixes λ = 1.
        labels: classes from 0 to K - 1. A negative label is no vote, and the rest of its slot is never
            used. Padded, (N, A); or CSR, (M,) together with `offsets`.
        offsets: (N + 1,). Item n has the slots from offsets[n] to offsets[n + 1]. Later slots are padding.
        q: from 0, which is exactly cross-entropy, to 1. It may be traced.
        reduction: "mean" over the votes (0 if there are none), "sum", or "none" for one value an item.
        backend: "auto", "numba", "triton" or "reference". A named one runs or raises.
        weights: a factor for each vote's loss. "mean" still divides by the number of votes.
        threshold: C, in (0, 1). The default is 1 / K.
        axis: where the classes are, if there are more than two axes. The per-vote arrays have the logits' shape, with
            their votes on that axis: (B, K, H, W) goes with (B, A, H, W). Every place along the other axes is an
            item. Per-vote arrays other than `labels` broadcast, as (1, A, 1, 1) does.
        ignore_index: one more label that is no vote, such as 255 in a uint8 mask.
        class_weights: (K,), a factor for the loss of each vote for that class. As in torch's cross-entropy,
            "mean" then divides by the votes' sum of these.
        binary: the logits have no class axis. Each is the log-odds of class 1, and the labels are 0 and 1.

    Returns:
        The loss in float32, or in float64 if any logits are.

    >>> round(float(tgce_loss([[2.0, 0.0]], [[1.0, 0.0]], [[0, -1]])), 4)
    0.2594
    """
    batch = class_logits, labels, offsets, None, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(TGCE, batch, reduction, backend, axes)


def linear_tgce_loss(
    class_logits: ArrayLike,
    hidden: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: ArrayLike = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    extra_logits: ArrayLike | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """`tgce_loss` with the reliability head inside: a vote's logit is hidden[n] · weight[r] + bias[r].

    Only the votes' own rows are read, and no (N, R) or (M, D) array is made. JAX has no sparse
    gradients, so that of `weight` is dense. `gcecore.model.row_adam` trains it at no cost in R.

    Args:
        hidden: (N, D).
        weight: (R, D).
        bias: (R,), or None.
        annotators: each vote's r, in the shape of `labels`.
        extra_logits: added to each vote's logit, such as a term that all annotators share.
    """
    batch = class_logits, labels, offsets, annotators, extra_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(LINEAR_TGCE, (*batch, hidden, weight, bias), reduction, backend, axes)


def gce_loss(
    class_logits: ArrayLike,
    labels: ArrayLike,
    *,
    q: ArrayLike = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """The generalised cross-entropy (1 - p[y]^q) / q of Zhang & Sabuncu 2018, for one label an item.

    `labels` has the logits' shape less their class axis, and a negative one is left out.
    See `tgce_loss` for the rest.
    """
    z = as_array("class_logits", class_logits)
    votes, axes = as_one_vote(as_array("labels", labels), z, Axes(axis, ignore_index, class_weights, binary))
    return evaluate(TGCE, (z, votes, None, None, None, None, q, None), reduction, backend, axes)


def crowd_loss(
    class_logits: ArrayLike,
    reliability_logits: ArrayLike | None,
    confusions: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: ArrayLike = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """The negative log-likelihood of a crowd's votes, when annotators confuse classes and do not always attend.

    Annotator r attends with chance λ = sigmoid(the vote's logit), and then answers y for class k with chance

        C[r, k, :] = softmax over y of (shared[k, y] + bias[r, y] + diagonal[r, k] [k = y])

    Otherwise they answer at random. With p = softmax(class_logits[n]), a vote for y has the chance

        s = λ Σ_k p[k] C[r, k, y] + (1 - λ) / K

    and costs -log s, or (1 - s^q) / q for q above 0. No matrix is made for an annotator.

    Args:
        reliability_logits: one for each vote, in the shape of `labels`. None fixes λ = 1.
        confusions: (shared, bias, diagonal), of shapes (K, K), (R, K) and (R, K). `shared` may be None.
            Start with a diagonal of about 2, or nothing tells the classes from each other.
        annotators: each vote's r, in the shape of `labels`.
        threshold: stands in for 1 / K. See `tgce_loss` for the other arguments.

    >>> confusions = None, [[0.0, 0.0]], [[2.0, 2.0]]
    >>> round(float(crowd_loss([[2.0, 0.0]], None, confusions, [[0]], [[1]])), 4)
    1.5607
    """
    batch = class_logits, labels, offsets, annotators, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(CROWD, (*batch, *as_confusions(confusions)), reduction, backend, axes)


def linear_crowd_loss(
    class_logits: ArrayLike,
    hidden: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    confusions: tuple[ArrayLike | None, ArrayLike, ArrayLike],
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    q: ArrayLike = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: ArrayLike | None = None,
    threshold: ArrayLike | None = None,
    extra_logits: ArrayLike | None = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """`crowd_loss` with the reliability head inside, as in `linear_tgce_loss`."""
    batch = class_logits, labels, offsets, annotators, extra_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(LINEAR_CROWD, (*batch, *as_confusions(confusions), hidden, weight, bias), reduction, backend, axes)


def confusion_loss(
    class_logits: ArrayLike,
    confusion_logits: ArrayLike,
    annotators: ArrayLike,
    labels: ArrayLike,
    *,
    offsets: ArrayLike | None = None,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: ArrayLike | None = None,
    binary: bool = False,
) -> jax.Array:
    """The negative log-likelihood of each vote, when each annotator has a whole confusion matrix.

    A vote for y by annotator r costs -log Σ_k p[k] C[r, k, y], where p = softmax(class_logits[n]) and
    C[r, k] = softmax(confusion_logits[r, k]). That is K² numbers an annotator, where `crowd_loss` has 2K.

    Args:
        confusion_logits: (R, K, K), by annotator, true class and vote. Start with a heavy diagonal.
        annotators: each vote's r, in the shape of `labels`.
        backend: "auto", "numba" or "reference". See `tgce_loss` for the other arguments.

    >>> round(float(confusion_loss([[0.0, 0.0]], [[[2.0, 0.0], [0.0, 2.0]]], [[0]], [[1]])), 4)
    0.6931
    """
    batch = class_logits, labels, offsets, annotators, None, None, 0.0, None
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(CONFUSION, (*batch, confusion_logits), reduction, backend, axes)

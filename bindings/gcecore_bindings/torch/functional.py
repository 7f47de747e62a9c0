"""The losses as functions of tensors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from gcecore_kernels.axes import Axes, as_one_vote
from gcecore_kernels.op import Backend, Reduction
from gcecore_kernels.ops.confusion import CONFUSION
from gcecore_kernels.ops.crowd import CROWD, LINEAR_CROWD, as_confusions
from gcecore_kernels.ops.tgce import DEFAULT_Q, LINEAR_TGCE, TGCE

from .binding import evaluate

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


def tgce_loss(
    class_logits: Tensor,
    reliability_logits: Tensor | None,
    labels: Tensor,
    *,
    offsets: Tensor | None = None,
    q: float | Tensor = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: Tensor | None = None,
    threshold: float | Tensor | None = None,
    group: "ProcessGroup | None" = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """The truncated generalised cross-entropy of a crowd's votes. See `gcecore.tgce_loss` for the arguments.

    Args:
        group: under DistributedDataParallel, its process group, such as `torch.distributed.group.WORLD`.
            "mean" is then scaled so that the average over ranks is the mean over every rank's votes.
            Every rank of the group must make the call.

    >>> import torch
    >>> round(float(tgce_loss(torch.tensor([[2.0, 0.0]]), torch.tensor([[1.0, 0.0]]), torch.tensor([[0, -1]]))), 4)
    0.2594
    """
    batch = class_logits, labels, offsets, None, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(TGCE, batch, reduction, backend, axes, group)


def linear_tgce_loss(
    class_logits: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    annotators: Tensor,
    labels: Tensor,
    *,
    offsets: Tensor | None = None,
    q: float | Tensor = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: Tensor | None = None,
    threshold: float | Tensor | None = None,
    extra_logits: Tensor | None = None,
    sparse: bool = False,
    group: "ProcessGroup | None" = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """`tgce_loss` with the reliability head inside. See `gcecore.linear_tgce_loss`.

    Args:
        sparse: give `weight` and `bias` sparse gradients, which hold only the batch's annotators.
    """
    batch = class_logits, labels, offsets, annotators, extra_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(LINEAR_TGCE, (*batch, hidden, weight, bias), reduction, backend, axes, group, sparse)


def gce_loss(
    class_logits: Tensor,
    labels: Tensor,
    *,
    q: float | Tensor = DEFAULT_Q,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """The generalised cross-entropy, for one label an item. See `gcecore.gce_loss`."""
    votes, axes = as_one_vote(labels, class_logits, Axes(axis, ignore_index, class_weights, binary))
    return evaluate(TGCE, (class_logits, votes, None, None, None, None, q, None), reduction, backend, axes)


def crowd_loss(
    class_logits: Tensor,
    reliability_logits: Tensor | None,
    confusions: tuple[Tensor | None, Tensor, Tensor],
    annotators: Tensor,
    labels: Tensor,
    *,
    offsets: Tensor | None = None,
    q: float | Tensor = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: Tensor | None = None,
    threshold: float | Tensor | None = None,
    sparse: bool = False,
    group: "ProcessGroup | None" = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """The negative log-likelihood of a crowd's votes. See `gcecore.crowd_loss`, and `tgce_loss` for `group`.

    Args:
        sparse: give the confusions' `bias` and `diagonal` sparse gradients, which hold only the batch's annotators.
    """
    batch = class_logits, labels, offsets, annotators, reliability_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(CROWD, (*batch, *as_confusions(confusions)), reduction, backend, axes, group, sparse)


def linear_crowd_loss(
    class_logits: Tensor,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    confusions: tuple[Tensor | None, Tensor, Tensor],
    annotators: Tensor,
    labels: Tensor,
    *,
    offsets: Tensor | None = None,
    q: float | Tensor = 0.0,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    weights: Tensor | None = None,
    threshold: float | Tensor | None = None,
    extra_logits: Tensor | None = None,
    sparse: bool = False,
    group: "ProcessGroup | None" = None,
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """`crowd_loss` with the reliability head inside, as in `linear_tgce_loss`. `sparse` applies to every table."""
    batch = class_logits, labels, offsets, annotators, extra_logits, weights, q, threshold
    axes = Axes(axis, ignore_index, class_weights, binary)
    arguments = *batch, *as_confusions(confusions), hidden, weight, bias
    return evaluate(LINEAR_CROWD, arguments, reduction, backend, axes, group, sparse)


def confusion_loss(
    class_logits: Tensor,
    confusion_logits: Tensor,
    annotators: Tensor,
    labels: Tensor,
    *,
    offsets: Tensor | None = None,
    reduction: Reduction = "mean",
    backend: Backend = "auto",
    axis: int | None = None,
    ignore_index: int | None = None,
    class_weights: Tensor | Sequence[float] | None = None,
    binary: bool = False,
) -> Tensor:
    """The negative log-likelihood of each vote under its annotator's confusion matrix. See `gcecore.confusion_loss`."""
    batch = class_logits, labels, offsets, annotators, None, None, 0.0, None
    axes = Axes(axis, ignore_index, class_weights, binary)
    return evaluate(CONFUSION, (*batch, confusion_logits), reduction, backend, axes)

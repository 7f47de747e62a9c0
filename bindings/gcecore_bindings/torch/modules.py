"""The losses as modules."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gcecore_kernels.axes import check_axes
from gcecore_kernels.call import choose_backend, reduction_code
from gcecore_kernels.op import Backend, Reduction
from gcecore_kernels.ops.tgce import DEFAULT_Q
from gcecore_kernels.values import check_settings

from .functional import linear_tgce_loss, tgce_loss
from .starting import Starting


class TGCELoss(nn.Module):
    """`tgce_loss` with its settings. They are attributes, and may be changed between calls."""

    # A module that was pickled without these has them from here.
    axis: int | None = None
    ignore_index: int | None = None
    class_weights: Tensor | Sequence[float] | None = None
    binary: bool = False

    def __init__(
        self,
        q: float = DEFAULT_Q,
        reduction: Reduction = "mean",
        backend: Backend = "auto",
        threshold: float | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        *,
        axis: int | None = None,
        ignore_index: int | None = None,
        class_weights: Tensor | Sequence[float] | None = None,
        binary: bool = False,
    ) -> None:
        super().__init__()
        check_settings(q, threshold)
        check_axes(axis, ignore_index, binary)
        reduction_code(reduction)
        choose_backend(backend, "cpu")
        self.q, self.reduction, self.backend, self.threshold, self.group = (q, reduction, backend, threshold, group)
        self.axis, self.ignore_index, self.binary = axis, ignore_index, binary
        self.class_weights = class_weights

    def forward(
        self,
        class_logits: Tensor,
        reliability_logits: Tensor | None,
        labels: Tensor,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
    ) -> Tensor:
        return tgce_loss(
            class_logits, reliability_logits, labels, offsets=offsets, weights=weights,
            q=self.q, reduction=self.reduction, backend=self.backend, threshold=self.threshold, group=self.group,
            axis=self.axis, ignore_index=self.ignore_index, class_weights=self.class_weights, binary=self.binary,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"q={self.q}, reduction={self.reduction!r}"


class ReliabilityHead(Starting, nn.Embedding):
    """A row for each annotator. Calling it gives the loss, at a cost that grows with the batch's votes alone.

    With `sparse=True` its gradients suit `RowAdam` and `torch.optim.SparseAdam`. It is an `Embedding` because
    DistributedDataParallel expects sparse gradients from no other module.

    >>> head = ReliabilityHead(in_features=4, annotators=1_000, sparse=True)
    >>> head(torch.zeros(1, 3), torch.ones(1, 4), torch.tensor([[7, 9]]), torch.tensor([[0, 2]])).backward()
    >>> head.weight.grad.coalesce().indices().tolist()
    [[7, 9]]
    """

    def __init__(
        self,
        in_features: int,
        annotators: int,
        sparse: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(annotators, in_features, sparse=sparse, device=device, dtype=dtype)
        self.bias = nn.Parameter(self.weight.new_empty(annotators))
        self.reset_parameters()

    def starting_value(self, name: str) -> float:
        """Every annotator starts alike, and mostly trusted."""
        return float(name == "bias")

    def forward(  # type: ignore[override]
        self,
        class_logits: Tensor,
        hidden: Tensor,
        annotators: Tensor,
        labels: Tensor,
        offsets: Tensor | None = None,
        **options: Any,
    ) -> Tensor:
        """The options are those of `linear_tgce_loss`, such as `q`."""
        parameters = self.weight, self.bias
        return linear_tgce_loss(
            class_logits, hidden, *parameters, annotators, labels, offsets=offsets, sparse=self.sparse, **options
        )

    def reliability(self, hidden: Tensor, annotators: Tensor) -> Tensor:
        """(N, annotators): λ of these annotator codes at each input."""
        return torch.addmm(
            self.bias.index_select(0, annotators), hidden, self.weight.index_select(0, annotators).T
        ).sigmoid()

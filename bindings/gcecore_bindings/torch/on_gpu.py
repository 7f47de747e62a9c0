"""Running the Triton kernels on packed tensors."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from gcecore.extras import needing
from gcecore_kernels.arrays import Result
from gcecore_kernels.call import Call
from gcecore_kernels.op import ANNOTATORS

from .tensors import Tensors, find_votes, make, packed

with needing("triton"):
    import triton

    from gcecore_kernels.gpu.frame import rescale


def run(
    kernel: triton.JITFunction, programs: int, arguments: Sequence[Tensor | int], results: Sequence[Result],
    **constants: object,
) -> list[Tensor]:  # fmt: skip
    first = cast(Tensor, arguments[0])
    if not first.is_cuda and not triton.knobs.runtime.interpret:
        raise ValueError(f"backend 'triton' needs CUDA tensors, and these are on {first.device}: use 'auto'")
    made = [make(result, first) for result in results]
    with torch.cuda.device_of(first):
        kernel[(programs,)](*arguments, *made, enable_fp_fusion=True, **constants)
    return made


def launch(
    call: Call, tensors: Tensors, wanted: Sequence[int], upstream: Tensor | None
) -> tuple[Tensor, Tensors, Tensor | None]:
    rows = None
    if call.is_sparse and wanted:
        rows, tensors = _only_voters(call, tensors)
        call = call._replace(annotators=max(len(rows), 1))
    loss, gradients, _ = call.op.kernel("triton").launch(run, call, tensors, wanted, upstream)
    return loss, gradients, rows


def _only_voters(call: Call, tensors: Tensors) -> tuple[Tensor, Tensors]:
    """The rows that have a vote, and a call on those alone. Their number depends on the votes, so this waits."""
    annotators = cast(Tensor, tensors[ANNOTATORS])
    is_vote = find_votes(tensors) & (annotators >= 0) & (annotators < call.annotators)
    rows, places = annotators[is_vote].long().unique(return_inverse=True)
    taken = rows if len(rows) else rows.new_zeros(1)
    fewer = [
        x[taken] if x is not None and declared.is_table else x
        for declared, x in zip(call.op.inputs, tensors, strict=True)
    ]
    fewer[ANNOTATORS] = torch.full_like(annotators, -1, dtype=torch.int64).masked_scatter_(is_vote, places)
    return rows, fewer


def scale(gradients: Sequence[Tensor], factor: Tensor) -> None:
    for x in gradients:
        run(rescale, min(x.numel() // 1024 + 1, 2048), [packed(factor), x.numel(), x], [], BLOCK=1024)

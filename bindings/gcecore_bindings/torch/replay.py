"""Making a checked CPU call with picks again, on another batch of the same shape and types.

A small batch costs little but Python. So the kernel's record is written once, and a call changes only its addresses.
"""

from array import array
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, empty_like

from gcecore_kernels.arrays import Result
from gcecore_kernels.call import Call, gradient_waits
from gcecore_kernels.cpu.runtime.kernel import ABSENT, Kernel
from gcecore_kernels.op import Backend, Op, Reduction

from .autograd import Context, refuse_second_derivatives
from .binding import checked
from .on_cpu import on_torchs_threads, record_of, scale
from .tensors import Tensors, are_plain, check_votes, is_packed


class Replay:
    """Call it with the rows, and then the inputs whose gradients are `wanted`."""

    def __init__(self, call: Call, tensors: Tensors, wanted: Sequence[int]) -> None:
        inputs = call.op.inputs
        self._call, self._places = call, ([declared.name for declared in inputs].index("rows"), *wanted)
        # These aliases keep all but the batch's memory alive, whatever becomes of the tensors themselves.
        given = zip(tensors, inputs, strict=True)
        self._kept = [None if x is None or "N" in declared.axes else x.detach() for x, declared in given]
        call.op.kernel("numba").launch(self._record, call, tensors, wanted, None)

    @staticmethod
    def of(
        op: Op, arguments: Sequence[Any], reduction: Reduction, backend: Backend, reals: Sequence[Tensor]
    ) -> "Replay | None":
        """None unless the call is one run of a kernel on the very tensors given, and `reals` are those it wants."""
        plan, call, tensors = checked(op, arguments, reduction, backend)
        wanted = [place for place in plan.differentiable if arguments[place].requires_grad]
        is_direct = are_plain(tensors) and all(x is None or is_packed(x) for x in tensors) and not plan.casts
        if call.backend != "numba" or not is_direct or gradient_waits(call, plan):
            return None
        return Replay(call, tensors, wanted) if [id(tensors[x]) for x in wanted] == list(map(id, reals)) else None

    def _record(self, kernel: Kernel, integers: Sequence[int], buffers: Sequence[Tensor | Result | None]) -> Tensors:
        words, made = record_of(integers, buffers)
        first = len(buffers) - 2 * len(self._kept)  # where the inputs are among the buffers, before their gradients
        results = [place for place, x in enumerate(buffers) if isinstance(x, Result)]
        moving = [*(first + place for place in self._places), *results]
        self._kernel, self._words, self._loss = kernel, array("q", words), cast(Tensor, made[results[0]])
        self._addresses = [len(integers) + len(ABSENT) * place for place in moving]
        return made

    def __call__(self, rows: Tensor, *reals: Tensor) -> Tensor:
        return _Replayed.apply((self, rows), *reals)

    def run(self, rows: Tensor, *reals: Tensor) -> tuple[Tensor, list[Tensor]]:
        words, loss, gradients = self._words[:], empty_like(self._loss), [empty_like(x) for x in reals]
        for place, x in zip(self._addresses, (rows, *reals, loss, *gradients), strict=True):
            words[place] = x.data_ptr()
        if fault := on_torchs_threads(self._kernel.run_packed, words.tobytes()):
            check_votes(self._call, [rows if place == self._places[0] else x for place, x in enumerate(self._kept)])
            self._kernel.check(fault)
        return loss, gradients


class _Replayed(torch.autograd.Function):
    """As `autograd._Eager`."""

    @staticmethod
    def forward(ctx: Context, arguments: tuple[Replay, Tensor], *reals: Tensor) -> Tensor:
        ctx.replay, rows = arguments
        loss, ctx.gradients = ctx.replay.run(rows, *reals)
        ctx.save_for_backward(rows, *reals)
        return loss

    @staticmethod
    def backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        gradients, ctx.gradients = ctx.gradients or ctx.replay.run(*ctx.saved_tensors)[1], None
        scale(gradients, upstream)
        return None, *gradients

"""The fused kernels under autograd.

`torch.compile` and other tracers see one operator, `gcecore::loss`. Eager calls take a shorter way to the
same kernels. A scalar loss makes its gradients in the forward pass.
"""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, cast, get_args

import torch
from torch import Tensor

from gcecore_kernels.call import FIRST_DERIVATIVES_ONLY, Call, cached_plan, make_call, shapes_of
from gcecore_kernels.op import CLASS_LOGITS, OPS, Backend, Reduction

from .tensors import TORCH, Tensors, are_plain, make, packed, types_of

Context = Any  # autograd's, which takes any attribute


@cache
def _runner(backend: Backend) -> ModuleType:
    return import_module(".on_cpu" if backend == "numba" else ".on_gpu", __package__)


def _launch(
    call: Call, tensors: Tensors, wanted: Sequence[int], upstream: Tensor | None
) -> tuple[Tensor, list[Tensor], Tensor | None]:
    """The loss, the gradients at the wanted places and, if those are sparse, the rows that they have."""
    tensors, upstream = (
        [None if x is None else packed(x) for x in tensors],
        None if upstream is None else packed(upstream),
    )
    loss, gradients, rows = _runner(call.backend).launch(call, tensors, wanted, upstream)
    return loss, [gradients[place] for place in wanted], rows


def refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise NotImplementedError(FIRST_DERIVATIVES_ONLY)


def _call_of(given: list[Tensor], places: list[int], name: str, backend: str, reduction: int) -> tuple[Call, Tensors]:
    """The operator can be called by anyone, so it checks its arguments again."""
    op, by_place = OPS[name], dict(zip(places, given, strict=True))
    tensors = [by_place.get(place) for place in range(len(op.inputs))]
    plan = cached_plan(TORCH, op, types_of(op, tensors), "float32", "int64")
    if plan.casts or (backend == "numba" and not given[0].is_cpu):
        raise TypeError(f"gcecore::loss takes only what {name}_loss has prepared")
    return make_call(op, plan, shapes_of(tensors), get_args(Reduction)[reduction], cast(Backend, backend), ""), tensors


@torch.library.custom_op("gcecore::loss", mutates_args=())
def _operator(
    given: list[Tensor], places: list[int], name: str, backend: str, reduction: int, wanted: list[int],
    upstream: Tensor | None,
) -> list[Tensor]:  # fmt: skip
    """The loss, and then its gradients at the wanted places. `places` says which inputs are given."""
    loss, gradients, _ = _launch(*_call_of(given, places, name, backend, reduction), wanted, upstream)
    return [loss, *gradients]


@_operator.register_fake
def _(
    given: list[Tensor], places: list[int], name: str, backend: str, reduction: int, wanted: list[int], _: Tensor | None
) -> list[Tensor]:
    call, tensors = _call_of(given, places, name, backend, reduction)
    loss, gradients, _rows = call.results(tensors, wanted)
    return [make(x, given[0]) for x in (loss, *gradients) if x]


def _set_up(ctx: Context, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    given, *ctx.options, ctx.wanted, _ = inputs
    ctx.save_for_backward(*given, *output[1:])
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Context, upstreams: list[Tensor]) -> tuple[object, ...]:
    refuse_second_derivatives()
    places, saved, wanted = ctx.options[0], list(ctx.saved_tensors), ctx.wanted
    needed = [place for place, is_needed in zip(places, ctx.needs_input_grad[0], strict=True) if is_needed]
    if wanted:
        gradients = [x * upstreams[0] for x in saved[len(places) :]]
    else:
        wanted = sorted({CLASS_LOGITS, *needed})
        gradients = _operator(saved, *ctx.options, wanted, upstreams[0])[1:]
    by_input = [gradients[wanted.index(place)] if place in needed else None for place in places]
    return by_input, *([] if is_needed == [] else None for is_needed in ctx.needs_input_grad[1:])


_operator.register_autograd(_backward, setup_context=_set_up)


class _Eager(torch.autograd.Function):
    """The first backward pass gives the gradients away, so nothing is copied. A second one makes them anew."""

    @staticmethod
    def forward(ctx: Context, arguments: tuple[Call, Tensors, Sequence[int], bool], *_: Tensor) -> Tensor:
        ctx.call, tensors, ctx.wanted, waits = arguments
        loss, ctx.gradients, ctx.rows = _launch(ctx.call, tensors, () if waits else ctx.wanted, None)
        ctx.save_for_backward(*tensors)
        return loss

    @staticmethod
    def backward(ctx: Context, upstream: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        call, tensors, gradients, rows, ctx.gradients = ctx.call, ctx.saved_tensors, ctx.gradients, ctx.rows, None
        if gradients:
            _runner(call.backend).scale(gradients, upstream)
        else:
            _, gradients, rows = _launch(call, tensors, ctx.wanted, upstream)
        if call.is_sparse:
            gradients = [
                _sparse(rows, x, call.annotators) if call.op.inputs[place].is_table else x
                for place, x in zip(ctx.wanted, gradients, strict=True)
            ]
        return None, *gradients


def _sparse(rows: Tensor, values: Tensor, size: int) -> Tensor:
    shape = size, *values.shape[1:]
    return torch.sparse_coo_tensor(rows[None], values[: len(rows)], shape, is_coalesced=True, check_invariants=False)


def fused(call: Call, tensors: Tensors, differentiable: Sequence[int], waits: bool) -> Tensor:
    given = cast("Sequence[Tensor]", tensors)
    wanted = [place for place in differentiable if given[place].requires_grad] if torch.is_grad_enabled() else []
    if wanted and wanted[0] != CLASS_LOGITS:  # a kernel makes that one along with any other
        wanted = [CLASS_LOGITS, *wanted]
    is_plain = are_plain(tensors)
    if is_plain and not wanted:
        return _launch(call, tensors, (), None)[0]
    if is_plain or (call.is_sparse and wanted):  # no compiler takes sparse gradients
        apply = _Eager.apply if is_plain else torch.compiler.disable(_Eager.apply)
        return apply((call, tensors, wanted, waits), *[given[place] for place in wanted])
    places = [place for place, x in enumerate(tensors) if x is not None]
    options = call.op.name, call.backend, call.reduction
    return _operator([given[place] for place in places], places, *options, [] if waits else wanted, None)[0]

"""What the framework-neutral code needs to know of torch, and what a kernel needs to know of a tensor."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from gcecore_kernels import values
from gcecore_kernels.arrays import DType, Framework, Result
from gcecore_kernels.call import Call
from gcecore_kernels.op import ANNOTATORS, LABELS, OFFSETS, Signature

Tensors = Sequence[Tensor | None]

_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
DTYPES: dict[DType, torch.dtype] = {key: dtype for dtype, name in _NAMES.items() for key in (dtype, name)}

TORCH = Framework(
    torch,
    name_of=lambda dtype: _NAMES[dtype],
    cast=lambda x, dtype: x.to(DTYPES[dtype]),
    sigmoid=torch.sigmoid,
    arange=lambda size, like: torch.arange(size, device=like.device),
    take_rows=lambda x, index: x[index],
    take_along_rows=lambda x, index: x.gather(1, index.long()),
    items_of_slots=lambda offsets, slots: torch.searchsorted(
        offsets[1:].contiguous(), torch.arange(slots, dtype=offsets.dtype, device=offsets.device), right=True
    ),
    segment_sum=lambda values, segments, size: values.new_zeros(size).index_add(0, segments, values),
    strides=lambda x: x.stride(),
)


def types_of(signature: Signature, arguments: Sequence[object]) -> tuple[torch.dtype | None, ...]:
    """Check that the arguments are ordinary tensors on one device. A plain number counts as float32."""
    dtypes: list[torch.dtype | None] = []
    device = None
    for declared, x in zip(signature.inputs, arguments, strict=True):
        if x is None or not (declared.axes or isinstance(x, Tensor)):
            dtypes.append(None if x is None else torch.float32)
            continue
        if not isinstance(x, Tensor):
            raise TypeError(f"{declared.name} must be a tensor, not {type(x).__name__}: see torch.as_tensor")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError(f"{declared.name} must be a dense tensor, not a sparse or nested one")
        if device is None:
            device = x.device
        elif x.device != device and declared.axes:
            raise ValueError(
                f"{declared.name} is on {x.device}, but {signature.inputs[0].name} is on {device}: "
                f"move it with .to('{device}')"
            )
        dtypes.append(x.dtype)
    return tuple(dtypes)


def packed(x: Tensor) -> Tensor:
    """A tensor whose memory holds its values, in order. A view's negation may be only a flag."""
    return (x.resolve_neg() if x.is_neg() else x).contiguous()


def is_packed(x: Tensor) -> bool:
    return x.layout == torch.strided and x.is_contiguous() and not x.is_neg()


def make(result: Result, like: Tensor) -> Tensor:
    return (like.new_zeros if result.is_zeroed else like.new_empty)(result.shape, dtype=DTYPES[result.dtype])


def are_plain(tensors: Tensors) -> bool:
    """Whether these are tensors with memory of their own, and nothing is recording the operations on them."""
    return is_eager() and _PLAIN_TYPES.issuperset(map(type, tensors))


def is_eager() -> bool:
    return not (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or is_transformed()
    )


_PLAIN_TYPES = {Tensor, torch.nn.Parameter, type(None)}


def is_transformed() -> bool:
    """Whether this runs under a transformation of `torch.func`, or under forward-mode differentiation."""
    return torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0


def find_votes(tensors: Tensors) -> Tensor:
    """Which slots hold a vote."""
    labels, offsets = cast(Tensor, tensors[LABELS]), tensors[OFFSETS]
    return (labels >= 0) & (True if offsets is None else torch.arange(len(labels), device=labels.device) < offsets[-1])


def check_votes(call: Call, tensors: Tensors) -> None:
    """Name the first bad value of CPU tensors."""
    if picks := call.op.has_picks and call.op.split(tensors)[3]:
        values.check_rows(cast(Tensor, picks.rows).numpy(force=True), len(cast(Tensor, tensors[OFFSETS])) - 1)
        return
    offsets, annotators = (x if x is None else x.numpy(force=True) for x in (tensors[OFFSETS], tensors[ANNOTATORS]))
    labels = cast(Tensor, tensors[LABELS]).numpy(force=True)
    ignore_index = float(cast(Tensor, tensors[-1])) if call.op.in_rows else None
    values.check_votes(labels, offsets, call.classes, annotators, call.annotators, ignore_index)

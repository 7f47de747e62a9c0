"""Running the Numba kernels on the memory of packed CPU tensors."""

import ctypes
from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor

from gcecore_kernels.arrays import Result
from gcecore_kernels.call import Call
from gcecore_kernels.cpu.runtime.buffers import FORMATS
from gcecore_kernels.cpu.runtime.kernel import ABSENT, Kernel
from gcecore_kernels.cpu.runtime.threads import on_openmp

from .tensors import DTYPES, Tensors, check_votes

_FORMATS = {DTYPES[name]: number for name, number in FORMATS.items()}
_OPENMP = ctypes.cast(getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0), ctypes.c_void_p).value
_CPU = torch.device("cpu")


def record_of(integers: Sequence[int], buffers: Sequence[Tensor | Result | None]) -> tuple[list[int], Tensors]:
    """A kernel's words, and the buffers with each `Result` made."""
    words, made = list(integers), list(buffers)
    for place, x in enumerate(buffers):
        if x is None:
            words += ABSENT
            continue
        if type(x) is Result:
            like = cast("Tensor | None", x.like)
            x = torch.empty(x.shape, dtype=DTYPES[x.dtype], device=_CPU) if like is None else torch.empty_like(like)
            made[place] = x
        tensor = cast(Tensor, x)
        address, size = tensor.data_ptr(), tensor.numel()
        if size and not address:
            raise ValueError("a tensor has no memory of its own, so a kernel cannot read it: use backend='reference'")
        words += address, _FORMATS[tensor.dtype], size
    return words, cast(Tensors, made)


def on_torchs_threads[T](function: Callable[[T], int], record: T) -> int:
    torch.get_num_threads()  # which also applies torch's setting to this thread's team
    return on_openmp(_OPENMP, function, record) if _OPENMP else function(record)


def run(kernel: Kernel, integers: Sequence[int], buffers: Sequence[Tensor | Result | None]) -> Tensors:
    words, made = record_of(integers, buffers)
    kernel.check(on_torchs_threads(kernel.run, words))
    return made


def launch(
    call: Call, tensors: Tensors, wanted: Sequence[int], upstream: Tensor | None
) -> tuple[Tensor, Tensors, Tensor | None]:
    try:
        loss, gradients, touched = call.op.kernel("numba").launch(run, call, tensors, wanted, upstream)
    except ValueError:
        check_votes(call, tensors)
        raise
    return loss, gradients, None if touched is None else touched[1 : 1 + int(touched[0])]


def scale(gradients: Sequence[Tensor], factor: Tensor) -> None:
    """In place. A loss's upstream gradient is nearly always 1."""
    if factor.item() != 1:
        for gradient in gradients:
            gradient.mul_(factor)

"""The order of a loss kernel's record, for the side that writes it and for the side that reads it.

It is a `Job`, then the operation's inputs, and then a gradient for each of those, absent unless it is wanted.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from numba import types

from ...arrays import Array, Result
from ...call import Call
from ...op import Op
from ..runtime.buffers import Buffer
from ..runtime.jit import Function, primitive
from ..runtime.kernel import ABSENT, Kernel, reader, words_in

# A framework's way to run a kernel on some integers and buffers. It returns the buffers, with each `Result` made.
Runner = Callable[[Kernel, Sequence[int], Sequence[Array | Result | None]], Sequence[Array | None]]


class Job(NamedTuple):
    items: int
    classes: int
    annotators: int
    width: int  # of the head
    reduction: int
    upstream: Buffer  # absent, or the gradient by the loss, in its shape and the arithmetic type
    loss: Buffer
    touched: Buffer  # absent, unless the tables' gradients are sparse: how many rows those have, and then which


def launch(
    kernels: Mapping[tuple[str, str], Kernel],
    run: Runner,
    call: Call,
    arrays: Sequence[Array | None],
    wanted: Sequence[int],
    upstream: Array | None,
) -> tuple[Array | None, Sequence[Array | None], Array | None]:
    """What `Call.results` describes."""
    loss, gradients, touched = call.results(arrays, wanted)
    integers = call.items, call.classes, call.annotators, call.width, call.reduction
    buffers = run(kernels[call.op.name, call.real], integers, (upstream, loss, touched, *arrays, *gradients))
    return buffers[1], buffers[3 + len(arrays) :], buffers[2]


read_job = reader(Job)


@primitive(types.none)
def _absent(*_: object) -> None:
    pass


def part_readers(op: Op) -> list[Function]:
    """For each of an operation's parts: a function that reads it, and one that reads its gradients."""
    readers, start = [], words_in(Job)
    for part in op.parts:
        readers += [reader(part, start), reader(part, start + len(ABSENT) * len(op.inputs))] if part else [_absent] * 2
        start += words_in(part) if part else 0
    return readers

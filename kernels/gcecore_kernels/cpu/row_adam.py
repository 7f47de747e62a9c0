"""Adam's update of those rows of a table that have a vote in the batch.

A vote on item n adds coefficient * sources[n] + decay * row to its annotator's gradient.
"""

from typing import Annotated, Generic, NamedTuple

from numba import types

from ..op import Input, Maybe, Signature, T, inputs_of
from .grouping import Groups, bytes_to_group, chunks_of, first_group, group, row_of, slot_at, sum_group
from .layout import Layout, survey
from .runtime.buffers import Buffer, allocate
from .runtime.jit import inline
from .runtime.kernel import Fault, by_precision, reader
from .runtime.memory import Pointer, free, malloc, on_stack, pointer
from .runtime.simd import LANES, first_lanes, fma, load, sqrt, store
from .runtime.threads import threaded
from .runtime.vectors import prefetch_run

AHEAD = 6  # rows between asking for one and updating it


class Update(NamedTuple, Generic[T, Maybe]):
    """The kernel's buffers. They follow three integers: N, R and D."""

    sources: Annotated[T, Input("constants", ("N", "D"))]
    labels: Annotated[T, Input("codes", ("votes",))]
    offsets: Annotated[Maybe, Input("codes", ("N + 1",))]
    annotators: Annotated[T, Input("codes", ("votes",))]
    coefficients: Annotated[Maybe, Input("constants", ("votes",))]  # absent for 1
    decays: Annotated[Maybe, Input("constants", ("votes",))]
    values: Annotated[T, Input("reals", ("R", "D"), "the table's values")]  # updated in place, as are the moments
    moments: Annotated[T, Input("constants", ("R", "2", "D"), "the table's moments")]
    settings: Annotated[T, Input("constants", ("4",))]  # the step size with its bias correction, β1, β2 and ε


UPDATE = Signature(inputs_of(Update).values())


@inline
def _adam(row: Pointer, moments: Pointer, gradient: Pointer, decay: float, settings: Pointer, width: int) -> None:
    step, beta1, beta2, epsilon = settings[0], settings[1], settings[2], settings[3]
    for i in range(0, width, LANES):
        mask = first_lanes(width - i)
        value = load(row + i, mask, 0)
        mean, variance = load(moments + i, mask, 0), load(moments + (width + i), mask, 0)
        g = fma(value, decay, load(gradient + i))
        mean, variance = fma(mean - g, beta1, g), fma(variance - g * g, beta2, g * g)
        store(row + i, fma(mean / (sqrt(variance) + epsilon), -step, value), mask)
        store(moments + i, mean, mask)
        store(moments + (width + i), variance, mask)


@threaded
def _run_chunk(
    chunk: int, chunks: int, update: Update[Buffer, Buffer], groups: Groups, width: int, real: Pointer, fault: Pointer
) -> None:
    memory, gradient = allocate(width + LANES, real)
    if not memory:
        fault[0] = Fault.MEMORY.value
        return
    values, moments = pointer(update.values.address, real), pointer(update.moments.address, real)
    for g in range(first_group(groups, chunk, chunks), first_group(groups, chunk + 1, chunks)):
        if g + AHEAD < groups.size:
            prefetch_run(values + row_of(groups, g + AHEAD) * width, width)
            prefetch_run(moments + 2 * row_of(groups, g + AHEAD) * width, 2 * width)
        sum_group(groups, g, update.coefficients, pointer(update.sources.address, real), width, gradient)
        decay, start = 0.0, row_of(groups, g) * width
        for i in range(groups.starts[g], groups.starts[g + 1] if update.decays.size else 0):
            decay += pointer(update.decays.address, real)[slot_at(groups, i)]
        _adam(values + start, moments + 2 * start, gradient, decay, pointer(update.settings.address, real), width)
    free(memory)


_read_update, _fault = reader(Update, 3), on_stack(types.int64, 1)


@inline
def _run(record: Pointer, real: Pointer) -> int:
    items, rows, width, update, fault = record[0], record[1], record[2], _read_update(record), _fault()
    layout = Layout(items, update.labels.size, update.offsets)
    if max(layout.slots, rows) >= 1 << 31:
        return Fault.SIZE.value
    fault[0] = survey(layout, update.labels, 1 << 62, update.annotators, rows)[0]
    if fault[0]:
        return fault[0]
    memory = malloc(bytes_to_group(layout.slots))
    if not memory:
        return Fault.MEMORY.value
    groups = group(layout, update.labels, update.annotators, rows, memory)
    chunks = chunks_of(groups, width)
    _run_chunk(chunks, chunks, update, groups, width, real, fault)
    free(memory)
    return fault[0]


KERNELS = by_precision("row_adam", _run)

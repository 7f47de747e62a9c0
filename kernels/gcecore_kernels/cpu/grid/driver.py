"""From a call to its chunks, and from a chunk to its tiles, for any loss on a `Grid`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numba import types

from ...arrays import Array
from ...call import Call, Steps
from ...op import CLASS_LOGITS, LABELS, MEAN, NONE, RELIABILITY_LOGITS, WEIGHTS, Op
from ..layout import MAX_CHUNKS, count_chunks
from ..loss import record
from ..loss.columns import gradient_of_blocks, softmax_of_blocks
from ..loss.driver import are_valid, settings_of
from ..loss.record import Job, Runner, read_job
from ..loss.tile import Tile, lay_out, padded
from ..loss.votes import Settings
from ..runtime.buffers import Buffer, allocate, scalar, will_write
from ..runtime.jit import Function, inline
from ..runtime.kernel import Fault, Kernel, by_precision, reader, words_in
from ..runtime.memory import Pointer, address_of, free, item_size, malloc, on_stack, pointer
from ..runtime.simd import LANES, convert, full, greatest, load, maximum, store, total, where
from ..runtime.threads import threaded
from ..runtime.vectors import zero
from .views import Blocks, Run, View, add, blocks_of, fetch, put, read_run, stream_of, write_run
from .votes import Part, Votes, as_vote, class_weight, find_trust, find_worth, mark_votes

TILE_REALS, MOST_ITEMS = 1 << 13, 512  # the first is classes and votes, times items
CHUNK_REALS = 1 << 15
SURVEY_RUN = 512  # labels
MOST_SUMS = 1 << 18  # in all the chunks' copies of them, if there are more than two


class Views(NamedTuple):
    logits: View
    labels: View
    reliability: View
    weights: View
    upstream: View
    loss: View
    d_class: View
    d_reliability: View
    matrices: Pointer
    class_weights: Pointer  # null if there are none
    ignore_index: float


class Sums(NamedTuple):
    """The gradients that many items add to. Each chunk has its own copy, in float64."""

    start: Pointer
    reliabilities: int  # how many, where those broadcast over items
    matrices: int  # and after them


class Plan(NamedTuple):
    inner: int  # items along that axis
    items: int  # in a tile
    runs: int
    chunks: int
    losses: Pointer  # each chunk's
    sums: Sums
    fault: Pointer


_labels = on_stack(types.float32, SURVEY_RUN + LANES)


@threaded
def _survey(chunk: int, chunks: int, views: Views, classes: int, worths: Pointer, fault: Pointer) -> None:
    """What the votes count for in a mean, and whether a label is past the classes."""
    labels, buffer, worth = _labels(), views.labels.buffer, 0.0
    end, highest = buffer.size * (chunk + 1) // chunks, full(labels, 0)
    for start in range(buffer.size * chunk // chunks, end, SURVEY_RUN):
        size, sums = min(end - start, SURVEY_RUN), full(views.class_weights, 0)
        read_run(buffer, start, size, labels, 1)
        store(labels + size, full(labels, -1))
        for at in range(0, size, LANES):
            label = as_vote(load(labels + at), views.ignore_index)
            highest, weight = maximum(label, highest), full(sums, 1)
            if address_of(views.class_weights):
                weight = class_weight(views.class_weights, convert(label, sums), classes)
            sums += where(label >= 0, weight, 0)
        worth += total(convert(sums, np.float64))
    if greatest(highest) >= classes:
        fault[0] = Fault.LABELS.value
    worths[chunk] = worth


def _tile_runner(run_votes: Function) -> Function:
    @inline
    def run_tile(
        tile: Tile, votes: Votes, views: Views, settings: Settings, run: Run, classes: int, sums: Sums
    ) -> None:
        """Each item's loss is left in the tile's `scale`."""
        items, width, rows, spare = run.items, votes.labels.step, votes.rows, votes.spare
        later, is_binary = Run(run.outer, run.first + items, items), views.logits.steps.columns == 1
        logits = Blocks(tile.columns + LANES * is_binary, classes, LANES)
        if is_binary:
            zero(tile.columns, 2 * padded(items))
        fetch(views.logits, run, logits, rows, spare)
        softmax_of_blocks(tile, items, classes, stream_of(views.logits, later), stream_of(views.d_class, run))

        fetch(views.labels, run, votes.labels, rows, spare)
        mark_votes(votes, items, views.ignore_index)
        if settings.has_weights:
            fetch(views.weights, run, votes.weights, rows, spare)
        if address_of(votes.worth):
            find_worth(votes, items, classes, views.class_weights, settings.has_weights)
        if settings.has_upstream:
            fetch(views.upstream, run, Blocks(tile.staged_upstream, 1, 0), rows, spare)
        slopes = views.reliability.steps.columns * (padded(items) if votes.trust.step else LANES)
        if settings.has_reliability:
            fetch(views.reliability, run, votes.trust, rows, spare)
            find_trust(votes, slopes)

        is_summed, first = slopes < width * padded(items), run.outer * width * classes**2
        zero(votes.slopes.start, slopes * is_summed)
        zero(tile.scale, items)
        streams = (
            stream_of(views.labels, later),
            stream_of(views.reliability, later),
            stream_of(views.d_reliability, run),
        )
        d_matrices = sums.start + (sums.reliabilities + first) if sums.matrices else pointer(0, np.float64)
        run_votes(tile, votes, Part(items, classes, is_summed, streams, views.matrices + first, d_matrices), settings)

        if sums.reliabilities:
            add(sums.start, views.d_reliability, run, votes.slopes)
        elif views.d_reliability.buffer.size:
            put(views.d_reliability, run, votes.slopes, rows, spare)
        if settings.wants_gradient:
            gradient_of_blocks(tile, items, classes)
            put(views.d_class, run, logits, rows, spare)

    return run_tile


@inline
def _scratch(views: Views, items: int, classes: int, real: Pointer) -> tuple[int, Tile, Votes]:
    """One thread's, and the address to free. That is 0 if there is no memory."""
    width, has_worth = views.labels.steps.columns, views.weights.buffer.size or address_of(views.class_weights)
    room, longest = items * width + LANES * (LANES + 1), (items + LANES) * max(classes, width) + LANES**2
    memory, at = allocate(9 * room + 2 * longest + lay_out(0, real, items, classes, 0, 0).end // item_size(real), real)
    votes = Votes(
        Blocks(at, width, LANES), at + room, at + 2 * room, pointer(address_of(at + 3 * room), np.int32),
        at + 4 * room if has_worth else real, blocks_of(views.weights, at + 5 * room),
        blocks_of(views.reliability, at + 6 * room), at + 7 * room, blocks_of(views.reliability, at + 8 * room),
        at + 9 * room, at + (9 * room + longest),
    )  # fmt: skip
    return memory, lay_out(address_of(votes.spare + longest), real, items, classes, 0, 0), votes


def _chunk_runner(run_tile: Function) -> Function:
    @threaded
    def run_chunk(chunk: int, job: Job, views: Views, settings: Settings, plan: Plan, real: Pointer) -> None:
        memory, tile, votes = _scratch(views, plan.items, job.classes, real)
        if not memory:
            plan.fault[0] = Fault.MEMORY.value
            return
        store(votes.trust.start, full(real, 1))  # these three stand, where there is nothing to fetch
        store(votes.doubt, full(real, 0))
        for i in range(0, plan.items, LANES):
            store(tile.staged_upstream + i, full(real, settings.factor))
        start, reliabilities, matrices = plan.sums
        sums = Sums(start + chunk * (reliabilities + matrices), reliabilities, matrices)
        for i in range(reliabilities + matrices):
            sums.start[i] = 0

        across, losses = (plan.inner + plan.items - 1) // plan.items, convert(full(real, 0), np.float64)
        for number in range(plan.runs * chunk // plan.chunks, plan.runs * (chunk + 1) // plan.chunks):
            first = number % across * plan.items
            run = Run(number // across, first, min(plan.items, plan.inner - first))
            run_tile(tile, votes, views, settings, run, job.classes, sums)
            if job.reduction == NONE:
                put(views.loss, run, Blocks(tile.scale, 1, 0), votes.rows, votes.spare)
            for i in range(0, run.items, LANES):
                losses += convert(load(tile.scale + i), np.float64)
        plan.losses[chunk] = total(losses)
        free(memory)

    return run_chunk


@inline
def _write_sums(sums: Sums, chunks: int, d_reliability: Buffer, d_matrices: Buffer) -> None:
    size = sums.reliabilities + sums.matrices
    for chunk in range(1, chunks):
        for i in range(size):
            sums.start[i] += sums.start[chunk * size + i]
    write_run(d_reliability, 0, sums.reliabilities, sums.start, 1)
    write_run(d_matrices, 0, sums.matrices, sums.start + sums.reliabilities, 1)


@inline
def _sum(values: Pointer, size: int) -> float:
    found = 0.0
    for i in range(size):
        found += values[i]
    return found


_by_chunk, _fault = on_stack(types.float64, MAX_CHUNKS), on_stack(types.int64, 1)
# The record starts with the inner axis's length, and five arrays' steps.
_z, _y, _a, _w, _by_item = (reader(Steps, 1 + place * words_in(Steps)) for place in range(5))
_JOB = 1 + 5 * words_in(Steps)


def _record_runner(op: Op, run_chunk: Function) -> Function:
    read_batch, read_d_batch, read_grid, read_d_grid, *_ = record.part_readers(op)

    @inline
    def run_record(at: Pointer, real: Pointer) -> int:
        inner, rest = at[0], at + _JOB
        job, batch, d_batch, grid = read_job(rest), read_batch(rest), read_d_batch(rest), read_grid(rest)
        d_class, d_reliability, d_matrices = (
            d_batch.class_logits,
            d_batch.reliability_logits,
            read_d_grid(rest).matrices,
        )
        views = Views(
            View(batch.class_logits, _z(at)), View(batch.labels, _y(at)), View(batch.reliability_logits, _a(at)),
            View(batch.weights, _w(at)), View(job.upstream, _by_item(at)), View(job.loss, _by_item(at)),
            View(d_class, _z(at)), View(d_reliability, _a(at)), pointer(grid.matrices.address, real),
            pointer(grid.class_weights.address, real), scalar(grid.ignore_index),
        )  # fmt: skip
        by_chunk, fault, chunks = _by_chunk(), _fault(), count_chunks(batch.labels.size, 4 * CHUNK_REALS)
        fault[0] = 0
        _survey(chunks, chunks, views, job.classes, by_chunk, fault)
        worth = _sum(by_chunk, chunks)
        settings = settings_of(job, batch, 0.0, worth, d_class.size > 0, real)
        if fault[0] or not are_valid(settings):
            return fault[0] or Fault.SETTINGS.value

        each = job.classes + views.labels.steps.columns
        items = min(max(TILE_REALS // each & -LANES, LANES), MOST_ITEMS, padded(inner))
        runs = job.items // inner * ((inner + items - 1) // items)
        shared = d_reliability.size * (d_reliability.size < job.items * views.reliability.steps.columns)
        size = shared + d_matrices.size
        chunks = min(count_chunks(job.items * each, CHUNK_REALS), runs, max(MOST_SUMS // max(size, 1), 2))
        sums = Sums(pointer(malloc(8 * (chunks * size + LANES)), np.float64), shared, d_matrices.size)
        if not address_of(sums.start):
            return Fault.MEMORY.value
        will_write(d_class)
        will_write(d_reliability)
        run_chunk(chunks, job, views, settings, Plan(inner, items, runs, chunks, by_chunk, sums, fault), real)
        _write_sums(sums, chunks, d_reliability, d_matrices)
        free(address_of(sums.start))
        if job.reduction != NONE:
            loss = _sum(by_chunk, chunks)
            pointer(job.loss.address, real)[0] = loss / worth if job.reduction == MEAN and worth else loss
        return fault[0]

    return run_record


def _launch(
    kernels: Mapping[tuple[str, str], Kernel], run: Runner, call: Call, arrays: Sequence[Array], wanted: Sequence[int],
    upstream: Array | None,
) -> tuple[Array | None, Sequence[Array | None], Array | None]:  # fmt: skip
    inner = arrays[LABELS].shape[2]
    steps = [Steps.of(arrays[place]) for place in (CLASS_LOGITS, LABELS, RELIABILITY_LOGITS, WEIGHTS)]
    own = inner, *chain(*steps), *Steps(outer=inner, inner=1, column=0, columns=1)
    return record.launch(
        kernels, lambda kernel, ints, buffers: run(kernel, (*own, *ints), buffers), call, arrays, wanted, upstream
    )


def launcher(run_votes: Function, op: Op) -> Callable[..., tuple[object, ...]]:
    """`record.launch` for an operation on a grid.

    `run_votes(tile, votes, part, settings)` goes from the softmax and λ to the votes' scores and the tile's `pulls`.
    """
    kernels = by_precision(op.name, _record_runner(op, _chunk_runner(_tile_runner(run_votes))))
    return partial(_launch, {(op.name, real): kernel for real, kernel in kernels.items()})

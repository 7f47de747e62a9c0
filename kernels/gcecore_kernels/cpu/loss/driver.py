"""From a call to its chunks, and from a chunk to its tiles, for any loss.

A loss's tables, head and picks are None at compile time where it has none, so its kernel carries none of their code.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numba import types

from ...op import MEAN, NONE, Batch, Head, Op, Picks
from ..layout import MAX_CHUNKS, Layout, count_chunks, first_item, start_of, survey, take_tile
from ..runtime.buffers import Buffer, clear, commit, read, read_codes, scalar, tile_of, will_write
from ..runtime.jit import Function, inline
from ..runtime.kernel import Fault, by_precision
from ..runtime.memory import Pointer, free, item_size, malloc, on_stack, pointer
from ..runtime.simd import LANES, convert, first_lanes, fold_sums, full, load, store, total
from ..runtime.threads import threaded
from ..runtime.vectors import copy
from . import columns, record, rows
from .head import head_logits, hidden_gradient, table_gradient
from .picking import pick
from .record import Job, read_job
from .roster import bytes_for_voters, everyone, voters
from .tile import TILE_SLOTS, Part, Tile, in_columns, items_per_tile, lay_out
from .votes import Settings, find_trust, number_slots, sum_by_item

ITEM_COST, SLOT_COST, CHUNK_COST = 8, 8, 1 << 14  # in logits
GROUPING_COST = 16  # of a slot

Tables = tuple[Buffer, ...] | None
State = tuple[object, ...]  # what a loss keeps for the length of a call


class Passes(NamedTuple):
    """What is a loss's own."""

    # (tile, part, settings, state, chunk): from the softmax and λ to `losses`, `d_reliability` and `d_class`
    run_tile: Function
    # (classes, tables): what a slot and an annotator cost, in logits
    costs: Function = inline(lambda classes, tables: (0, 0))
    # (job, tables, their gradients, roster, slots, chunks, real): the state, and how many chunks. 0 is no memory
    begin: Function = inline(lambda job, tables, d_tables, roster, slots, chunks, real: (0, chunks))
    # (state, chunk): before a chunk's first tile
    start_chunk: Function = inline(lambda state, chunk: None)
    # (state, fault): write the tables' gradients, and free the state
    finish: Function = inline(lambda state, fault: None)


class Plan(NamedTuple):
    chunks: int
    slot_cost: int
    room: int  # for slots, in a tile
    d_reliability: Buffer  # the caller's, or scratch space if only the head's table needs it
    sums: Pointer  # each chunk's loss
    fault: Pointer


@inline
def settings_of(
    job: Job, batch: Batch[Buffer, Buffer], smoothing: float, count: float, wants_gradient: bool, real: Pointer
) -> Settings:
    q, threshold = scalar(batch.q), scalar(batch.threshold) if batch.threshold.size else 1 / job.classes
    if 0 < q < (1e-20 if item_size(real) == 4 else 1e-100):  # the limit is exact by now, and 1 / q may overflow
        q = 0.0
    factor = 1 / count if job.reduction == MEAN and count else 1.0
    return Settings(
        q,
        threshold,
        -math.expm1(q * math.log(threshold)) / q if q else -math.log(threshold),
        threshold**q,
        smoothing,
        factor * scalar(job.upstream) if job.upstream.size and job.reduction != NONE else factor,
        batch.reliability_logits.size > 0 or job.width > 0,
        batch.weights.size > 0,
        job.upstream.size > 0 and job.reduction == NONE,
        wants_gradient,
    )


@inline
def are_valid(settings: Settings) -> bool:
    return 0 <= settings.q <= 1 and 0 < settings.threshold < 1


@inline
def _reduce(job: Job, tile: Tile, first: int, items: int) -> float:
    sums = convert(full(tile.losses, 0), np.float64)
    if job.reduction == NONE:
        sum_by_item(tile, tile.losses, tile.losses, items)
        out = pointer(job.loss.address, tile.losses) + first
        for i in range(0, items, LANES):
            store(out + i, fold_sums(tile.partial + i * LANES), first_lanes(items - i))
    else:
        for at in range(0, tile.bounds[items], LANES):
            sums += convert(load(tile.losses + at), np.float64)
    return total(sums)


def _chunk_runner(start_chunk: Function, run_tile: Function) -> Function:
    @threaded
    def run_chunk(
        chunk: int, job: Job, batch: Batch[Buffer, Buffer], d_class: Buffer, head: Head[Buffer, Buffer] | None,
        d_head: Head[Buffer, Buffer] | None, state: State, settings: Settings, plan: Plan, real: Pointer,
    ) -> None:  # fmt: skip
        layout, classes = Layout(job.items, batch.labels.size, batch.offsets), job.classes
        first = first_item(layout, ITEM_COST + classes, plan.slot_cost, chunk, plan.chunks)
        end = first_item(layout, ITEM_COST + classes, plan.slot_cost, chunk + 1, plan.chunks)
        most = items_per_tile(classes)
        memory = malloc(lay_out(0, real, most, classes, plan.room, job.width).end)
        if not memory:
            plan.fault[0] = Fault.MEMORY.value
            return
        tile, loss = lay_out(memory, real, most, classes, plan.room, job.width), 0.0
        start_chunk(state, chunk)
        while first < end:
            items = take_tile(layout, first, min(most, end - first), TILE_SLOTS, tile.bounds)
            start, slots = start_of(layout, first), start_of(layout, first + items) - start_of(layout, first)
            z = read(batch.class_logits, first * classes, items * classes, tile.staged_logits)
            d_z = tile_of(d_class, first * classes, tile.staged_d_class)
            labels = read_codes(batch.labels, start, slots, tile.staged_labels)
            reliability = read(batch.reliability_logits, start, slots, tile.staged_reliability)
            weights = read(batch.weights, start, slots, tile.staged_weights)
            d_reliability = tile_of(plan.d_reliability, start, tile.staged_d_reliability)
            part = Part(items, classes, z, d_z, start, slots, labels, reliability, weights, d_reliability)
            if settings.has_upstream:  # it is read in whole vectors, so it needs room after its end
                copy(read(job.upstream, first, items, tile.staged_upstream), tile.staged_upstream, items)

            if in_columns(classes):
                columns.softmax(tile, z, d_z, items, classes)
            else:
                rows.softmax(tile, z, d_z, items, classes)
            number_slots(tile, items)
            if head is not None:
                head_logits(tile, part, head, batch.annotators, first, job.width, batch.reliability_logits.size > 0)
                reliability = tile.staged_reliability
                part = Part(items, classes, z, d_z, start, slots, labels, reliability, weights, d_reliability)
            if settings.has_reliability:
                find_trust(tile, part)
            run_tile(tile, part, settings, state, chunk)
            if head is not None and d_head is not None and d_head.hidden.size:
                d_hidden = tile_of(d_head.hidden, first * job.width, real)
                hidden_gradient(tile, part, head.weight, batch.annotators, d_hidden, job.width)
            commit(d_class, first * classes, items * classes, tile.staged_d_class)
            commit(plan.d_reliability, start, slots, tile.staged_d_reliability)
            loss += _reduce(job, tile, first, items)
            first += items
        plan.sums[chunk] = loss
        free(memory)

    return run_chunk


_sums, _fault = on_stack(types.float64, MAX_CHUNKS), on_stack(types.int64, 1)


def _call_runner(passes: Passes) -> Function:
    run_tile, costs, begin, start_chunk, finish = passes
    run_chunk = _chunk_runner(start_chunk, run_tile)

    @inline
    def run_call(
        job: Job, batch: Batch[Buffer, Buffer], d_batch: Batch[Buffer, Buffer], tables: Tables, d_tables: Tables,
        head: Head[Buffer, Buffer] | None, d_head: Head[Buffer, Buffer] | None, items: int, smoothing: float,
        real: Pointer,
    ) -> int:  # fmt: skip
        """The mean is over so many `items` or, if that is negative, over the votes."""
        layout, fault = Layout(job.items, batch.labels.size, batch.offsets), _fault()
        fault[0], votes, widest = survey(layout, batch.labels, job.classes, batch.annotators, job.annotators)
        count = votes if items < 0 else items
        settings = settings_of(job, batch, smoothing, float(count), d_batch.class_logits.size > 0, real)
        if not are_valid(settings):
            return Fault.SETTINGS.value
        if fault[0]:
            return fault[0]

        used, (slot_cost, annotator_cost) = start_of(layout, job.items), costs(job.classes, tables)
        roster, memory, d_reliability, has_rows = everyone(job, batch.annotators), 0, d_batch.reliability_logits, False
        if d_head is not None:
            has_rows = d_head.weight.size > 0 or d_head.bias.size > 0
            will_write(d_head.hidden)
        if head is not None or tables is not None:  # noqa: SIM102  Numba prunes this test only if it stands alone
            if has_rows or job.touched.size or job.annotators * annotator_cost > used * GROUPING_COST:
                if max(layout.slots, job.annotators) >= 1 << 31:
                    return Fault.SIZE.value
                spare = layout.slots if has_rows and not d_reliability.size else 0
                memory = malloc(item_size(real) * spare + 8 + bytes_for_voters(layout.slots))
                if not memory:
                    return Fault.MEMORY.value
                d_reliability = Buffer(memory, job.loss.format, spare) if spare else d_reliability
                after = (memory + item_size(real) * spare + 7) & -8
                roster = voters(job, layout, batch.labels, batch.annotators, tables is not None, after)

        will_write(d_batch.class_logits)
        will_write(d_reliability)
        slot_cost += SLOT_COST + job.width
        chunks = count_chunks(job.items * (ITEM_COST + job.classes) + used * slot_cost, CHUNK_COST)
        state, chunks = begin(job, tables, d_tables, roster, used, chunks, real)
        plan = Plan(chunks, slot_cost, max(widest, min(used, TILE_SLOTS)), d_reliability, _sums(), fault)
        if chunks:
            run_chunk(chunks, job, batch, d_batch.class_logits, head, d_head, state, settings, plan, real)
            finish(state, fault)
        else:
            fault[0] = Fault.MEMORY.value
        clear(d_reliability, used, layout.slots)
        if head is not None and has_rows:
            table_gradient(roster, pointer(head.hidden.address, real), d_reliability, d_head, job.width, fault)
        if job.reduction != NONE:
            loss = 0.0
            for chunk in range(chunks):
                loss += plan.sums[chunk]
            pointer(job.loss.address, real)[0] = loss / max(count, 1) if job.reduction == MEAN else loss
        free(memory)
        return fault[0]

    @inline
    def run_picked(
        job: Job, batch: Batch[Buffer, Buffer], d_batch: Batch[Buffer, Buffer], tables: Tables, d_tables: Tables,
        head: Head[Buffer, Buffer] | None, d_head: Head[Buffer, Buffer] | None, picks: Picks[Buffer] | None,
        real: Pointer,
    ) -> int:  # fmt: skip
        if picks is None:
            return run_call(job, batch, d_batch, tables, d_tables, head, d_head, -1, 0.0, real)
        fault, picked, items = pick(batch, picks.rows, real)
        if not fault:
            fault = run_call(job, picked, d_batch, tables, d_tables, head, d_head, items, scalar(picks.smoothing), real)
        free(picked.offsets.address)
        free(picked.weights.address)
        return fault

    return run_picked


def _record_runner(op: Op, run_call: Function) -> Function:
    batch, d_batch, tables, d_tables, head, d_head, picks, _ = record.part_readers(op)
    return inline(
        lambda at, real: run_call(
            read_job(at), batch(at), d_batch(at), tables(at), d_tables(at), head(at), d_head(at), picks(at), real
        )
    )


def launcher(passes: Passes, *ops: Op) -> Callable[..., tuple[object, ...]]:
    """`record.launch` for some operations, whose kernels are compiled when they are first needed."""
    run_call = _call_runner(passes)
    kernels = {
        (op.name, real): kernel
        for op in ops
        for real, kernel in by_precision(op.name, _record_runner(op, run_call)).items()
    }
    return partial(record.launch, kernels)

"""A vector holds neighbouring items, so a vote's class is found by comparing, with no gather and no ragged loop."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numba import types

from ....arrays import Array
from ....call import Call, Steps
from ....cpu.layout import MAX_CHUNKS, count_chunks
from ....cpu.loss import record
from ....cpu.loss.columns import Stream, ask_for, gradient_of_blocks, softmax_of_blocks
from ....cpu.loss.driver import are_valid, settings_of
from ....cpu.loss.record import Job, Runner, read_job
from ....cpu.loss.tile import Tile, lay_out, padded
from ....cpu.loss.views import Blocks, Run, View, add, blocks_of, fetch, put, read_run, stream_of, write_run
from ....cpu.loss.votes import Settings, power_and_gce
from ....cpu.runtime.buffers import Buffer, allocate, scalar, will_write
from ....cpu.runtime.jit import inline, outline
from ....cpu.runtime.kernel import Fault, by_precision, reader, words_in
from ....cpu.runtime.memory import Pointer, address_of, free, item_size, malloc, on_stack, pointer
from ....cpu.runtime.simd import (
    LANES,
    Vec,
    convert,
    first_lanes,
    full,
    gather,
    greatest,
    lane_numbers,
    load,
    maximum,
    store,
    total,
    where,
)
from ....cpu.runtime.threads import threaded
from ....cpu.runtime.vecmath import sigmoids
from ....cpu.runtime.vectors import zero
from ....op import CLASS_LOGITS, LABELS, MEAN, NONE, RELIABILITY_LOGITS, WEIGHTS
from .. import GRID_TGCE
from ..cpu import vote_terms

TILE_REALS = 1 << 13  # classes and votes, times items
MOST_ITEMS = 512
CHUNK_REALS = 1 << 15
SURVEY_RUN = 512  # labels
MOST_SUMS = 1 << 18  # in the chunks' copies of a shared gradient, if there are more than two


Streams = tuple[Stream, ...]


class Views(NamedTuple):
    logits: View
    labels: View
    reliability: View
    weights: View
    upstream: View
    loss: View
    d_class: View
    d_reliability: View
    class_weights: Pointer  # null if there are none
    ignore_index: float


class Plan(NamedTuple):
    inner: int  # items along that axis
    items: int  # in a tile
    runs: int
    chunks: int
    losses: Pointer  # each chunk's
    shared: Pointer  # each chunk's sums for the gradient of reliabilities that items share, or null
    fault: Pointer


class Votes(NamedTuple):
    """A tile's, in blocks."""

    labels: Blocks  # -1 for no vote
    pulls: Pointer  # laid out as the labels are. At first they are the chosen logits, and then p^q
    gce: Pointer  # likewise
    worth: Pointer  # likewise: its weight times its class's
    weights: Blocks
    trust: Blocks
    doubt: Pointer  # laid out as the trust is
    slopes: Blocks  # likewise
    index: Pointer  # laid out as the labels are: of the logit that each votes for
    rows: Pointer  # for any array, on its way in or out
    spare: Pointer


@inline
def _class_weight(class_weights: Pointer, label: Vec, classes: int) -> Vec:
    chosen = full(label, class_weights[0])
    for k in range(1, classes):
        chosen = where(label == k, class_weights[k], chosen)
    return chosen


@inline
def _as_vote(label: Vec, ignore_index: float) -> Vec:
    return where(label == ignore_index, -1, maximum(label, -1))  # or LLVM makes a masked store, which is slow on AMD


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
            label = _as_vote(load(labels + at), views.ignore_index)
            highest, weight = maximum(label, highest), full(sums, 1)
            if address_of(views.class_weights):
                weight = _class_weight(views.class_weights, convert(label, sums), classes)
            sums += where(label >= 0, weight, 0)
        worth += total(convert(sums, np.float64))
    if greatest(highest) >= classes:
        fault[0] = Fault.LABELS.value
    worths[chunk] = worth


@outline
def _find_trust(votes: Votes, size: int) -> None:
    for at in range(0, size, LANES):
        trust, doubt = sigmoids(load(votes.trust.start + at))
        store(votes.trust.start + at, trust)
        store(votes.doubt + at, doubt)


@outline
def _mark_votes(votes: Votes, views: Views, items: int, classes: int) -> None:
    """Give a label of -1 to all that is no vote, and fill any `worth`."""
    labels, width, weights = votes.labels.start, views.labels.steps.columns, votes.weights
    for at in range(0, padded(items) * width, LANES):
        store(labels + at, _as_vote(load(labels + at), views.ignore_index))
    for at in range((items & -LANES) * width, padded(items) * width, LANES):
        store(labels + at, where(first_lanes(items % LANES), load(labels + at), -1))
    for column in range(width if address_of(votes.worth) else 0):
        for i in range(0, items, LANES):
            at, worth = i * width + column * LANES, full(labels, 1)
            if address_of(views.class_weights):
                worth = _class_weight(views.class_weights, load(labels + at), classes)
            if views.weights.buffer.size:
                worth *= load(weights.start + (i * weights.step + column * weights.column))
            store(votes.worth + at, worth)


@inline
def _is_by_index(classes: int) -> bool:
    """Whether going to each vote's own class beats comparing a vector of votes with every class."""
    return classes > LANES


@outline
def _choose_logits(tile: Tile, votes: Votes, items: int, classes: int, width: int) -> None:
    """Put the logit that each slot votes for in `pulls`."""
    labels, chosen = votes.labels.start, votes.pulls
    if _is_by_index(classes):
        for column in range(0, width * LANES, LANES):
            for i in range(0, items, LANES):
                label = convert(maximum(load(labels + (i * width + column)), 0), np.int32)
                store(votes.index + (i * width + column), label * LANES + lane_numbers() + i * classes)
        for at in range(0, padded(items) * width, LANES):
            store(chosen + at, gather(tile.columns, votes.index + at))
        return
    for column in range(0, width * LANES, LANES):
        for k in range(1, classes):
            earlier, step = (tile.columns, classes) if k == 1 else (chosen + column, width)
            for i in range(0, items, LANES):
                at, logit = i * width + column, load(tile.columns + (i * classes + k * LANES))
                store(chosen + at, where(load(labels + at) == k, logit, load(earlier + i * step)))


@outline
def _pull_on_classes(tile: Tile, votes: Votes, items: int, classes: int, width: int) -> None:
    if _is_by_index(classes):
        for at in range(0, padded(items) * width, LANES):
            for lane in range(LANES):
                tile.pulls[votes.index[at + lane]] -= votes.pulls[at + lane]
        return
    for column in range(0, width * LANES, LANES):
        for k in range(classes):
            for i in range(0, items, LANES):
                at, target = i * width + column, tile.pulls + (i * classes + k * LANES)
                store(target, load(target) - where(load(votes.labels.start + at) == k, load(votes.pulls + at), 0))


@outline
def _find_powers(tile: Tile, votes: Votes, q: float, items: int, streams: Streams) -> None:
    """From the chosen logits, put p^q in `pulls` and fill `gce`. Joined to the next pass, it would stall the CPU."""
    for column in range(votes.labels.step):
        for i in range(0, items, LANES):
            for stream in streams:
                ask_for(stream, i, column)
            at = i * votes.labels.step + column * LANES
            power, gce = power_and_gce(load(votes.pulls + at) - load(tile.top + i) - load(tile.log_sum + i), q)
            store(votes.pulls + at, power)
            store(votes.gce + at, gce)


@outline
def _score(tile: Tile, votes: Votes, settings: Settings, items: int, is_summed: bool) -> None:
    """Fill `pulls` and `slopes`, and put each item's loss in the tile's `scale`."""
    width = votes.labels.step
    zero(tile.scale, items)
    for column in range(width):
        for i in range(0, items, LANES):
            at, place = i * width + column * LANES, i * votes.trust.step + column * votes.trust.column
            trust, doubt, weight = (
                load(votes.trust.start + place),
                load(votes.doubt + place),
                load(tile.staged_upstream + i),
            )
            loss, slope, pull = vote_terms(load(votes.pulls + at), load(votes.gce + at), trust, doubt, settings)
            if address_of(votes.worth):
                loss, weight = loss * load(votes.worth + at), weight * load(votes.worth + at)
            is_vote = load(votes.labels.start + at) >= 0
            slope = where(is_vote, slope * weight, 0)
            store(tile.scale + i, load(tile.scale + i) + where(is_vote, loss, 0))
            store(votes.pulls + at, where(is_vote, pull * weight, 0))
            store(votes.slopes.start + place, slope + load(votes.slopes.start + place) if is_summed else slope)


@inline
def _run_tile(
    tile: Tile, votes: Votes, views: Views, settings: Settings, run: Run, classes: int, sums: Pointer
) -> None:
    """`sums` is for the gradient of reliabilities that items share."""
    items, width, rows, spare = run.items, views.labels.steps.columns, votes.rows, votes.spare
    later = Run(run.outer, run.first + items, items)
    is_binary, by_item = views.logits.steps.columns == 1, Blocks(tile.staged_upstream, 1, 0)
    logits = Blocks(tile.columns + LANES * is_binary, classes, LANES)
    if is_binary:
        zero(tile.columns, 2 * padded(items))
    fetch(views.logits, run, logits, rows, spare)
    softmax_of_blocks(tile, items, classes, stream_of(views.logits, later), stream_of(views.d_class, run))

    fetch(views.labels, run, votes.labels, rows, spare)
    if settings.has_weights:
        fetch(views.weights, run, votes.weights, rows, spare)
    if settings.has_upstream:
        fetch(views.upstream, run, by_item, rows, spare)
    _mark_votes(votes, views, items, classes)
    _choose_logits(tile, votes, items, classes, width)

    size = views.reliability.steps.columns * (padded(items) if votes.trust.step else LANES)
    is_summed = size < width * padded(items)
    if settings.has_reliability:
        fetch(views.reliability, run, votes.trust, rows, spare)
        _find_trust(votes, size)
    if is_summed:
        zero(votes.slopes.start, size)
    streams = stream_of(views.labels, later), stream_of(views.reliability, later), stream_of(views.d_reliability, run)
    _find_powers(tile, votes, settings.q, items, streams)
    _score(tile, votes, settings, items, is_summed)
    if not settings.wants_gradient:
        return
    if address_of(sums):
        add(sums, views.d_reliability, run, votes.slopes)
    elif views.d_reliability.buffer.size:
        put(views.d_reliability, run, votes.slopes, rows, spare)
    _pull_on_classes(tile, votes, items, classes, width)
    gradient_of_blocks(tile, items, classes)
    put(views.d_class, run, logits, rows, spare)


@threaded
def _run_chunk(chunk: int, job: Job, views: Views, settings: Settings, plan: Plan, real: Pointer) -> None:
    classes, width = job.classes, views.labels.steps.columns
    room, longest = plan.items * width + LANES * (LANES + 1), (plan.items + LANES) * max(classes, width) + LANES**2
    tile_reals = lay_out(0, real, plan.items, classes, 0, 0).end // item_size(real)
    memory, at = allocate(9 * room + 2 * longest + tile_reals, real)
    if not memory:
        plan.fault[0] = Fault.MEMORY.value
        return
    votes = Votes(
        Blocks(at, width, LANES), at + room, at + 8 * room,
        at + 2 * room if settings.has_weights or address_of(views.class_weights) else real,
        blocks_of(views.weights, at + 3 * room), blocks_of(views.reliability, at + 4 * room), at + 5 * room,
        blocks_of(views.reliability, at + 6 * room), pointer(address_of(at + 7 * room), np.int32),
        at + 9 * room, at + (9 * room + longest),
    )  # fmt: skip
    tile = lay_out(address_of(votes.spare + longest), real, plan.items, classes, 0, 0)
    store(votes.trust.start, full(real, 1))  # these stand, where there is nothing to fetch
    store(votes.doubt, full(real, 0))
    for i in range(0, plan.items, LANES):
        store(tile.staged_upstream + i, full(real, settings.factor))
    shared = views.d_reliability.buffer.size if address_of(plan.shared) else 0
    sums, losses = plan.shared + chunk * shared, convert(full(real, 0), np.float64)
    for i in range(shared):
        sums[i] = 0
    across = (plan.inner + plan.items - 1) // plan.items
    for number in range(plan.runs * chunk // plan.chunks, plan.runs * (chunk + 1) // plan.chunks):
        first = number % across * plan.items
        run = Run(number // across, first, min(plan.items, plan.inner - first))
        _run_tile(tile, votes, views, settings, run, classes, sums)
        if job.reduction == NONE:
            put(views.loss, run, Blocks(tile.scale, 1, 0), votes.rows, votes.spare)
        for i in range(0, run.items, LANES):
            losses += convert(load(tile.scale + i), np.float64)
    plan.losses[chunk] = total(losses)
    free(memory)


@inline
def _finish_shared(plan: Plan, d_reliability: Buffer) -> None:
    for chunk in range(1, plan.chunks):
        for i in range(d_reliability.size):
            plan.shared[i] += plan.shared[chunk * d_reliability.size + i]
    write_run(d_reliability, 0, d_reliability.size, plan.shared, 1)


_sums, _fault = on_stack(types.float64, MAX_CHUNKS), on_stack(types.int64, 1)
_read_batch, _read_d_batch, _read_grid, *_ = record.part_readers(GRID_TGCE)
# The record starts with the inner axis's length, and five arrays' steps.
_z, _y, _a, _w, _by_item = (reader(Steps, 1 + place * words_in(Steps)) for place in range(5))
_JOB = 1 + 5 * words_in(Steps)


@inline
def _run(at: Pointer, real: Pointer) -> int:
    inner, rest = at[0], at + _JOB
    job, batch, d_batch, grid = read_job(rest), _read_batch(rest), _read_d_batch(rest), _read_grid(rest)
    views = Views(
        View(batch.class_logits, _z(at)), View(batch.labels, _y(at)), View(batch.reliability_logits, _a(at)),
        View(batch.weights, _w(at)), View(job.upstream, _by_item(at)), View(job.loss, _by_item(at)),
        View(d_batch.class_logits, _z(at)), View(d_batch.reliability_logits, _a(at)),
        pointer(grid.class_weights.address if grid.class_weights.size else 0, real), scalar(grid.ignore_index),
    )  # fmt: skip
    sums, fault, worth, chunks = _sums(), _fault(), 0.0, count_chunks(batch.labels.size, 4 * CHUNK_REALS)
    fault[0] = 0
    _survey(chunks, chunks, views, job.classes, sums, fault)
    for chunk in range(chunks):
        worth += sums[chunk]
    settings = settings_of(job, batch, 0.0, worth, d_batch.class_logits.size > 0, real)
    if fault[0] or not are_valid(settings):
        return fault[0] or Fault.SETTINGS.value

    each = job.classes + views.labels.steps.columns
    items = min(max(TILE_REALS // each & -LANES, LANES), MOST_ITEMS, padded(inner))
    runs = job.items // inner * ((inner + items - 1) // items)
    chunks, memory, d_reliability = (
        min(count_chunks(job.items * each, CHUNK_REALS), runs),
        0,
        d_batch.reliability_logits,
    )
    if 0 < d_reliability.size < job.items * views.reliability.steps.columns:
        chunks = min(chunks, max(MOST_SUMS // d_reliability.size, 2))
        memory = malloc(8 * (chunks * d_reliability.size + LANES))
        if not memory:
            return Fault.MEMORY.value
    plan = Plan(inner, items, runs, chunks, sums, pointer(memory, np.float64), fault)
    will_write(d_batch.class_logits)
    will_write(d_reliability)
    _run_chunk(chunks, job, views, settings, plan, real)
    if memory:
        _finish_shared(plan, d_reliability)
    free(memory)
    if job.reduction != NONE:
        loss = 0.0
        for chunk in range(chunks):
            loss += sums[chunk]
        pointer(job.loss.address, real)[0] = loss / worth if job.reduction == MEAN and worth else loss
    return fault[0]


_KERNELS = {(GRID_TGCE.name, real): kernel for real, kernel in by_precision(GRID_TGCE.name, _run).items()}


def launch(
    run: Runner, call: Call, arrays: Sequence[Array], wanted: Sequence[int], upstream: Array | None
) -> tuple[Array | None, Sequence[Array | None], Array | None]:
    """`record.launch`, with the grid's own integers in front."""
    inner = arrays[LABELS].shape[2]
    steps = [Steps.of(arrays[place]) for place in (CLASS_LOGITS, LABELS, RELIABILITY_LOGITS, WEIGHTS)]
    own = inner, *chain(*steps), *Steps(outer=inner, inner=1, column=0, columns=1)
    return record.launch(
        _KERNELS, lambda kernel, ints, buffers: run(kernel, (*own, *ints), buffers), call, arrays, wanted, upstream
    )

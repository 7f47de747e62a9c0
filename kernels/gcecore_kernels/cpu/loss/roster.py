"""The annotators of a batch. Each has a *place*, where a kernel keeps what it works out for them."""

from typing import NamedTuple

import numpy as np

from ..grouping import Groups, bytes_to_group, group, row_of, slot_at
from ..layout import Layout, count_chunks
from ..runtime.buffers import INT32, Buffer, bytes_each, clear, prefer_huge_pages
from ..runtime.jit import inline, outline
from ..runtime.memory import pointer
from ..runtime.threads import threaded
from .record import Job

CLEARING_CHUNK = 1 << 18  # reals


class Roster(NamedTuple):
    size: int
    places: Buffer  # by slot
    is_everyone: bool  # an annotator's place is then their row, and there are no groups
    is_sparse: bool  # a gradient's row is then their place
    groups: Groups


@inline
def everyone(job: Job, annotators: Buffer) -> Roster:
    """For a table so small that finding out who voted would cost more than working on all its rows."""
    nothing = pointer(0, np.int64)
    return Roster(job.annotators, annotators, True, False, Groups(0, nothing, nothing, pointer(0, np.int32)))


@inline
def bytes_for_voters(slots: int) -> int:
    return bytes_to_group(slots) + 4 * slots


@outline
def voters(job: Job, layout: Layout, labels: Buffer, annotators: Buffer, needs_places: bool, memory: int) -> Roster:
    """Those who have a vote, in order of row."""
    groups = group(layout, labels, annotators, job.annotators, memory)
    places = Buffer(memory + bytes_to_group(layout.slots), INT32, layout.slots)
    if needs_places:
        place = -1
        for i in range(groups.starts[groups.size]):
            place += groups.starts[place + 1] == i
            pointer(places.address, np.int32)[slot_at(groups, i)] = place
    if job.touched.size:
        touched = pointer(job.touched.address, np.int64)
        touched[0] = groups.size
        for place in range(groups.size):
            touched[1 + place] = row_of(groups, place)
    return Roster(groups.size, places, False, job.touched.size > 0, groups)


@inline
def row_at(roster: Roster, place: int) -> int:
    """An annotator's row in the tables."""
    return place if roster.is_everyone else row_of(roster.groups, place)


@inline
def gradient_row_at(roster: Roster, place: int) -> int:
    return place if roster.is_sparse else row_at(roster, place)


@threaded
def _clear(chunk: int, chunks: int, gradient: Buffer) -> None:
    clear(gradient, gradient.size * chunk // chunks, gradient.size * (chunk + 1) // chunks)


@outline
def clear_idle_rows(roster: Roster, gradient: Buffer) -> None:
    """Ready a table's gradient, of which only the roster's rows will be written."""
    prefer_huge_pages(gradient.address, gradient.size * bytes_each(gradient))
    if gradient.size and not (roster.is_everyone or roster.is_sparse):
        chunks = count_chunks(gradient.size, CLEARING_CHUNK)
        _clear(chunks, chunks, gradient)

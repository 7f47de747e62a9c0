"""The reliability head inside a loss: a vote's logit is hidden[n] · weight[r] + bias[r].

Only the rows of a tile's own annotators are read, and the backward pass finds them still in the cache.
The gradient by `weight` comes last, from the votes grouped by annotator.
"""

from ...op import Head
from ..grouping import chunks_of, first_group, sum_group
from ..runtime.buffers import Buffer, allocate, integer_at, tile_of
from ..runtime.jit import inline, outline
from ..runtime.kernel import Fault
from ..runtime.memory import Pointer, free, pointer
from ..runtime.simd import LANES, first_lanes, fold_sums, full, load, store
from ..runtime.threads import threaded
from ..runtime.vectors import add_scaled, copy, prefetch_run, products, zero
from .roster import Roster, clear_idle_rows, gradient_row_at
from .tile import Part, Tile

AHEAD = 12  # slots between asking for a row and using it: a large table lies in main memory


@outline
def head_logits(
    tile: Tile, part: Part, head: Head[Buffer, Buffer], annotators: Buffer, first: int, width: int, has_extra: bool
) -> None:
    """Put the slots' logits in `staged_reliability`."""
    hidden, weight = tile_of(head.hidden, first * width, tile.exps), tile_of(head.weight, 0, tile.exps)
    bias = tile_of(head.bias, 0, tile.exps)
    for at in range(0, part.slots, LANES):
        for lane in range(min(LANES, part.slots - at)):
            slot, sums = at + lane, full(hidden, 0)
            if part.start + slot + AHEAD < annotators.size:
                prefetch_run(weight + integer_at(annotators, part.start + slot + AHEAD) * width, width)
            tile.scale[lane] = 0
            if part.labels[slot] >= 0:
                row = integer_at(annotators, part.start + slot)
                sums = products(hidden + tile.item[slot] * width, weight + row * width, width)
                if head.bias.size:
                    tile.scale[lane] = bias[row]
            store(tile.partial + lane * LANES, sums)
        logits = fold_sums(tile.partial) + load(tile.scale)
        if has_extra:
            logits += load(part.reliability + at, first_lanes(part.slots - at), 0)
        store(tile.staged_reliability + at, logits)


@outline
def hidden_gradient(tile: Tile, part: Part, table: Buffer, annotators: Buffer, d_hidden: Pointer, width: int) -> None:
    """d_hidden[n] is the sum of d_reliability * weight[r] over the item's votes."""
    weight = pointer(table.address, tile.exps)
    for i in range(part.items):
        zero(tile.row, width)
        for slot in range(tile.bounds[i], tile.bounds[i + 1]):
            if part.labels[slot] >= 0:
                row = weight + integer_at(annotators, part.start + slot) * width
                add_scaled(tile.row, part.d_reliability[slot], row, width)
        copy(tile.row, d_hidden + i * width, width)


@threaded
def _sum_rows(
    chunk: int,
    chunks: int,
    roster: Roster,
    hidden: Pointer,
    d_logits: Buffer,
    d: Head[Buffer, Buffer],
    width: int,
    fault: Pointer,
) -> None:
    memory, sums = allocate(width + LANES, hidden)
    if not memory:
        fault[0] = Fault.MEMORY.value
        return
    for place in range(first_group(roster.groups, chunk, chunks), first_group(roster.groups, chunk + 1, chunks)):
        total, row = sum_group(roster.groups, place, d_logits, hidden, width, sums), gradient_row_at(roster, place)
        if d.weight.size:
            copy(sums, pointer(d.weight.address, hidden) + row * width, width)
        if d.bias.size:
            pointer(d.bias.address, hidden)[row] = total
    free(memory)


@inline
def table_gradient(
    roster: Roster, hidden: Pointer, d_logits: Buffer, d_head: Head[Buffer, Buffer], width: int, fault: Pointer
) -> None:
    """d_weight[r] is the sum of d_logits * hidden[n] over the annotator's votes, and d_bias[r] that of d_logits."""
    clear_idle_rows(roster, d_head.weight)
    clear_idle_rows(roster, d_head.bias)
    chunks = chunks_of(roster.groups, width)
    _sum_rows(chunks, chunks, roster, hidden, d_logits, d_head, width, fault)

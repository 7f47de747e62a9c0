"""How the votes of each two annotators vary together, beside how they vary with the rest of their items' votes.

A vote's *residual* is its answer, as a 1 among 0s, less its annotator's usual shares of each answer.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.buffers import Buffer
from ..runtime.jit import inline
from ..runtime.kernel import Kernel, reader
from ..runtime.memory import Pointer, address_of, pointer
from ..runtime.threads import threaded
from .sparse import Sparse, chunks_for, codes, reals, rows_of_chunk

LEAST_VOTES = 4  # on an item: the pair, and two more
MOST_CHUNKS = 8  # each has its own sums


class PairSums(NamedTuple):
    """Each is (S, S), and sums over the items that two annotators share. Products are of residuals."""

    items: np.ndarray
    product: np.ndarray  # of the two
    square: np.ndarray  # the first's
    with_rest: np.ndarray  # the first's mean product with the item's other votes
    rest: np.ndarray  # the mean product of two of those
    rest_squared: np.ndarray


SUMS = len(PairSums._fields)


class _Call(NamedTuple):
    width: int
    size: int
    most: int  # votes on an item
    offsets: Buffer
    annotators: Buffer
    answers: Buffer
    places: Buffer  # by annotator: their place in the sums, or -1
    usual: Buffer  # (R, K)
    overlaps: Buffer  # (S, S): the products of the chosen annotators' usual shares
    scratch: Buffer  # for each chunk
    sums: Buffer  # for each chunk


class _Work(NamedTuple):
    whole: Pointer  # the sum of an item's residuals
    notes: Pointer  # for each of its votes: its square, and its product with all the others
    chosen: Pointer  # its votes that have a place
    sums: Pointer


@inline
def _note(call: _Call, work: _Work, start: int, end: int) -> float:
    """Fill in `notes`. Returns the sum of the products of any two different votes."""
    whole, notes, everyone = work.whole, work.notes, 0.0
    for k in range(call.width):
        whole[k] = 0
    for vote in range(start, end):
        usual = reals(call.usual) + codes(call.annotators)[vote] * call.width
        for k in range(call.width):
            whole[k] -= usual[k]
        whole[codes(call.answers)[vote]] += 1
    for vote in range(start, end):
        usual, answer = reals(call.usual) + codes(call.annotators)[vote] * call.width, codes(call.answers)[vote]
        square, product = 1 - 2 * usual[answer], whole[answer]
        for k in range(call.width):
            square, product = square + usual[k] * usual[k], product - usual[k] * whole[k]
        notes[2 * (vote - start)], notes[2 * (vote - start) + 1] = square, product - square
        everyone += product - square
    return everyone


@inline
def _add_pairs(call: _Call, work: _Work, start: int, end: int, count: int, everyone: float) -> None:
    notes, usual, chosen = work.notes, reals(call.usual), work.chosen
    annotators, answers, places = codes(call.annotators) + start, codes(call.answers) + start, codes(call.places)
    per_other, per_two = 1 / (end - start - 2), 1 / ((end - start - 2) * (end - start - 3))
    for i in range(count):
        for j in range(i):
            a, b = chosen[i], chosen[j]
            ab, ba = (
                places[annotators[a]] * call.size + places[annotators[b]],
                places[annotators[b]] * call.size + places[annotators[a]],
            )
            product = (answers[a] == answers[b]) + reals(call.overlaps)[ab]
            product -= usual[annotators[a] * call.width + answers[b]] + usual[annotators[b] * call.width + answers[a]]
            rest = (everyone - 2 * (notes[2 * a + 1] + notes[2 * b + 1] - product)) * per_two
            for vote, place in ((a, ab), (b, ba)):
                sums = work.sums + SUMS * place
                sums[0] += 1
                sums[1] += product
                sums[2] += notes[2 * vote]
                sums[3] += (notes[2 * vote + 1] - product) * per_other
                sums[4] += rest
                sums[5] += rest * rest


@threaded
def _run_chunk(chunk: int, chunks: int, call: _Call) -> None:
    offsets, whole = (
        pointer(call.offsets.address, np.int64),
        reals(call.scratch) + chunk * (call.scratch.size // MOST_CHUNKS),
    )
    notes, sums = whole + call.width, reals(call.sums) + chunk * (call.sums.size // MOST_CHUNKS)
    work = _Work(whole, notes, pointer(address_of(notes + 2 * call.most), np.int64), sums)
    first, last = rows_of_chunk(call.offsets, call.annotators, chunk, chunks)
    for item in range(first, last):
        start, end, count = offsets[item], offsets[item + 1], 0
        for vote in range(start, end if end - start >= LEAST_VOTES else start):
            work.chosen[count] = vote - start
            count += codes(call.places)[codes(call.annotators)[vote]] >= 0
        if count > 1:
            _add_pairs(call, work, start, end, count, _note(call, work, start, end))


_read_call = reader(_Call)


@Kernel
def _pair_sums(record: Pointer) -> int:
    call = _read_call(record)
    chunks = min(chunks_for(call.offsets, call.annotators, call.width), MOST_CHUNKS)
    _run_chunk(chunks, chunks, call)
    return 0


def pair_sums(voters: Sparse, answers: np.ndarray, usual: np.ndarray, chosen: np.ndarray) -> PairSums:
    """The sums for each two of the chosen annotators. `usual` is every annotator's share of each answer."""
    (annotators, width), size, most = usual.shape, len(chosen), int(np.diff(voters.offsets).max())
    places, overlaps = np.full(annotators, -1, np.int32), np.einsum("ak,bk->ab", usual[chosen], usual[chosen])
    places[chosen] = np.arange(size)
    scratch, sums = np.empty((MOST_CHUNKS, width + 3 * most + 16)), np.zeros((MOST_CHUNKS, size, size, SUMS))
    _pair_sums([width, size, most], *voters, answers, places, usual, overlaps, scratch, sums)
    return PairSums._make(np.moveaxis(sums.sum(0), 2, 0))

"""What the votes of one call read, and the sums that they add to.

A vote for y needs the column C[r, :, y]. In the crowd loss that is a product, with no matrix for the annotator:

    C[r, k, y] = E[k, y] b[r, y] / Z[r, k]  for k ≠ y,  with E = exp(shared) and b = exp(bias)

Each chunk of items has its own copy of every sum, so no two threads write to one place.
"""

from typing import NamedTuple

from ....cpu.loss.roster import Roster
from ....cpu.runtime.buffers import Buffer
from ....cpu.runtime.jit import inline
from ....cpu.runtime.memory import Pointer
from .. import Confusions

Tables = Confusions[Buffer, Buffer]

# Below these, float32 has lost digits to underflow, and `exact.py` takes the vote. Real tables stay far above.
LEAST_NORMALISER, LEAST_CHANCE = 1e-13, 1e-15


class Columns(NamedTuple):
    """Rows of `width` numbers: one for each answer, or for each annotator and answer."""

    roster: Roster
    width: int
    values: Pointer  # E[:, y] with 0 at y, or the whole of C[r, :, y]
    annotator_step: int
    answer_step: int
    pulls: Pointer  # the sums of the votes' pulls, laid out alike
    size: int  # of a copy of those, or 0 if nobody needs them
    turns: int  # a power of two. A chunk's votes take turns at this many copies, which keeps float32 sums short


class Factors(NamedTuple):
    """A row of `width` numbers for each annotator."""

    by_class: Pointer  # E[k, :] with 0 at k: these rows alone are by class
    class_step: int
    inverse: Pointer  # 1 / Z, or NaN where that is out of range
    pairs: Pointer  # b[r, k] and C[r, k, k] side by side, since a vote for k reads both
    wrong: Pointer  # 1 - C[r, k, k], to full relative precision
    sums: Pointer
    size: int  # of one of the `Sums`, or 0 if nobody needs them


class Sums(NamedTuple):
    """Over each annotator's votes. Agreement and disagreement are kept apart, so that they never cancel."""

    against: Pointer  # the pulls on each class, of votes for another
    pairs: Pointer  # those of votes for it, each beside the terms of d_bias that need no more work
    d_diagonal: Pointer  # and such terms of this


class Logits(NamedTuple):
    """The caller's own tables, for `exact.py`. Any may be absent."""

    matrix: Buffer
    matrix_step: int  # from one annotator's to the next, and 0 if they share one
    bias: Buffer
    diagonal: Buffer


@inline
def sums_of(factors: Factors, chunk: int) -> Sums:
    first = factors.sums + 4 * chunk * factors.size
    return Sums(first, first + factors.size, first + 3 * factors.size)


@inline
def pulls_of(columns: Columns, chunk: int, first_slot: int) -> Pointer:
    return columns.pulls + (chunk * columns.turns + (first_slot >> 10 & columns.turns - 1)) * columns.size


@inline
def affordable(chunks: int, work: int, copy_size: int) -> int:
    """Fewer chunks, where their copies of the sums would cost over a quarter of the work. Two threads always pay."""
    return min(chunks, max(work // max(4 * copy_size, 1) & -2, 2))

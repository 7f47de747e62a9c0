"""The annotators of a batch. Each has a *place*, with three rows of factors and three of sums.

With x[k, y] = shared[k, y] + bias[r, y], the factors give

    log C[r, k, y] = (x[k, y] - TOP[k]) - OFFSET[k]  for y ≠ k,      C[r, k, k] = σ(ODDS[k])

The sums are of the pulls of their votes: AGAINST a class of those for another, TOWARDS a class of those for it,
and AWAY from an answer, on other classes, of those that gave it.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from ....gpu.layout import slots_in_use
from ....gpu.terms import log_add, sigmoids

TOP, OFFSET, ODDS = AGAINST, TOWARDS, AWAY = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
LOWEST = tl.constexpr(-3e38)  # a running maximum starts here, so that -inf less it is no NaN


@triton.jit(do_not_specialize=["items", "slots"])
def enrol(
    labels: Tensor, offsets: Tensor, annotators: Tensor, findings: Tensor, items: Tensor, slots: Tensor,
    places: Tensor, roster: Tensor,
    LAYOUT: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """Both start at 0. `places` gets 1 + each voter's place. `roster` gets their number, and then their rows."""
    slot = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    used = tl.where(tl.load(findings + 1) == 0, slots_in_use(offsets, findings, items, slots, LAYOUT), 0)
    is_vote = tl.load(labels + slot, slot < used, -1) >= 0
    row = tl.load(annotators + slot, is_vote, 0)
    may_be_new = tl.load(places + row, is_vote, 1) == 0  # most votes need no atomic operation
    is_first = may_be_new & (tl.atomic_max(places + row, 1, may_be_new, sem="relaxed") == 0)
    firsts = is_first.to(tl.int32)
    number = tl.atomic_add(roster, tl.sum(firsts), sem="relaxed") + tl.cumsum(firsts, 0)
    tl.store(roster + number, row.to(tl.int32), is_first)
    tl.atomic_max(places + row, number, is_first, sem="relaxed")


@triton.jit
def voters_from(roster: Tensor, first: Tensor, ROWS: constexpr) -> tuple[Tensor, ...]:
    """Some places, their annotators' rows in the tables, and which exist."""
    place = first.to(tl.int64) + tl.arange(0, ROWS)
    is_voter = place < tl.load(roster)
    return place, tl.load(roster + 1 + place, is_voter, 0).to(tl.int64), is_voter


@triton.jit
def entries(table: Tensor, row: Tensor, is_row: Tensor, k: Tensor, K: constexpr) -> Tensor:
    """(rows, classes), with 0 where there is none."""
    return tl.load(table + row[:, None] * K + k[None, :], is_row[:, None] & (k < K)[None, :], 0)


@triton.jit
def put(table: Tensor, row: Tensor, is_row: Tensor, k: Tensor, values: Tensor, K: constexpr) -> None:
    tl.store(table + row[:, None] * K + k[None, :], values, is_row[:, None] & (k < K)[None, :])


@triton.jit
def put_factors(
    factors: Tensor, place: Tensor, is_voter: Tensor, k: Tensor, own: Tensor, top: Tensor, others: Tensor, K: constexpr
) -> None:
    """From the logit of C[r, k, k], and the other answers' top and their sum of exp(x - top)."""
    offset, _, _ = log_add(own - top, tl.log(others))
    put(factors, 3 * place + TOP, is_voter, k, top, K)
    put(factors, 3 * place + OFFSET, is_voter, k, offset, K)
    put(factors, 3 * place + ODDS, is_voter, k, (own - top) - tl.log(others), K)


@triton.jit
def class_pulls(sums: Tensor, place: Tensor, is_voter: Tensor, k: Tensor, K: constexpr) -> Tensor:
    """W[r, k]: all of an annotator's pulls on a class."""
    return entries(sums, 3 * place + AGAINST, is_voter, k, K) + entries(sums, 3 * place + TOWARDS, is_voter, k, K)


@triton.jit
def diagonal_gradient(
    factors: Tensor, sums: Tensor, place: Tensor, is_voter: Tensor, k: Tensor, K: constexpr
) -> Tensor:
    right, wrong = sigmoids(entries(factors, 3 * place + ODDS, is_voter, k, K))
    against, towards = (
        entries(sums, 3 * place + AGAINST, is_voter, k, K),
        entries(sums, 3 * place + TOWARDS, is_voter, k, K),
    )
    return against * right - towards * wrong


@triton.jit
def put_gradients(
    factors: Tensor, sums: Tensor, d_bias: Tensor, d_diagonal: Tensor, place: Tensor, row: Tensor, is_voter: Tensor,
    y: Tensor, expected: Tensor,
    K: constexpr,
) -> None:  # fmt: skip
    """`expected` is the sum of W[r, k] C[r, k, y] over the classes k other than y."""
    own = diagonal_gradient(factors, sums, place, is_voter, y, K)
    put(d_diagonal, row, is_voter, y, own, K)
    put(d_bias, row, is_voter, y, own + (expected - entries(sums, 3 * place + AWAY, is_voter, y, K)), K)

"""An annotator's work when there is no shared matrix: O(K), in blocks of (annotators, classes).

Every class's wrong answers then have the same top, the annotator's *favourite* answer. Only the favourite's
own class has another, the runner-up.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from .annotators import LOWEST, OFFSET, TOP, class_pulls, entries, put_factors, put_gradients, voters_from


@triton.jit
def _best_but(
    bias: Tensor, row: Tensor, is_voter: Tensor, barred: Tensor, K: constexpr, CLASSES: constexpr
) -> tuple[Tensor, ...]:
    """Of each annotator's answers but one: the highest, its bias, and the sum of exp(bias - that)."""
    best, top, total = (
        tl.zeros_like(barred),
        tl.full(barred.shape, LOWEST, tl.float32),
        tl.zeros(barred.shape, tl.float32),
    )
    for first in range(0, K, CLASSES):
        y = first + tl.arange(0, CLASSES)
        x = tl.where(
            (y < K)[None, :] & (y[None, :] != barred[:, None]), entries(bias, row, is_voter, y, K), -float("inf")
        )
        higher = tl.maximum(top, tl.max(x, 1))
        best = tl.where(higher > top, tl.max(tl.where(x == higher[:, None], y[None, :], 0), 1), best)
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher[:, None]), 1)
        top = higher
    return best, top, total


@triton.jit
def find_factors(
    _: Tensor, bias: Tensor, diagonal: Tensor, roster: Tensor, factors: Tensor,
    K: constexpr, ROWS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    place, row, is_voter = voters_from(roster, tl.program_id(0) * ROWS, ROWS)
    favourite, top, total = _best_but(bias, row, is_voter, tl.full((ROWS,), -1, tl.int32), K, CLASSES)
    _runner_up, second, rest = _best_but(bias, row, is_voter, favourite, K, CLASSES)
    for first in range(0, K, CLASSES):
        k = first + tl.arange(0, CLASSES)
        x, is_favourite = entries(bias, row, is_voter, k, K), k[None, :] == favourite[:, None]
        others = tl.where(is_favourite, rest[:, None], total[:, None] - tl.exp(x - top[:, None]))
        own, tops = x + entries(diagonal, row, is_voter, k, K), tl.where(is_favourite, second[:, None], top[:, None])
        put_factors(factors, place, is_voter, k, own, tops, others, K)


@triton.jit
def _scaled_pulls(factors: Tensor, sums: Tensor, place: Tensor, is_voter: Tensor, k: Tensor, K: constexpr) -> Tensor:
    return class_pulls(sums, place, is_voter, k, K) * tl.exp(-entries(factors, 3 * place + OFFSET, is_voter, k, K))


@triton.jit
def write_gradients(
    _: Tensor, bias: Tensor, roster: Tensor, factors: Tensor, sums: Tensor, d_bias: Tensor, d_diagonal: Tensor,
    K: constexpr, ROWS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    place, row, is_voter = voters_from(roster, tl.program_id(0) * ROWS, ROWS)
    favourite, top, _total = _best_but(bias, row, is_voter, tl.full((ROWS,), -1, tl.int32), K, CLASSES)
    second = tl.load(factors + (3 * place + TOP) * K + favourite, is_voter, 0)
    on_favourite, on_others = tl.zeros((ROWS,), tl.float32), tl.zeros((ROWS,), tl.float32)
    for first in range(0, K, CLASSES):
        k = first + tl.arange(0, CLASSES)
        pulls, is_favourite = _scaled_pulls(factors, sums, place, is_voter, k, K), k[None, :] == favourite[:, None]
        on_favourite += tl.sum(tl.where(is_favourite, pulls, 0), 1)
        on_others += tl.sum(tl.where(is_favourite, 0, pulls), 1)
    for first in range(0, K, CLASSES):
        y = first + tl.arange(0, CLASSES)
        x, pulls = entries(bias, row, is_voter, y, K), _scaled_pulls(factors, sums, place, is_voter, y, K)
        expected = (
            tl.exp(x - top[:, None]) * (on_others[:, None] - pulls)
            + tl.exp(x - second[:, None]) * on_favourite[:, None]
        )
        expected = tl.where(y[None, :] == favourite[:, None], on_others[:, None], expected)
        put_gradients(factors, sums, d_bias, d_diagonal, place, row, is_voter, y, expected, K)

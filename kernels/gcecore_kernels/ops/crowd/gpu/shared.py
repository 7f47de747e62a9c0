"""An annotator's work when the crowd shares a matrix: K² exps, in blocks of (annotators, classes, answers)."""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from .annotators import (
    LOWEST,
    OFFSET,
    TOP,
    class_pulls,
    diagonal_gradient,
    entries,
    put,
    put_factors,
    put_gradients,
    voters_from,
)  # fmt: skip


@triton.jit
def _split(index: Tensor, K: constexpr, CLASSES: constexpr) -> tuple[Tensor, ...]:
    """A program's number as a block of classes, and what is left of it."""
    across: constexpr = (K + CLASSES - 1) // CLASSES
    return index // across, index % across * CLASSES + tl.arange(0, CLASSES)


@triton.jit
def _wrong_logits(
    shared: Tensor, bias: Tensor, row: Tensor, is_voter: Tensor, k: Tensor, y: Tensor, K: constexpr
) -> Tensor:
    """x[r, k, y], with -inf where y is k and past the end."""
    x = entries(shared, k.to(tl.int64), k < K, y, K)[None, :, :] + entries(bias, row, is_voter, y, K)[:, None, :]
    is_wrong = (k[:, None] != y[None, :]) & (k < K)[:, None] & (y < K)[None, :]
    return tl.where(is_wrong[None, :, :] & is_voter[:, None, None], x, -float("inf"))


@triton.jit
def _expected(
    shared: Tensor, bias: Tensor, factors: Tensor, sums: Tensor, place: Tensor, row: Tensor, is_voter: Tensor,
    k: Tensor, y: Tensor,
    K: constexpr,
) -> Tensor:  # fmt: skip
    """W[r, k] C[r, k, y], with 0 where y is k."""
    x = (
        _wrong_logits(shared, bias, row, is_voter, k, y, K)
        - entries(factors, 3 * place + TOP, is_voter, k, K)[:, :, None]
    )
    chances = tl.exp(x - entries(factors, 3 * place + OFFSET, is_voter, k, K)[:, :, None])
    return class_pulls(sums, place, is_voter, k, K)[:, :, None] * chances


@triton.jit
def find_factors(
    shared: Tensor, bias: Tensor, diagonal: Tensor, roster: Tensor, factors: Tensor,
    K: constexpr, ROWS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    block, k = _split(tl.program_id(0), K, CLASSES)
    if block * ROWS < tl.load(roster):
        place, row, is_voter = voters_from(roster, block * ROWS, ROWS)
        top, others = tl.full((ROWS, CLASSES), LOWEST, tl.float32), tl.zeros((ROWS, CLASSES), tl.float32)
        for first in range(0, K, CLASSES):
            x = _wrong_logits(shared, bias, row, is_voter, k, first + tl.arange(0, CLASSES), K)
            higher = tl.maximum(top, tl.max(x, 2))
            others = others * tl.exp(top - higher) + tl.sum(tl.exp(x - higher[:, :, None]), 2)
            top = higher
        own = tl.load(shared + k.to(tl.int64) * (K + 1), k < K, 0)[None, :] + entries(bias, row, is_voter, k, K)
        put_factors(factors, place, is_voter, k, own + entries(diagonal, row, is_voter, k, K), top, others, K)


@triton.jit
def write_gradients(
    shared: Tensor, bias: Tensor, roster: Tensor, factors: Tensor, sums: Tensor, d_bias: Tensor, d_diagonal: Tensor,
    K: constexpr, ROWS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    block, y = _split(tl.program_id(0), K, CLASSES)
    if block * ROWS < tl.load(roster):
        place, row, is_voter = voters_from(roster, block * ROWS, ROWS)
        total = tl.zeros((ROWS, CLASSES, CLASSES), tl.float32)
        for first in range(0, K, CLASSES):
            total += _expected(shared, bias, factors, sums, place, row, is_voter, first + tl.arange(0, CLASSES), y, K)
        put_gradients(factors, sums, d_bias, d_diagonal, place, row, is_voter, y, tl.sum(total, 1), K)


@triton.jit
def expected_pulls(
    shared: Tensor, bias: Tensor, roster: Tensor, factors: Tensor, sums: Tensor, parts: Tensor,
    K: constexpr, ROWS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    """Each part sums, over some annotators, the pulls that their matrices expect, and d_diagonal on the diagonal."""
    rest, y = _split(tl.program_id(0), K, CLASSES)
    part, k = _split(rest, K, CLASSES)
    across: constexpr = (K + CLASSES - 1) // CLASSES
    total, first, voters = tl.zeros((ROWS, CLASSES, CLASSES), tl.float32), part * ROWS, tl.load(roster)
    while first < voters:
        place, row, is_voter = voters_from(roster, first, ROWS)
        own = diagonal_gradient(factors, sums, place, is_voter, k, K)[:, :, None]
        others = _expected(shared, bias, factors, sums, place, row, is_voter, k, y, K)
        total += tl.where((k[:, None] == y[None, :])[None, :, :], own, others)
        first += tl.num_programs(0) // (across * across) * ROWS
    put(parts, part.to(tl.int64) * K + k, k < K, y, tl.sum(total, 0), K)

"""The reliability head: a vote's logit is hidden[n] · weight[r] + bias[r]. Only one number a vote is stored."""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from .layout import tile_of, votes_from


@triton.jit
def _rows(
    table: Tensor, row: Tensor, is_row: Tensor, first: Tensor,
    D: constexpr, FEATURES: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """For a block of rows, with one more axis: the addresses of their entries from `first` on, and which exist."""
    d = first + tl.arange(0, FEATURES)
    return table + tl.expand_dims(row.to(tl.int64) * D, -1) + d, tl.expand_dims(is_row, -1) & (d < D)


@triton.jit
def _load_rows(table: Tensor, row: Tensor, is_row: Tensor, first: Tensor, D: constexpr, FEATURES: constexpr) -> Tensor:
    addresses, inside = _rows(table, row, is_row, first, D, FEATURES)
    return tl.load(addresses, inside, 0).to(tl.float32)


@triton.jit(do_not_specialize=["items", "width"])
def head_logits(
    labels: Tensor, offsets: Tensor, annotators: Tensor, findings: Tensor, hidden: Tensor, weight: Tensor,
    bias: Tensor, extra: Tensor, items: Tensor, width: Tensor, logits: Tensor,
    D: constexpr, LAYOUT: constexpr, HAS_BIAS: constexpr, HAS_EXTRA: constexpr, ITEMS: constexpr, VOTES: constexpr,
    FEATURES: constexpr,
) -> None:  # fmt: skip
    item, start, count = tile_of(offsets, findings, items, width, LAYOUT, ITEMS)
    longest, done = tl.max(count), 0
    while done < longest:
        slot, _, label = votes_from(labels, start, count, done, VOTES)
        annotator = tl.load(annotators + slot, label >= 0, 0)
        total = tl.zeros(label.shape, tl.float32)
        for first in range(0, D, FEATURES):
            inputs = _load_rows(hidden, item, count > 0, first, D, FEATURES)
            total += tl.sum(_load_rows(weight, annotator, label >= 0, first, D, FEATURES) * inputs[:, None, :], 2)
        if HAS_BIAS:
            total += tl.load(bias + annotator, label >= 0, 0)
        if HAS_EXTRA:
            total += tl.load(extra + slot, label >= 0, 0)
        tl.store(logits + slot, total, label >= 0)
        done += VOTES


@triton.jit(do_not_specialize=["items", "width"])
def hidden_gradient(
    labels: Tensor, offsets: Tensor, annotators: Tensor, findings: Tensor, weight: Tensor, d_logits: Tensor,
    items: Tensor, width: Tensor, d_hidden: Tensor,
    D: constexpr, LAYOUT: constexpr, ITEMS: constexpr, VOTES: constexpr, FEATURES: constexpr,
) -> None:  # fmt: skip
    """d_hidden[n] is the sum of d_logits * weight[r] over the item's votes."""
    item, start, count = tile_of(offsets, findings, items, width, LAYOUT, ITEMS)
    longest, poison = tl.max(count), tl.where(tl.load(findings + 1) == 0, 0, float("nan"))
    for first in range(0, D, FEATURES):
        total, done = tl.zeros((ITEMS, FEATURES), tl.float32), 0
        while done < longest:
            slot, _, label = votes_from(labels, start, count, done, VOTES)
            rows = _load_rows(weight, tl.load(annotators + slot, label >= 0, 0), label >= 0, first, D, FEATURES)
            total += tl.sum(rows * tl.load(d_logits + slot, label >= 0, 0)[:, :, None], 1)
            done += VOTES
        addresses, inside = _rows(d_hidden, item, item < items, first, D, FEATURES)
        tl.store(addresses, total + poison, inside)


@triton.jit(do_not_specialize=["items", "width"])
def table_gradient(
    labels: Tensor, offsets: Tensor, annotators: Tensor, findings: Tensor, hidden: Tensor, d_logits: Tensor,
    items: Tensor, width: Tensor, d_weight: Tensor, d_bias: Tensor,
    D: constexpr, LAYOUT: constexpr, ITEMS: constexpr, VOTES: constexpr, FEATURES: constexpr,
) -> None:  # fmt: skip
    """Add d_logits * hidden[n] to each vote's row. The adds are atomic, so the last digits vary between runs."""
    item, start, count = tile_of(offsets, findings, items, width, LAYOUT, ITEMS)
    longest, done = tl.max(count), 0
    while done < longest:
        slot, _, label = votes_from(labels, start, count, done, VOTES)
        annotator, slope = tl.load(annotators + slot, label >= 0, 0), tl.load(d_logits + slot, label >= 0, 0)
        tl.atomic_add(d_bias + annotator, slope, label >= 0, sem="relaxed")
        for first in range(0, D, FEATURES):
            inputs = _load_rows(hidden, item, count > 0, first, D, FEATURES)
            addresses, inside = _rows(d_weight, annotator, label >= 0, first, D, FEATURES)
            tl.atomic_add(addresses, slope[:, :, None] * inputs[:, None, :], inside, sem="relaxed")
        done += VOTES

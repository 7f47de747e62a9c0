"""The plain reference back end: what every loss's formula stands on, in any framework's array operations.

JAX, torch and Keras differentiate it themselves. NumPy cannot, so an operation also gives its `gradients`.
What is unused is replaced before any arithmetic: afterwards, its NaN would reach the gradients.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from .arrays import NUMPY, Array, Framework
from .call import Call
from .op import MEAN, MOST_SURPRISE, NONE, Batch, Head, Picks
from .rows import grid_in_rows


class Votes(NamedTuple):
    """What a formula works from. Slots with no vote, or a bad one, hold 0."""

    is_vote: Array
    items: Array | None  # None for the padded layout
    labels: Array
    annotators: Array | None
    reliability_logits: Array | None  # with the head's
    weights: Array
    log_softmax: Array  # by item
    q: Array
    log_threshold: Array
    factor: Array  # of the reduction, or NaN for bad input


def is_top(framework: Framework, x: Array) -> Array:
    """Marks one largest entry along the last axis."""
    return cast(Array, columns(framework, x) == framework.xp.argmax(x, axis=-1)[..., None])


def columns(framework: Framework, x: Array) -> Array:
    """0, 1, 2... along the last axis of x, with as many axes."""
    return framework.arange(x.shape[-1], x)[(None,) * (len(x.shape) - 1)]


def top_and_rest(framework: Framework, x: Array) -> tuple[Array, Array, Array]:
    """Along the last axis: the top, x less that, and the log of the sum of their exps.

    The top is kept out of the sum, so that a probability near 1 keeps its digits, in the gradient too.
    """
    xp, marks = framework.xp, is_top(framework, x)
    top = xp.sum(xp.where(marks, x, 0.0), axis=-1)
    shifted = xp.where(marks, 0.0, x - top[..., None])
    return top, shifted, xp.log1p(xp.sum(xp.where(marks, 0.0, xp.exp(shifted)), axis=-1))


def log_softmax(framework: Framework, x: Array) -> Array:
    _, shifted, log_sum = top_and_rest(framework, x)
    return shifted - log_sum[..., None]


def gce(xp: ModuleType, log_x: Array, q: Array) -> Array:
    """(1 - x^q) / q, and its limit where q is too small to divide by."""
    at_limit = q < 1e-20
    q = xp.where(at_limit, 1.0, q)
    x = q * log_x  # frameworks differentiate expm1 as expm1 + 1, which is noise far below 0
    return xp.where(at_limit, -log_x, xp.where(x > -1, -xp.expm1(x), 1 - xp.exp(x)) / q)


def power(xp: ModuleType, log_x: Array, q: Array) -> Array:
    return xp.exp(q * xp.where(q == 0, 0.0, log_x))


def by_slot(framework: Framework, rows: Array, is_vote: Array, items: Array | None) -> Array:
    """Each slot's row of its item: a gather that the fused kernels never make."""
    if items is None:
        rows = rows[:, None]
    else:
        rows = framework.take_rows(rows, items) if rows.shape[0] else framework.xp.sum(rows, axis=0)[None]
    return framework.xp.where(is_vote[..., None], rows, 0.0)


def sum_by_item(framework: Framework, values: Array, items: Array | None, size: int) -> Array:
    if items is None:
        return framework.xp.sum(values, axis=1)
    return framework.segment_sum(values, items, size) if size else values[:0]


def _picked(framework: Framework, batch: Batch[Array], picks: Picks[Array]) -> Batch[Array]:
    """The picked items' votes, in the padded layout. A row past the set gets labels past the classes."""
    xp, take, offsets, rows = framework.xp, framework.take_rows, cast(Array, batch.offsets), picks.rows
    is_past = rows >= offsets.shape[0] - 1
    is_item = (rows >= 0) & ~is_past
    rows = xp.where(is_item, rows, 0)
    slots = take(offsets, rows)[:, None] + picks.places[None]
    is_vote = is_item[:, None] & (slots < take(offsets, rows + 1)[:, None])
    slots = xp.where(is_vote, slots, 0)
    labels, annotators, weights = (take(x, slots) for x in (batch.labels, batch.annotators, batch.weights))
    labels = xp.where(is_past[:, None], batch.class_logits.shape[1], xp.where(is_vote, labels, -1))
    return batch._replace(labels=labels, offsets=None, annotators=annotators, weights=weights)


def _find_votes(
    framework: Framework, call: Call, batch: Batch[Array], head: Head[Array] | None, picks: Picks[Array] | None
) -> Votes:
    xp, batch = framework.xp, batch if picks is None else _picked(framework, batch, picks)
    z, labels, offsets, annotators, a, weights, q, threshold = batch
    z, size, slots = framework.cast(z, q.dtype), call.items, labels.shape[0]
    log_threshold = xp.zeros_like(q) - math.log(call.classes) if threshold is None else xp.log(threshold)
    valid = (q >= 0) & (q <= 1) & (log_threshold < 0) & (log_threshold > -math.inf)
    is_vote, items, known = labels >= 0, None, labels < call.classes
    if annotators is not None:
        known = known & (annotators >= 0) & (annotators < call.annotators)
    if offsets is not None:
        items = framework.items_of_slots(offsets, slots)
        is_vote = is_vote & (items < size)
        valid = valid & (offsets[0] == 0) & xp.all(offsets[1:] >= offsets[:-1]) & (offsets[-1] <= slots)
    valid = valid & xp.all(known | ~is_vote)
    labels = xp.where(is_vote & known, labels, 0)
    items, annotators = (x if x is None else xp.where(is_vote & known, x, 0) for x in (items, annotators))

    if head is not None:
        rows = xp.where(is_vote[..., None], framework.take_rows(head.weight, annotators), 0.0)
        logits = xp.sum(by_slot(framework, head.hidden, is_vote, items) * rows, axis=-1)
        logits = logits if head.bias is None else logits + framework.take_rows(head.bias, annotators)
        a = logits if a is None else a + logits
    a = None if a is None else xp.where(is_vote, framework.cast(a, q.dtype), 0.0)
    counted = framework.cast(is_vote, q.dtype)
    weights = counted if weights is None else xp.where(is_vote, weights, 0.0)
    factor = framework.cast(xp.where(valid, 1.0, math.nan), q.dtype)
    if call.reduction == MEAN:
        count = xp.sum(counted if picks is None else framework.cast(picks.rows >= 0, q.dtype))
        factor = factor / xp.where(count > 0, count, 1.0)
    z = xp.where(sum_by_item(framework, counted, items, size)[:, None] > 0, z, 0.0)
    return Votes(is_vote, items, labels, annotators, a, weights, log_softmax(framework, z), q, log_threshold, factor)


def loss(framework: Framework, call: Call, arrays: Sequence[Array | None]) -> Array:
    """An operation's formula, weighted and reduced."""
    if op := call.op.in_rows:
        arrays = grid_in_rows(framework, op, call.real, arrays, call.reduction == MEAN)
        call = call._replace(op=op, annotators=arrays[-1].shape[0] if op.as_matrices else 0)
    xp, (batch, tables, head, picks) = framework.xp, call.op.split(cast(Sequence[Array], arrays))
    votes = _find_votes(framework, call, batch, head, picks)
    losses = call.op.formula(framework, votes, tables)
    if picks is not None:
        surprises = xp.where(votes.log_softmax < -MOST_SURPRISE, MOST_SURPRISE, -votes.log_softmax)
        losses = losses + picks.smoothing * xp.mean(surprises, axis=1)[:, None]
    losses = xp.where(votes.is_vote, losses, 0.0) * votes.weights
    if call.reduction == NONE:
        return sum_by_item(framework, losses, votes.items, call.items) * votes.factor
    return xp.sum(losses) * votes.factor


def softmax_gradient(log_p: np.ndarray, upstream: np.ndarray) -> np.ndarray:
    """From a gradient by log_softmax(x) to that by x. A row sums to 0, which gives the top's entry its digits."""
    gradient, marks = upstream - np.exp(log_p) * upstream.sum(-1, keepdims=True), is_top(NUMPY, log_p)
    return np.where(marks, -np.where(marks, 0, gradient).sum(-1, keepdims=True), gradient)


def gradients(call: Call, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
    """The gradients of `loss(NUMPY, ...)`, summed over items: one or None for each input.

    `op.gradients(votes, tables, scale)` gives those of the sum of scale * formula, by `votes.log_softmax`,
    by the reliability logits, and then by each table.
    """
    batch, tables, *_ = call.op.split(cast(Sequence[Array], arrays))
    votes = _find_votes(NUMPY, call, batch, None, None)
    assert call.op.gradients
    d_log_p, d_reliability, *d_tables = call.op.gradients(votes, tables, votes.weights * votes.factor)
    assert d_log_p is not None
    d_class = softmax_gradient(np.asarray(votes.log_softmax), d_log_p)
    return [*Batch(d_class, None, None, None, d_reliability, None, None, None), *d_tables]

"""The crowd loss's main kernel: a program takes a tile of items, in blocks of (items, votes, classes).

It passes over the votes twice: for their losses, and then, a block of classes at a time, to spread their pulls.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from ....gpu.frame import clear_padding, gradient_scales, read_settings, store_losses
from ....gpu.layout import tile_of, votes_from
from ....gpu.terms import log1p, log_add, log_sigmoid, logits_of, power_and_gce, sigmoids, softmax_terms
from ....op import MOST_SURPRISE
from .annotators import AGAINST, AWAY, LOWEST, ODDS, OFFSET, TOP, TOWARDS

MASKED = tl.constexpr(MOST_SURPRISE)


@triton.jit
def _voters(
    annotators: Tensor, places: Tensor, bias: Tensor, factors: Tensor, slot: Tensor, label: Tensor, K: constexpr
) -> tuple[Tensor, ...]:
    """For each vote: where its annotator's factors and sums begin, their bias toward it, and log C[r, y, y]."""
    row = tl.load(annotators + slot, label >= 0, 0).to(tl.int64)
    at = (tl.load(places + row, label >= 0, 1).to(tl.int64) - 1) * (3 * K)
    odds = tl.load(factors + at + ODDS * K + label, label >= 0, 0)
    return at, tl.load(bias + row * K + label, label >= 0, 0), log_sigmoid(odds)


@triton.jit
def _log_joint(
    shifted: Tensor, shared: Tensor, factors: Tensor, label: Tensor, at: Tensor, leaning: Tensor, log_right: Tensor,
    k: Tensor,
    K: constexpr, HAS_SHARED: constexpr,
) -> Tensor:  # fmt: skip
    """(ITEMS, VOTES, CLASSES): z[k] - top + log C[r, k, y], and -inf where there is no vote or no class."""
    y, x, own = label[:, :, None], leaning[:, :, None], factors + at[:, :, None] + k
    inside = (y >= 0) & (k < K)
    if HAS_SHARED:
        x = x + tl.load(shared + k.to(tl.int64) * K + y, inside, 0)
    log_wrong = (x - tl.load(own + TOP * K, inside, 0)) - tl.load(own + OFFSET * K, inside, 0)
    return tl.where(inside, shifted[:, None, :] + tl.where(k == y, log_right[:, :, None], log_wrong), -float("inf"))


@triton.jit
def _vote_terms(log_likelihood: Tensor, a: Tensor, q: Tensor, log_threshold: Tensor) -> tuple[Tensor, ...]:
    """The loss, its derivative by a, and the pull on all classes together. An impossible vote has no gradient."""
    trust, doubt = sigmoids(a)
    log_chance, attended, unattended = log_add(log_sigmoid(a) + log_likelihood, log_sigmoid(-a) + log_threshold)
    power, loss = power_and_gce(tl.where(log_chance > 0, 0, log_chance), q)  # s may be rounded up past 1
    power = tl.where(log_chance == -float("inf"), 0, power)
    return loss, power * (trust * unattended - doubt * attended), power * attended


@triton.jit
def _spread_pulls(
    shifted: Tensor, labels: Tensor, annotators: Tensor, places: Tensor, shared: Tensor, bias: Tensor, factors: Tensor,
    kept: Tensor, sums: Tensor, pulls: Tensor, start: Tensor, count: Tensor, first: Tensor,
    K: constexpr, HAS_SHARED: constexpr, WANTS_SUMS: constexpr, WANTS_PULLS: constexpr, CLASSES: constexpr,
    VOTES: constexpr,
) -> Tensor:  # fmt: skip
    """Add the votes' pulls on a block of classes to their annotators and answers. Returns each item's."""
    k, on_class, longest, done = first + tl.arange(0, CLASSES)[None, None, :], tl.zeros_like(shifted), tl.max(count), 0
    while done < longest:
        slot, _, label = votes_from(labels, start, count, done, VOTES)
        at, leaning, log_right = _voters(annotators, places, bias, factors, slot, label, K)
        joint = _log_joint(shifted, shared, factors, label, at, leaning, log_right, k, K, HAS_SHARED)
        best, rate = tl.load(kept + 2 * slot, label >= 0, 0), tl.load(kept + 2 * slot + 1, label >= 0, 0)
        pull, y = rate[:, :, None] * tl.exp(joint - best[:, :, None]), label[:, :, None]
        on_class += tl.sum(pull, 1)
        inside = (y >= 0) & (k < K)
        if WANTS_SUMS:
            tl.atomic_add(
                sums + at[:, :, None] + tl.where(k == y, TOWARDS, AGAINST) * K + k, pull, inside, sem="relaxed"
            )
            tl.atomic_add(sums + at + AWAY * K + label, tl.sum(tl.where(k == y, 0, pull), 2), label >= 0, sem="relaxed")
        if WANTS_PULLS:
            tl.atomic_add(pulls + k.to(tl.int64) * K + y, pull, inside & (k != y), sem="relaxed")
        done += VOTES
    return on_class


@triton.jit
def _surprises(
    class_logits: Tensor, row: Tensor, is_item: Tensor, top: Tensor, log_sum: Tensor, K: constexpr, CLASSES: constexpr
) -> tuple[Tensor, ...]:
    """For label smoothing: each item's sum of -log p[k], and how many of its classes are not masked."""
    total, unmasked = tl.zeros_like(top), tl.zeros_like(top)
    for first in range(0, K, CLASSES):
        z, _index, inside = logits_of(class_logits, row, is_item, first, K, CLASSES)
        surprise = log_sum[:, None] - (z - top[:, None])
        total += tl.sum(tl.where(inside, tl.where(surprise > MASKED, MASKED, surprise), 0), 1)
        unmasked += tl.sum((inside & (surprise <= MASKED)).to(tl.float32), 1)
    return total, unmasked


@triton.jit(do_not_specialize=["size", "sum_copies", "pull_copies", "items", "slots", "width"])
def crowd(
    class_logits: Tensor, reliability_logits: Tensor, labels: Tensor, offsets: Tensor, weights: Tensor,
    upstream: Tensor, q: Tensor, threshold: Tensor, findings: Tensor,
    annotators: Tensor, places: Tensor, shared: Tensor, bias: Tensor, factors: Tensor, smoothing: Tensor,
    size: Tensor, sum_copies: Tensor, pull_copies: Tensor, items: Tensor, slots: Tensor, width: Tensor,
    losses: Tensor, d_class: Tensor, d_reliability: Tensor, kept: Tensor, sums: Tensor, pulls: Tensor,
    K: constexpr, LAYOUT: constexpr, IS_MEAN: constexpr, BY_ITEM: constexpr, HAS_RELIABILITY: constexpr,
    HAS_WEIGHTS: constexpr, HAS_UPSTREAM: constexpr, HAS_THRESHOLD: constexpr, WANTS_GRADIENT: constexpr,
    HAS_SHARED: constexpr, HAS_SMOOTHING: constexpr, WANTS_SUMS: constexpr, WANTS_PULLS: constexpr,
    ITEMS: constexpr, CLASSES: constexpr, VOTES: constexpr,
) -> None:  # fmt: skip
    """A slot's pull on class k is kept[slot, 1] * exp(its log joint - kept[slot, 0]). `pulls` sums those by k and y."""
    q, log_threshold, factor, poison = read_settings(q, threshold, findings, K, IS_MEAN, HAS_THRESHOLD)
    item, start, count = tile_of(offsets, findings, items, width, LAYOUT, ITEMS)
    program, is_item, row = tl.program_id(0).to(tl.int64), item < items, tl.arange(0, ITEMS)
    class_logits, d_class = class_logits + program * ITEMS * K, d_class + program * ITEMS * K
    top, rest = softmax_terms(class_logits, row, is_item, K, CLASSES)
    scale = gradient_scales(upstream, item, is_item, factor + poison, BY_ITEM, HAS_UPSTREAM)

    loss, item_pull, longest, done = tl.zeros_like(rest), tl.zeros_like(rest), tl.max(count), 0
    log_sum, item_weight = log1p(rest), tl.zeros_like(rest)
    while done < longest:
        slot, is_slot, label = votes_from(labels, start, count, done, VOTES)
        is_vote = label >= 0
        at, leaning, log_right = _voters(annotators, places, bias, factors, slot, label, K)
        best, total = tl.full(label.shape, LOWEST, tl.float32), tl.zeros(label.shape, tl.float32)
        for first in range(0, K, CLASSES):
            z, _index, _inside = logits_of(class_logits, row, is_item, first, K, CLASSES)
            k = first + tl.arange(0, CLASSES)[None, None, :]
            joint = _log_joint(z - top[:, None], shared, factors, label, at, leaning, log_right, k, K, HAS_SHARED)
            higher = tl.maximum(best, tl.max(joint, 2))
            total = total * tl.exp(best - higher) + tl.sum(tl.exp(joint - higher[:, :, None]), 2)
            best = higher
        a = tl.full(label.shape, float("inf"), tl.float32)
        if HAS_RELIABILITY:
            a = tl.load(reliability_logits + slot, is_vote, 0).to(tl.float32)
        losses_here, slopes, pull = _vote_terms(best + tl.log(total) - log_sum[:, None], a, q, log_threshold)
        weight = tl.load(weights + slot, is_vote, 0).to(tl.float32) if HAS_WEIGHTS else 1.0
        loss += tl.sum(tl.where(is_vote, losses_here * weight, 0), 1)
        if HAS_SMOOTHING:
            item_weight += tl.sum(weight, 1)
        if WANTS_GRADIENT:
            pull = tl.where(is_vote, pull * weight * scale[:, None], 0)
            item_pull += tl.sum(pull, 1)
            tl.store(kept + 2 * slot, best, is_vote)
            tl.store(kept + 2 * slot + 1, tl.where(total == 0, 0, pull / total), is_vote)
            if HAS_RELIABILITY:
                tl.store(d_reliability + slot, tl.where(is_vote, slopes * weight * scale[:, None], 0), is_slot)
        done += VOTES
    if HAS_SMOOTHING:
        share = item_weight * (tl.load(smoothing) / K)
        surprises, unmasked = _surprises(class_logits, row, is_item, top, log_sum, K, CLASSES)
        loss += tl.where(share == 0, 0, share * surprises)
        even_pull = share * scale
        item_pull += even_pull * unmasked
    store_losses(losses, loss, item, is_item, factor + poison, BY_ITEM)

    if WANTS_GRADIENT:
        tl.debug_barrier()  # other threads of this program wrote `kept`
        sums, pulls = sums + program % sum_copies * size * (3 * K), pulls + program % pull_copies * K * K
        d_top, sure = tl.zeros_like(rest), tl.full((ITEMS,), -1, tl.int32)
        for first in range(0, K, CLASSES):
            z, index, inside = logits_of(class_logits, row, is_item, first, K, CLASSES)
            shifted = z - top[:, None]
            gradient = tl.where(item_pull[:, None] == 0, 0, tl.exp(shifted) * (item_pull / (1 + rest))[:, None])
            gradient -= _spread_pulls(
                shifted, labels, annotators, places, shared, bias, factors, kept, sums, pulls, start, count, first,
                K, HAS_SHARED, WANTS_SUMS, WANTS_PULLS, CLASSES, VOTES,
            )  # fmt: skip
            if HAS_SMOOTHING:
                gradient -= tl.where(log_sum[:, None] - shifted <= MASKED, even_pull[:, None], 0)
            # A row sums to 0, which gives a top that no other class ties with its digits.
            is_sure = (shifted == 0) & (rest < 1)[:, None]
            d_top -= tl.sum(tl.where(is_sure, 0, gradient), 1)
            sure = tl.maximum(sure, tl.max(tl.where(is_sure, index, -1), 1))
            tl.store(d_class + index, gradient + poison, inside & ~is_sure)
        tl.store(d_class + sure, d_top + poison, is_item & (sure >= 0))
        if HAS_RELIABILITY:
            clear_padding(d_reliability, offsets, findings, items, slots, poison, LAYOUT)

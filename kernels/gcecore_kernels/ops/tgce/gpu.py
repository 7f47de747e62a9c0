"""The fused TGCE kernel: a program takes a tile of items through softmax, votes and class gradient.

An item's class gradient is p * (its votes' pull) - (the pull on each class). Nothing is added atomically,
so it is the same in every run, and a 16-bit gradient is rounded once.
"""

from functools import partial

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from ...arrays import Result
from ...gpu.frame import clear_padding, gradient_scales, read_settings, store_losses
from ...gpu.launch import UNUSED, Job, Outputs, launch_loss, power_of_two, run_loss
from ...gpu.layout import tile_of, votes_from
from ...gpu.terms import log1p, logits_of, sigmoids, softmax_terms, tgce_terms, voted_gradient

SHORT_ROW = tl.constexpr(16)  # up to this K, the pull on each class stays in registers


@triton.jit
def _short_rows(
    class_logits: Tensor, d_class: Tensor, row: Tensor, is_item: Tensor, top: Tensor, rest: Tensor, pulls: Tensor,
    poison: Tensor,
    K: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    z, index, inside = logits_of(class_logits, row, is_item, 0, K, CLASSES)
    is_sure = (z == top[:, None]) & (rest[:, None] < 1)  # a top that no other class ties with
    pull, on_others = tl.sum(pulls, 1)[:, None], tl.sum(tl.where(is_sure, 0, pulls), 1)[:, None]
    gradient = voted_gradient(z - top[:, None], rest[:, None], pulls, tl.where(is_sure, on_others, pull - pulls))
    tl.store(d_class + index, tl.where((pull == 0) & (pulls == 0), 0, gradient) + poison, inside)


@triton.jit
def _long_rows(
    class_logits: Tensor, labels: Tensor, pulls: Tensor, d_class: Tensor, row: Tensor, is_item: Tensor,
    start: Tensor, count: Tensor, top: Tensor, rest: Tensor, pull: Tensor, poison: Tensor,
    K: constexpr, CLASSES: constexpr, VOTES: constexpr, PEERS: constexpr,
) -> None:  # fmt: skip
    """Write p * pull everywhere. Then each vote rewrites its own class, from its peers on the same item."""
    scale = (pull / (1 + rest))[:, None]
    for first in range(0, K, CLASSES):
        z, index, inside = logits_of(class_logits, row, is_item, first, K, CLASSES)
        tl.store(d_class + index, tl.where(pull[:, None] == 0, 0, tl.exp(z - top[:, None]) * scale) + poison, inside)
    tl.debug_barrier()  # other threads of this program wrote those entries, and the pulls
    longest, done = tl.max(count), 0
    while done < longest:
        _, _, label = votes_from(labels, start, count, done, VOTES)
        on_class, on_others, seen = tl.zeros(label.shape, tl.float32), tl.zeros(label.shape, tl.float32), 0
        while seen < longest:
            slot, is_slot, peer = votes_from(labels, start, count, seen, PEERS)
            is_same, theirs = (label[:, :, None] == peer[:, None, :], tl.load(pulls + slot, is_slot, 0)[:, None, :])
            on_class += tl.sum(tl.where(is_same, theirs, 0), 2)
            on_others += tl.sum(tl.where(is_same, 0, theirs), 2)
            seen += PEERS
        voted = row[:, None] * K + label
        shifted = tl.load(class_logits + voted, label >= 0, 0).to(tl.float32) - top[:, None]
        gradient = voted_gradient(shifted, rest[:, None], on_class, on_others)
        tl.store(d_class + voted, gradient + poison, label >= 0)  # votes for one class all write one value
        done += VOTES


@triton.jit(do_not_specialize=["items", "slots", "width"])
def tgce(
    class_logits: Tensor, reliability_logits: Tensor, labels: Tensor, offsets: Tensor, weights: Tensor,
    upstream: Tensor, q: Tensor, threshold: Tensor, findings: Tensor, items: Tensor, slots: Tensor, width: Tensor,
    losses: Tensor, d_class: Tensor, d_reliability: Tensor, pulls: Tensor,
    K: constexpr, LAYOUT: constexpr, IS_MEAN: constexpr, BY_ITEM: constexpr, HAS_RELIABILITY: constexpr,
    HAS_WEIGHTS: constexpr, HAS_UPSTREAM: constexpr, HAS_THRESHOLD: constexpr, WANTS_GRADIENT: constexpr,
    ITEMS: constexpr, CLASSES: constexpr, VOTES: constexpr, PEERS: constexpr,
) -> None:  # fmt: skip
    q, log_threshold, factor, poison = read_settings(q, threshold, findings, K, IS_MEAN, HAS_THRESHOLD)
    item, start, count = tile_of(offsets, findings, items, width, LAYOUT, ITEMS)
    is_item, row, origin = item < items, tl.arange(0, ITEMS), tl.program_id(0).to(tl.int64) * ITEMS * K
    class_logits, d_class = class_logits + origin, d_class + origin  # within a tile, 32-bit indices will do
    top, rest = softmax_terms(class_logits, row, is_item, K, CLASSES)
    log_sum, scale = log1p(rest), gradient_scales(upstream, item, is_item, factor + poison, BY_ITEM, HAS_UPSTREAM)

    loss, longest, done = tl.zeros_like(rest), tl.max(count), 0
    pull = tl.zeros((ITEMS, CLASSES) if K <= SHORT_ROW else (ITEMS,), tl.float32)
    while done < longest:  # `range` over a run-time bound fails in the interpreter of Triton 3.6
        slot, is_slot, label = votes_from(labels, start, count, done, VOTES)
        is_vote = label >= 0
        logit = tl.load(class_logits + row[:, None] * K + label, is_vote, 0).to(tl.float32)
        trust, doubt = 1.0, 0.0
        if HAS_RELIABILITY:
            trust, doubt = sigmoids(tl.load(reliability_logits + slot, is_vote, 0).to(tl.float32))
        losses_here, slopes, pulls_here = tgce_terms(
            logit - top[:, None] - log_sum[:, None], trust, doubt, q, log_threshold
        )
        weight = tl.load(weights + slot, is_vote, 0).to(tl.float32) if HAS_WEIGHTS else 1.0
        loss += tl.sum(tl.where(is_vote, losses_here * weight, 0), 1)
        if WANTS_GRADIENT:
            pulls_here = tl.where(is_vote, pulls_here * weight * scale[:, None], 0)
            if HAS_RELIABILITY:
                tl.store(d_reliability + slot, tl.where(is_vote, slopes * weight * scale[:, None], 0), is_slot)
            if K <= SHORT_ROW:
                is_for = label[:, :, None] == tl.arange(0, CLASSES)[None, None, :]
                pull += tl.sum(tl.where(is_for, pulls_here[:, :, None], 0), 1)
            else:
                pull += tl.sum(pulls_here, 1)
                tl.store(pulls + slot, pulls_here, is_slot)
        done += VOTES

    store_losses(losses, loss, item, is_item, factor + poison, BY_ITEM)
    if WANTS_GRADIENT:
        if K <= SHORT_ROW:
            _short_rows(class_logits, d_class, row, is_item, top, rest, pull, poison, K, CLASSES)
        else:
            _long_rows(
                class_logits, labels, pulls, d_class, row, is_item, start, count, top, rest, pull, poison,
                K, CLASSES, VOTES, PEERS,
            )  # fmt: skip
        if HAS_RELIABILITY:
            clear_padding(d_reliability, offsets, findings, items, slots, poison, LAYOUT)


def _run(job: Job, _tables: None, _wanted: None) -> tuple[Outputs, tuple[()]]:
    """Short rows come many to a tile. A long one is a tile of its own, and is taken in blocks."""
    classes, values, at_once = job.call.classes, job.tuning.values, power_of_two(job.votes.width, 32)
    columns, peers, is_short = power_of_two(classes, values), max(at_once, 16), classes <= SHORT_ROW.value
    compared = at_once * (columns if is_short else peers)
    # A vote keeps about four times as many values alive as a logit does.
    items = min(max(values // max(columns, compared // 2, 4 * at_once), 1), 256)
    pulls = Result(job.batch.labels.shape, "float32") if job.wants_gradient and not is_short else UNUSED
    return run_loss(job, tgce, [], [pulls], ITEMS=items, CLASSES=columns, VOTES=at_once, PEERS=peers)[0], ()


launch = partial(launch_loss, _run)

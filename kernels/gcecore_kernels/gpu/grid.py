"""The losses on a `Grid`. A program takes a run of neighbouring items, and a column of votes at a time."""

from collections.abc import Sequence
from typing import cast

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor

from ..arrays import Array, Result
from ..call import Call, Steps
from ..op import MATRICES, MEAN, NONE, Batch, Grid
from .frame import gradient_scales, read_settings, store_losses
from .launch import UNUSED, Runner, Tuning, count_programs, power_of_two
from .terms import (
    log1p,
    log_add,
    log_sigmoid,
    logits_of,
    power_and_gce,
    sigmoids,
    softmax_terms,
    tgce_terms,
    voted_gradient,
)

MOST_CLASSES = 32  # at once. For each further block of them, the votes are scored again
SURVEY_BLOCK = 8_192


@triton.jit
def _votes(
    labels: Tensor, inside: Tensor, class_weights: Tensor, ignore_index: Tensor,
    K: constexpr, HAS_CLASS_WEIGHTS: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The labels at these addresses, which of them are votes, their class weights, and which are bad."""
    label = tl.load(labels, inside, 0).to(tl.float32)
    is_given = inside & (label >= 0) & (label != ignore_index)
    is_vote = is_given & (label < K)
    label = tl.where(is_vote, label, 0).to(tl.int32)
    worth = tl.load(class_weights + label, is_vote, 0) if HAS_CLASS_WEIGHTS else is_vote.to(tl.float32)
    return label, is_vote, worth, is_given & ~is_vote


@triton.jit
def survey_grid(
    labels: Tensor, class_weights: Tensor, ignore_index: Tensor, slots: Tensor, findings: Tensor,
    K: constexpr, HAS_CLASS_WEIGHTS: constexpr, BLOCK: constexpr,
) -> None:  # fmt: skip
    """For each program: what its votes count for, and how many labels are bad."""
    first, place = tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    _, _, worth, is_bad = _votes(
        labels + first + place, place < slots - first, class_weights, tl.load(ignore_index), K, HAS_CLASS_WEIGHTS
    )
    tl.store(findings + 2 * tl.program_id(0), tl.sum(worth))
    tl.store(findings + 2 * tl.program_id(0) + 1, tl.sum(is_bad.to(tl.float32)))


@triton.jit
def _crowd_terms(
    log_p: Tensor, matrix: Tensor, label: Tensor, a: Tensor, q: Tensor, log_threshold: Tensor,
    K: constexpr, CLASSES: constexpr, HAS_RELIABILITY: constexpr,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The loss, its derivative by a, the pull on all classes together, and each one's share of that."""
    k = tl.arange(0, CLASSES)[None, :]
    terms = log_p + tl.load(matrix + k * K + label[:, None], k < K, 0)
    top = tl.maximum(tl.max(terms, 1), -1e30)
    exps = tl.exp(terms - top[:, None])
    sums = tl.sum(exps, 1)
    log_chance, attending, slope = top + tl.log(sums), 1.0, 0.0
    if HAS_RELIABILITY:
        log_chance, attending, guessing = log_add(log_sigmoid(a) + log_chance, log_sigmoid(-a) + log_threshold)
        trust, doubt = sigmoids(a)
        slope = trust * guessing - doubt * attending
    power, loss = power_and_gce(tl.where(log_chance > 0, 0, log_chance), q)
    return loss, power * slope, power * attending, exps / tl.where(sums == 0, 1, sums)[:, None]


@triton.jit
def _add_to_matrix(d_matrix: Tensor, pulls: Tensor, label: Tensor, K: constexpr, CLASSES: constexpr) -> None:
    k = tl.arange(0, CLASSES)
    for answer in range(K):
        gradient = -tl.sum(tl.where(label[:, None] == answer, pulls, 0), 0)
        tl.atomic_add(d_matrix + k * K + answer, gradient, (k < K) & (gradient != 0), sem="relaxed")


@triton.jit
def grid_loss(
    class_logits: Tensor, labels: Tensor, reliability_logits: Tensor, weights: Tensor, class_weights: Tensor,
    ignore_index: Tensor, matrices: Tensor, upstream: Tensor, q: Tensor, threshold: Tensor, findings: Tensor,
    inner: Tensor, votes: Tensor, z_outer: Tensor, z_column: Tensor, y_outer: Tensor, y_column: Tensor,
    a_outer: Tensor, a_column: Tensor, w_outer: Tensor, w_column: Tensor,
    losses: Tensor, d_class: Tensor, d_reliability: Tensor, d_matrices: Tensor,
    K: constexpr, Z_INNER: constexpr, Y_INNER: constexpr, A_INNER: constexpr, W_INNER: constexpr,
    IS_BINARY: constexpr, IS_SHARED: constexpr, IS_MEAN: constexpr, BY_ITEM: constexpr, HAS_RELIABILITY: constexpr,
    HAS_WEIGHTS: constexpr, HAS_CLASS_WEIGHTS: constexpr, HAS_UPSTREAM: constexpr, HAS_THRESHOLD: constexpr,
    HAS_MATRICES: constexpr, WANTS_MATRICES: constexpr, WANTS_GRADIENT: constexpr, ITEMS: constexpr, CLASSES: constexpr,
) -> None:  # fmt: skip
    """The integers and the constants that end in a `Steps` field are that of an array: z, y for the labels, a and w.

    With matrices it is the crowd loss, whose classes fit in one block. Without, it is TGCE.
    IS_SHARED says that the reliabilities broadcast, so that their gradient is added atomically.
    """
    q, log_threshold, factor, poison = read_settings(q, threshold, findings, K, IS_MEAN, HAS_THRESHOLD)
    runs, row, ignore_index = tl.cdiv(inner, ITEMS), tl.arange(0, ITEMS), tl.load(ignore_index)
    outer, start = (tl.program_id(0) // runs).to(tl.int64), (tl.program_id(0) % runs).to(tl.int64) * ITEMS
    item, is_item = outer * inner + start + row, start + row < inner
    z_at, a_at = outer * z_outer + start * Z_INNER, outer * a_outer + start * A_INNER
    class_logits, d_class = class_logits + z_at, d_class + z_at
    labels += outer * y_outer + start * Y_INNER + row * Y_INNER
    weights += outer * w_outer + start * W_INNER + row * W_INNER
    plane = None if Z_INNER == K else z_column
    top, rest = softmax_terms(class_logits, row, is_item, K, CLASSES, plane, IS_BINARY)
    log_sum, scale = log1p(rest), gradient_scales(upstream, item, is_item, factor + poison, BY_ITEM, HAS_UPSTREAM)

    for first in range(0, K if WANTS_GRADIENT else 1, CLASSES):
        loss, pull, on_others = tl.zeros_like(rest), tl.zeros_like(rest), tl.zeros_like(rest)
        pulls, column = tl.zeros((ITEMS, CLASSES), tl.float32), tl.zeros((), tl.int64)
        if HAS_MATRICES:
            logits, _index, _inside = logits_of(class_logits, row, is_item, first, K, CLASSES, plane, IS_BINARY)
        while column < votes:
            label, is_vote, weight, _ = _votes(
                labels + column * y_column, is_item, class_weights, ignore_index, K, HAS_CLASS_WEIGHTS
            )
            slot, matrix = a_at + column * a_column + row * A_INNER, (outer * votes + column) * (K * K)
            a = tl.load(reliability_logits + slot, is_item, 0).to(tl.float32) if HAS_RELIABILITY else 0.0
            if HAS_WEIGHTS:
                weight *= tl.load(weights + column * w_column, is_item, 0)
            if HAS_MATRICES:
                loss_here, slope, pull_here, shares = _crowd_terms(
                    logits - top[:, None] - log_sum[:, None], matrices + matrix, label, a, q, log_threshold,
                    K, CLASSES, HAS_RELIABILITY,
                )  # fmt: skip
                pulls_here = tl.where(is_vote[:, None], (pull_here * weight * scale)[:, None] * shares, 0)
                pulls += pulls_here
                if WANTS_MATRICES:
                    _add_to_matrix(d_matrices + matrix, pulls_here, label, K, CLASSES)
            else:
                voted = class_logits + (row * K + label if plane is None else row + label.to(tl.int64) * plane)
                shifted = tl.load(voted, is_vote & (label >= IS_BINARY), 0).to(tl.float32) - top
                trust, doubt = 1.0, 0.0
                if HAS_RELIABILITY:
                    trust, doubt = sigmoids(a)
                loss_here, slope, pull_here = tgce_terms(shifted - log_sum, trust, doubt, q, log_threshold)
                pull_here = tl.where(is_vote, pull_here * weight * scale, 0)
                pull += pull_here
                on_others += tl.where((shifted == 0) & (rest < 1), 0, pull_here)
                pulls += tl.where(label[:, None] == first + tl.arange(0, CLASSES)[None, :], pull_here[:, None], 0)
            loss += tl.where(is_vote, loss_here * weight, 0)
            if WANTS_GRADIENT and HAS_RELIABILITY:  # noqa: SIM102  this test is made when compiling
                if first == 0:
                    slope = tl.where(is_vote, slope * weight * scale, 0)
                    if not IS_SHARED:
                        tl.store(d_reliability + slot, slope, is_item)
                    elif A_INNER == 0:
                        tl.atomic_add(d_reliability + a_at + column * a_column, tl.sum(slope), sem="relaxed")
                    else:
                        tl.atomic_add(d_reliability + slot, slope, is_item, sem="relaxed")
            column += 1
        if first == 0:
            store_losses(losses, loss, item, is_item, factor + poison, BY_ITEM)
        if WANTS_GRADIENT:
            z, index, inside = logits_of(class_logits, row, is_item, first, K, CLASSES, plane, IS_BINARY)
            is_sure = (z == top[:, None]) & (rest[:, None] < 1)
            if HAS_MATRICES:
                pull, on_others = tl.sum(pulls, 1), tl.sum(tl.where(is_sure, 0, pulls), 1)
            others = tl.where(is_sure, on_others[:, None], pull[:, None] - pulls)
            gradient = voted_gradient(z - top[:, None], rest[:, None], pulls, others)
            tl.store(d_class + index, tl.where((pull[:, None] == 0) & (pulls == 0), 0, gradient) + poison, inside)


def launch(
    run: Runner, call: Call, arrays: Sequence[Array], wanted: Sequence[int], upstream: Array | None,
    tuning: Tuning = Tuning(),  # noqa: B008
) -> tuple[Array, Sequence[Array | None], None]:  # fmt: skip
    """The loss, and the gradients at the wanted places."""
    (z, labels, _, _, a, weights, q, threshold), grid, *_ = call.op.split(arrays)
    matrices, class_weights, ignore_index = cast("Grid[Array]", grid)
    steps, (outer, _, inner, _) = [Steps.of(x) for x in (z, labels, a, weights)], labels.shape
    steps[0] = steps[0]._replace(inner=steps[0].inner or steps[0].columns)
    slots, flags = call.items * steps[1].columns, {"K": call.classes, "HAS_CLASS_WEIGHTS": class_weights is not None}
    given = [q if x is None else x for x in (a, weights, class_weights, ignore_index, matrices, upstream, q, threshold)]
    blocks = count_programs(slots, SURVEY_BLOCK)
    [findings] = run(
        survey_grid, blocks, [labels, *given[2:4], slots], [Result((blocks, 2), "float32")],
        **flags, BLOCK=SURVEY_BLOCK, num_warps=8,
    )  # fmt: skip

    classes = power_of_two(call.classes, MOST_CLASSES)
    logits = (
        tuning.values * (2 if steps[0].inner == 1 else 1) // (1 if matrices is None else 4)
    )  # longer runs of a plane, where registers allow
    items = power_of_two(inner, min(tuning.values // 2, logits // classes))
    programs = outer * count_programs(inner, items)
    is_shared = a is not None and (a.shape[0], a.shape[2], steps[2].columns) != (outer, inner, steps[1].columns)
    losses, d_class, d_reliability, d_matrices = run(
        grid_loss,
        programs,
        [z, labels, *given, findings.sum(0), inner, steps[1].columns, *(n for x in steps for n in (x.outer, x.column))],
        [
            Result((call.items if call.reduction == NONE else programs,), "float32"),
            Result(z.shape, z.dtype) if wanted else UNUSED,
            Result(a.shape, a.dtype, is_shared) if wanted and a is not None else UNUSED,
            Result(matrices.shape, "float32", True) if matrices is not None and MATRICES in wanted else UNUSED,
        ],
        **flags,
        **{f"{name}_INNER": x.inner for name, x in zip("ZYAW", steps, strict=True)},
        IS_BINARY=steps[0].columns == 1,
        IS_SHARED=is_shared,
        IS_MEAN=call.reduction == MEAN,
        BY_ITEM=call.reduction == NONE,
        HAS_RELIABILITY=a is not None,
        HAS_WEIGHTS=weights is not None,
        HAS_UPSTREAM=upstream is not None,
        HAS_THRESHOLD=threshold is not None,
        HAS_MATRICES=matrices is not None,
        WANTS_MATRICES=MATRICES in wanted,
        WANTS_GRADIENT=bool(wanted),
        ITEMS=items,
        CLASSES=classes,
        num_warps=min(tuning.warps, max(items * classes // 128, 1)),
        maxnreg=tuning.registers,
    )
    gradients = *Batch(d_class, None, None, None, d_reliability, None, None, None), d_matrices, None, None
    loss = losses if call.reduction == NONE else losses.sum(0)
    return loss, [x if place in wanted else None for place, x in enumerate(gradients)], None

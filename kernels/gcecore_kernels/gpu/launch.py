"""From a call to its kernels, for any loss, and for any framework that can run a Triton kernel."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, cast

from triton import JITFunction

from ..arrays import Array, Result
from ..call import Call
from ..op import MEAN, NONE, Batch, Head, Picks
from .head import head_logits, hidden_gradient, table_gradient
from .layout import CSR, PADDED, PICKED, pick, survey


class Runner(Protocol):
    def __call__(
        self, kernel: JITFunction, programs: int, arguments: Sequence[Array | int], results: Sequence[Result],
        **constants: int,
    ) -> Sequence[Array]:  # fmt: skip
        """Make the results, and run the kernel on its arguments followed by those. Arrays come before integers."""


class Tuning(NamedTuple):
    """Every setting that `python -m bench.gpu` tries. The defaults spill no register."""

    values: int = 1024  # in a program's largest block
    warps: int = 4
    registers: int = 168  # with no limit stated, ptxas spills a few to reach a round number


UNUSED = Result((1,), "float32")


def power_of_two(size: float, most: int) -> int:
    return min(1 << (max(math.ceil(size), 1) - 1).bit_length(), most)


def count_programs(size: int, each: int) -> int:
    return max(-(-size // each), 1)


class Votes(NamedTuple):
    arrays: tuple[Array, ...]  # labels, offsets, annotators and findings. Any pointer serves for one that is absent
    items: int
    slots: int
    layout: int
    width: int  # of an item: exact for the padded layout, and otherwise the mean


class Job(NamedTuple):
    run: Runner
    call: Call
    batch: Batch[Array]  # with the head's logits, if there is one
    votes: Votes
    smoothing: Array | None
    upstream: Array | None
    wants_gradient: bool
    tuning: Tuning

    def or_any(self, *arrays: Array | None) -> list[Array]:
        """A kernel takes a pointer even for an array that it is compiled to do without."""
        return [self.batch.q if x is None else x for x in arrays]

    def start(
        self, kernel: JITFunction, programs: int, arguments: Sequence[Array | int], *results: Result, **constants: int
    ) -> Sequence[Array]:
        limits = {"num_warps": self.tuning.warps, "maxnreg": self.tuning.registers}
        return self.run(kernel, programs, arguments, results, **constants, **limits)


class Outputs(NamedTuple):
    loss: Array
    d_class: Array
    d_reliability: Array


def _survey(run: Runner, call: Call, batch: Batch[Array]) -> Votes:
    slots, block, layout = math.prod(batch.labels.shape), 2048, (PADDED if batch.offsets is None else CSR).value
    arrays = [batch.labels if x is None else x for x in (batch.labels, batch.offsets, batch.annotators)]
    [findings] = run(
        survey,
        count_programs(max(slots, call.items + 1), block),
        [*arrays, call.items, slots, call.classes, call.annotators],
        [Result((2,), "int32" if max(slots, call.items) < 2**31 else "int64", is_zeroed=True)],
        LAYOUT=layout,
        HAS_ANNOTATORS=batch.annotators is not None,
        BLOCK=block,
        num_warps=8,
    )
    return Votes((*arrays, findings), call.items, slots, layout, -(-slots // max(call.items, 1)))


def _pick(run: Runner, call: Call, batch: Batch[Array], picks: Picks[Array]) -> tuple[Batch[Array], Votes]:
    """The host cannot count the batch's votes, so there is room for each item to have the most that any has."""
    whole = cast("list[Array]", [batch.labels, batch.offsets, batch.annotators, batch.weights])
    set_items, set_slots, most = whole[1].shape[0] - 1, whole[0].shape[0], picks.places.shape[0]
    slots, width = call.items * most, -(-set_slots // max(set_items, 1))
    codes, at_once = Result((slots,), "int32"), power_of_two(width, 16)
    labels, spans, annotators, findings, weights = run(
        pick,
        count_programs(call.items, 512 // at_once),
        [picks.rows, *whole, call.items, set_items, set_slots, most, call.classes, call.annotators],
        [codes, Result((call.items, 2), "int64"), codes, Result((3,), "int64", True), Result((slots,), "float32")],
        ITEMS=512 // at_once,
        VOTES=at_once,
    )
    votes = Votes((labels, spans, annotators, findings), call.items, slots, PICKED.value, width)
    return batch._replace(labels=labels, offsets=spans, annotators=annotators, weights=weights), votes


def _run_head(
    job: Job, kernel: JITFunction, reals: Sequence[Array | None], *results: Result, **flags: bool
) -> Sequence[Array]:
    votes, features, at_once = job.votes, power_of_two(job.call.width, 64), power_of_two(job.votes.width, 8)
    items = min(max(job.tuning.values // (features * at_once), 1), 128)
    arguments: list[Array | int] = [*votes.arrays, *job.or_any(*reals), votes.items, votes.width]
    sizes = {"D": job.call.width, "ITEMS": items, "VOTES": at_once, "FEATURES": features}
    return job.start(
        kernel, count_programs(votes.items, items), arguments, *results, LAYOUT=votes.layout, **sizes, **flags
    )


def _head_gradients(job: Job, head: Head[Array], wanted: Head[bool], d_logits: Array) -> Head[Array | None]:
    d_hidden, d_tables = None, cast(Sequence[Array | None], (None, None))
    if wanted.hidden:
        [d_hidden] = _run_head(job, hidden_gradient, [head.weight, d_logits], Result(head.hidden.shape, "float32"))
    if wanted.weight or wanted.bias:
        results = (Result(shape, "float32", is_zeroed=True) for shape in (head.weight.shape, head.weight.shape[:1]))
        d_tables = _run_head(job, table_gradient, [head.hidden, d_logits], *results)
    return Head(d_hidden, *d_tables)


def run_loss(
    job: Job, kernel: JITFunction, own: Sequence[Array | int], own_results: Sequence[Result], **constants: int
) -> tuple[Outputs, Sequence[Array]]:
    """Run a loss's main kernel. Its own arguments follow the common arrays, and its own results the common ones."""
    (z, labels, offsets, _, a, weights, q, threshold), votes, reduction = job.batch, job.votes, job.call.reduction
    common = job.or_any(z, a, labels, offsets, weights, job.upstream, q, threshold, votes.arrays[3])
    programs = count_programs(votes.items, constants["ITEMS"])
    losses, d_class, d_reliability, *others = job.start(
        kernel,
        programs,
        [*common, *own, votes.items, votes.slots, votes.width],
        Result((votes.items if reduction == NONE else programs,), "float32"),
        *(Result(x.shape, x.dtype) if job.wants_gradient and x is not None else UNUSED for x in (z, a)),
        *own_results,
        K=job.call.classes,
        LAYOUT=votes.layout,
        IS_MEAN=reduction == MEAN,
        BY_ITEM=reduction == NONE,
        HAS_RELIABILITY=a is not None,
        HAS_WEIGHTS=weights is not None,
        HAS_UPSTREAM=job.upstream is not None,
        HAS_THRESHOLD=threshold is not None,
        WANTS_GRADIENT=job.wants_gradient,
        **constants,
    )
    return Outputs(losses if reduction == NONE else losses.sum(0), d_class, d_reliability), others


def launch_loss(
    passes: Callable[..., tuple[Outputs, Sequence[Array | None]]],
    run: Runner,
    call: Call,
    arrays: Sequence[Array],
    wanted: Sequence[int],
    upstream: Array | None,
    tuning: Tuning = Tuning(),  # noqa: B008
) -> tuple[Array, Sequence[Array | None], None]:
    """The loss, and the gradients at the wanted places. They are dense.

    `passes(job, tables, which of their gradients are wanted)` gives the `Outputs` and those gradients.
    """
    batch, tables, head, picks = call.op.split(arrays)
    _, wanted_tables, wanted_head, _ = call.op.split([place in wanted for place in range(len(arrays))])
    batch, votes = (batch, _survey(run, call, batch)) if picks is None else _pick(run, call, batch, picks)
    job = Job(run, call, batch, votes, picks and picks.smoothing, upstream, bool(wanted), tuning)
    if head is not None:
        extra, result = batch.reliability_logits, Result(batch.labels.shape, "float32")
        flags = {"HAS_BIAS": head.bias is not None, "HAS_EXTRA": extra is not None}
        [logits] = _run_head(job, head_logits, [*head, extra], result, **flags)
        job = job._replace(batch=batch._replace(reliability_logits=logits))
    (loss, d_class, d_reliability), d_tables = passes(job, tables, wanted_tables)
    d_head = _head_gradients(job, head, wanted_head, d_reliability) if head and wanted_head else ()
    gradients = *Batch(d_class, None, None, None, d_reliability, None, None, None), *d_tables, *d_head
    return loss, [x if place in wanted else None for place, x in enumerate(gradients)], None

"""The crowd loss in Triton, in the CPU's three stages: each annotator's factors, the votes, and the tables' gradients.

It works in logarithms throughout, so it needs no second path for extreme values. The tables' gradients are
summed atomically, and their last digits vary between runs.
"""

import math
from functools import partial

from ....arrays import Array, Result
from ....gpu.launch import UNUSED, Job, Outputs, count_programs, launch_loss, power_of_two, run_loss
from .. import Confusions
from . import alone, shared
from .annotators import enrol
from .votes import crowd

COPY_SPACE = 1 << 20  # reals. Copies of a small sum spare the atomic adds a queue, and keep float32's digits
SHARED_PROGRAMS = 1024


def _copies(*shape: int, most: int) -> Result:
    return Result((max(min(COPY_SPACE // math.prod(shape), most), 1), *shape), "float32", is_zeroed=True)


def _added(copies: Array) -> Array:
    return copies.sum(0) if copies.shape[0] > 1 else copies[0]


def _run(job: Job, tables: Confusions[Array], wanted: Confusions[bool]) -> tuple[Outputs, Confusions[Array | None]]:
    votes, classes, values = job.votes, job.call.classes, job.tuning.values
    size, has_shared = max(min(job.call.annotators, votes.slots), 1), tables.shared is not None
    places, roster = job.start(
        enrol,
        count_programs(votes.slots, values),
        [*votes.arrays, votes.items, votes.slots],
        *(Result((length,), "int32", is_zeroed=True) for length in (job.call.annotators, 1 + size)),
        LAYOUT=votes.layout,
        BLOCK=values,
    )

    columns = power_of_two(classes, 32 if has_shared else values // 2)
    rows = min(max(values // (columns**2 if has_shared else 2 * columns), 1), 128)
    across, stage = (count_programs(classes, columns), shared) if has_shared else (1, alone)
    by_annotator, sizes = count_programs(size, rows) * across, {"K": classes, "ROWS": rows, "CLASSES": columns}
    logits = job.or_any(*tables)
    [factors] = job.start(
        stage.find_factors, by_annotator, [*logits, roster], Result((size, 3, classes), "float32"), **sizes
    )

    at_once = power_of_two(votes.width, 8)
    block = power_of_two(classes, values // (2 * at_once))
    items = min(max(values // (2 * at_once * max(block, 4)), 1), 128)
    programs = count_programs(votes.items, items)
    sums = _copies(size, 3, classes, most=programs) if any(wanted) else UNUSED
    pulls = _copies(classes, classes, most=programs) if wanted.shared else UNUSED
    own = job.or_any(votes.arrays[2], places, *logits[:2], factors, job.smoothing)
    outputs, (_, *added) = run_loss(
        job,
        crowd,
        [*own, size, sums.shape[0], pulls.shape[0]],
        [Result((votes.slots, 2), "float32") if job.wants_gradient else UNUSED, sums, pulls],
        HAS_SHARED=has_shared,
        HAS_SMOOTHING=job.smoothing is not None,
        WANTS_SUMS=any(wanted),
        WANTS_PULLS=bool(wanted.shared),
        ITEMS=items,
        CLASSES=block,
        VOTES=at_once,
    )
    if not any(wanted):
        return outputs, Confusions(None, None, None)

    arguments, d_shared = [*logits[:2], roster, factors, _added(added[0])], None
    results = [Result(tables.bias.shape, "float32", is_zeroed=True)] * 2
    d_bias, d_diagonal = job.start(stage.write_gradients, by_annotator, arguments, *results, **sizes)
    if wanted.shared:
        parts = min(count_programs(size, rows), count_programs(SHARED_PROGRAMS, across**2))
        result = Result((parts, classes, classes), "float32")
        [expected] = job.start(shared.expected_pulls, parts * across**2, arguments, result, **sizes)
        d_shared = _added(expected) - _added(added[1])
    return outputs, Confusions(d_shared, d_bias, d_diagonal)


launch = partial(launch_loss, _run)

"""The losses and their gradients on the device, beside their peers."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, NamedTuple
from unittest import mock

import jax
import torch

from gcecore_kernels.gpu.launch import Tuning
from gcecore_kernels.ops.crowd import CROWD
from gcecore_kernels.ops.tgce import GRID_TGCE, TGCE

from .. import criterion_contenders as criterion
from .. import crowd_contenders as crowd
from .. import loss_contenders as by
from .. import mask_contenders as masks
from ..crowd_contenders import CrowdShape
from ..loss_contenders import Timed
from ..mask_contenders import MaskShape
from ..report import as_markdown
from ..shapes import Shape

Contenders = dict[str, Callable[[], Timed]]  # ours comes first

SHAPES = [
    Shape(512, 10, 5),
    Shape(4_000_000, 2, 5),
    Shape(2_000_000, 10, 5),
    Shape(500_000, 100, 10),
    Shape(50_000, 2_000, 5),
]
CROWD_SHAPES = [
    CrowdShape(512, 10, 5, 100),
    CrowdShape(1_000_000, 2, 5, 5),
    CrowdShape(200_000, 10, 5, 1_000_000),
    CrowdShape(500_000, 10, 5, 1_000),
    CrowdShape(100_000, 100, 10, 400),
    CrowdShape(10_000, 1_000, 5, 1_000),
]
CRITERION_SHAPES = [
    CrowdShape(32, 2, 5, 200),
    CrowdShape(512, 10, 5, 200),
    CrowdShape(500_000, 2, 5, 900),
    CrowdShape(200_000, 10, 5, 1_000),
    CrowdShape(30_000, 100, 5, 400),
]
MASK_SHAPES = [
    MaskShape((32, 512, 512), 2, 3),
    MaskShape((16, 512, 512), 4, 5, "shared reliability"),
    MaskShape((4, 128, 128, 128), 8, 4),
    MaskShape((16, 512, 512), 21, 10),
    MaskShape((16, 512, 512), 21, 2, "channels last"),
]
TUNINGS = [Tuning(), Tuning(256, 1), Tuning(512, 2), Tuning(512, 4), Tuning(2_048, 4), Tuning(2_048, 8)]
COPY, CROSS_ENTROPY, FROZEN = OTHER_RESULTS = "a copy of the bytes", "F.cross_entropy", "Triton, frozen"


def tgce_contenders(shape: Shape, device: str) -> Contenders:
    batch = shape.batch()
    # A copy reads and writes each of its bytes. The int64 codes are only read, so half of their bytes count.
    moved = torch.empty(sum(x.size for x in batch[:4]), device=device)
    return {
        "Triton": partial(by.ours_torch, batch, device, "triton"),
        "torch eager": partial(by.torch_eager, batch, device),
        "torch.compile": partial(by.torch_compiled, batch, device),
        "XLA": partial(by.xla_autodiff, batch),
        "XLA by hand": partial(by.xla_by_hand, batch),
        COPY: lambda: moved.clone,
    }


def mask_contenders(shape: MaskShape, device: str) -> Contenders:
    batch = shape.batch()
    moved = torch.empty(batch.z.nbytes + batch.a.nbytes + batch.labels.nbytes // 2, dtype=torch.uint8, device=device)
    ours = {"Triton": partial(masks.ours_torch, batch, device, "triton")}
    return (
        ours | {name: partial(peer, batch, device) for name, peer in masks.PEERS.items()} | {COPY: lambda: moved.clone}
    )


def crowd_contenders(shape: CrowdShape, device: str) -> Contenders:
    votes = shape.batch()
    return {"Triton": partial(crowd.ours_torch, votes, device, backend="triton")} | {
        f"{engine_name}, {name}": partial(engine, formula, votes, *[device] * (engine_name != "XLA"))
        for engine_name, engine in crowd.ENGINES.items()
        for name, formula in shape.formulas().items()
    }


def criterion_contenders(shape: CrowdShape, device: str) -> Contenders:
    step = criterion.step_of(shape)
    return {
        "Triton": partial(criterion.ours_torch, step, device, backend="triton"),
        FROZEN: partial(criterion.ours_torch, step, device, is_frozen=True, backend="triton"),
        CROSS_ENTROPY: partial(criterion.cross_entropy, step, device),
    } | {name: partial(peer, step, device) for name, peer in criterion.peers(shape).items()}


def tunings(shape: Shape | CrowdShape | MaskShape, device: str) -> Contenders:
    op, calls = {Shape: (TGCE, by), CrowdShape: (CROWD, crowd), MaskShape: (GRID_TGCE, masks)}[type(shape)]
    module, step = op.kernel("triton"), calls.ours_torch(shape.batch(), device, backend="triton")
    return {
        f"{x.values} values, {x.warps} warps": partial(
            mock.patch.object(module, "launch", partial(module.launch, tuning=x)), lambda: step()
        )
        for x in TUNINGS
    }


class Table(NamedTuple):
    contenders: Callable[[Any, str], Contenders]
    shapes: list[Any]
    tiny: list[Any]


TABLES = {
    "masks": Table(mask_contenders, MASK_SHAPES, [MaskShape((2, 3, 3), 3, 2)]),
    "tgce": Table(tgce_contenders, SHAPES, [Shape(40, 5, 2)]),
    "crowd": Table(crowd_contenders, CROWD_SHAPES, [CrowdShape(4, 2, 2, 90)]),
    "criterion": Table(criterion_contenders, CRITERION_SHAPES, [CrowdShape(4, 2, 2, 9)]),
    "tuning": Table(tunings, [*MASK_SHAPES, *SHAPES[1:], *CROWD_SHAPES[1:]], [Shape(40, 5, 2)]),
}


class Turn(NamedTuple):
    """Shared by a table's processes, so that nothing else runs while one is timed."""

    all_compiled: Any
    device: Any


def _burst(function: Timed, calls: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = function()
    jax.block_until_ready(result)
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / calls


def measure(function: Timed, device: str) -> tuple[float, Counter[str]]:
    """A call's median seconds over bursts that queue on the device, and the seconds in each of its kernels."""
    if device == "cpu":
        return _burst(function, 1, device), Counter()
    calls, kernels = max(min(int(0.02 / min(_burst(function, 1, device) for _ in range(2))), 50), 1), Counter[str]()
    seconds = median(_burst(function, calls, device) for _ in range(9))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _burst(function, calls, device)
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            kernels[event.name] += event.device_time_total / 1e6 / calls
    return seconds, kernels


def row(contenders: Callable[[Any, str], Contenders], shape: Any, device: str, turn: Turn) -> str:
    """A line for each contender. One that fails, or that disagrees with the first, loses only its own."""
    ready, lines, first = {}, [], None
    try:
        for name, make in contenders(shape, device).items():
            try:
                result = (function := make())()
                first = result if first is None else first
                if name not in OTHER_RESULTS:
                    by.same_results(result, first, criterion.TOLERANCE)
                ready[name] = function
            except Exception as error:
                lines.append([name, "", "", f"FAILED: {error!r:.200}"])
        for function in ready.values():  # one peer's compiling makes torch forget another's
            function()
    finally:
        turn.all_compiled.wait()
    with turn.device:
        for name, function in ready.items():
            seconds, kernels = measure(function, device)
            longest = ", ".join(f"{kernel[:20]} {1e6 * x:.0f}" for kernel, x in kernels.most_common(4))
            lines.append([name, f"{1e6 * seconds:.0f}", f"{1e6 * kernels.total():.0f}", longest])
    return as_markdown(["", "µs a call", "µs in kernels", "the longest kernels"], lines)

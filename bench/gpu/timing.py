"""The losses and their gradients on the device, beside their peers."""

import time
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any
from unittest import mock

import jax
import torch

from gcecore_kernels.gpu.launch import Tuning
from gcecore_kernels.ops.crowd import CROWD
from gcecore_kernels.ops.tgce import TGCE

from .. import crowd_contenders as crowd
from .. import loss_contenders as by
from ..crowd_contenders import CrowdShape
from ..report import as_markdown
from ..shapes import Batch, Shape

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
TUNINGS = [Tuning(), Tuning(512, 4), Tuning(2_048, 4), Tuning(512, 2), Tuning(2_048, 8)]


def seconds(function: Callable[[], Any], device: str) -> float:
    """The best mean over bursts of calls, after one that compiles. JAX's calls each wait for the device."""
    calls, wait, best = (20, torch.cuda.synchronize, 1e9) if device == "cuda" else (1, lambda: None, 1e9)
    function()
    for _ in range(calls // 4 + 1):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        wait()
        best = min(best, (time.perf_counter() - start) / calls)
    return best


def _tensors(batch: Batch, device: str) -> list[Any]:
    return [by.as_tensor(x, device) for x in batch[:4]]


def compare(shapes: list[Shape], device: str) -> str:
    rows, ratios = [], []
    for shape in shapes:
        batch = shape.batch()
        z, a, labels, offsets = _tensors(batch, device)
        # A copy reads and writes each of its bytes. The int64 codes are only read, so half of their bytes count.
        moved = z.new_empty(z.numel() + a.numel() + labels.numel() + offsets.numel())
        ours = by.ours_torch(batch, device, "triton")
        peers = [
            by.torch_eager(batch, device),
            by.torch_compiled(batch, device),
            by.xla_autodiff(batch),
            by.xla_by_hand(batch),
        ]
        for peer in peers:
            by.same_results(peer(), ours())
        times = [seconds(function, device) for function in (ours, *peers, moved.clone)]
        ratios.append(min(times[2:5]) / times[0])
        rows.append(
            [str(shape), *(f"{1e3 * x:.3f}" for x in times), f"{ratios[-1]:.1f}x", f"{times[-1] / times[0]:.0%}"]
        )
    rows.append(["geometric mean", *[""] * 6, f"{geometric_mean(ratios):.1f}x", ""])
    names = ("Triton", "torch eager", "torch.compile", "XLA", "XLA by hand", "copy")
    return as_markdown(
        [f"XLA on {jax.default_backend()}", *(f"{name} ms" for name in names), "ratio", "of copy speed"], rows
    )


def compare_crowd(shapes: list[CrowdShape], device: str) -> str:
    """Each engine is timed at its fastest formula."""
    rows, ratios = [], []
    for shape in shapes:
        votes = shape.batch()
        ours = crowd.ours_torch(votes, device, backend="triton")
        times = [seconds(ours, device)]
        for name, engine in crowd.ENGINES.items():
            found = []
            for formula in shape.formulas().values():
                peer = engine(formula, votes) if name == "XLA" else engine(formula, votes, device)
                by.same_results(peer(), ours())
                found.append(seconds(peer, device))
            times.append(min(found))
        ratios.append(min(times[1:]) / times[0])
        rows.append([str(shape), *(f"{1e3 * x:.3f}" for x in times), f"{ratios[-1]:.1f}x"])
    rows.append(["geometric mean", *[""] * 4, f"{geometric_mean(ratios):.1f}x"])
    return as_markdown(["crowd loss", *(f"{name} ms" for name in ("Triton", *crowd.ENGINES)), "ratio"], rows)


def tune(shapes: list[Shape | CrowdShape], device: str) -> str:
    rows = []
    for shape in shapes:
        op, ours = (TGCE, by.ours_torch) if isinstance(shape, Shape) else (CROWD, crowd.ours_torch)
        module, step, times = op.kernel("triton"), ours(shape.batch(), device, backend="triton"), []
        for tuning in TUNINGS:
            with mock.patch.object(module, "launch", partial(module.launch, tuning=tuning)):
                times.append(seconds(step, device))
        rows.append([str(shape), *(f"{1e3 * x:.3f}" for x in times)])
    return as_markdown(["ms by launch setting", *(f"{x.values} values, {x.warps} warps" for x in TUNINGS)], rows)

"""Every Triton path against float64, and repeated runs against each other."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

from gcecore_bindings.torch import CrowdLoss, tgce_loss
from tests.criterion.oracle import crowd_of, expected_of, moved, results_of
from tests.losses.drivers import torch_driver
from tests.losses.grids import expected_on_axes, grid, lying, with_raters
from tests.losses.oracle import assert_close, batch, expected, with_confusions, with_head
from tests.losses.tensors import to_tensor

Case = dict[str, Any]


def cases(items: int) -> Iterator[tuple[str, Case, float]]:
    """Each with its name and its tolerance."""
    for classes, a in ((None, None), (4, (1, 3, 1)), (21, (2, 1, items)), (40, None)):
        yield f"masks, K={classes}, reliabilities {a or 'by vote'}", grid((2, items), 1, classes, 3, a=a), 1e-5
    for classes in (None, 5):
        yield f"the crowd loss on masks, K={classes}", with_raters(grid((2, items), 1, classes, 3), (2, 3, 1)), 1e-5
    yield "masks, channels last", lying(grid((2, items), 1, 5, 3), "z") | {"class_weights": np.arange(5.0)}, 1e-5
    for classes, most in ((2, 2), (10, 9), (16, 70), (17, 9), (130, 70), (3_000, 9)):
        yield f"K={classes}, up to {most} votes", batch(items // (1 + classes // 300), classes, most), 1e-5
    yield "K=100,000", batch(2, 100_000, padded=True), 1e-5
    for classes in (5, 40):
        case, padded = batch(items, classes), batch(items, classes, padded=True)
        yield f"K={classes}, one item of many votes", batch(1, classes, 2 * items, padded=True), 1e-5
        for q in (0, 1e-5, 1):
            yield f"K={classes}, q={q}, logits to 200", batch(items, classes, scale=70) | {"q": q}, 1e-5
        options = {
            "weights": abs(padded["a"]),
            "threshold": 0.4,
            "reduction": "none",
            "upstream": np.linspace(-1, 2, items),
        }
        yield f"K={classes}, padded, every option", padded | options, 1e-5
        yield (f"K={classes}, plain GCE, scaled sum", case | {"a": None, "reduction": "sum", "upstream": -2.0}, 1e-5)
        for dtype, tolerance in ((np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)):
            yield (
                f"K={classes}, {dtype.__name__}",
                batch(items, classes, dtype=dtype) | {"reduction": "sum"},
                tolerance,
            )
    for width, annotators, sparse in ((5, 3, False), (64, 10_000, True), (200, 50, False)):
        yield (f"head of width {width}", with_head(batch(items, 10), annotators, width) | {"sparse": sparse}, 2e-5)
    for classes, annotators, shared in ((2, 5, True), (10, 10_000, True), (40, 9, True), (600, 9, False)):
        name, plain = f"crowd of {annotators}, K={classes}", batch(items // (1 + classes // 20), classes)
        yield name, with_confusions(plain, annotators, shared=shared) | {"sparse": annotators > items}, 1e-5
    wild = with_confusions(batch(items, 5, scale=70), 9, reach=30)
    yield "crowd, logits to 200 and tables to 30", wild | {"a": None, "z": wild["z"].clip(-200, 200)}, 1e-5
    yield "crowd with the head", with_confusions(with_head(batch(items, 3, padded=True), 9, 5), 9) | {"q": 0.5}, 1e-5


def check_case(case: Case, tolerance: float, device: str, repeats: int) -> None:
    run = torch_driver("triton", device)
    first = run(**case)
    oracle = expected_on_axes if "axis" in case else expected
    assert_close(first, oracle(**{name: x for name, x in case.items() if name != "sparse"}), tolerance)
    exact = 4 if "head" in case else 2 if "axis" in case else 3  # the later gradients may be added atomically
    for _ in range(repeats):
        again = run(**case)
        np.testing.assert_equal(again[:exact], first[:exact])
        assert_close(again[exact:], first[exact:], tolerance)


def check_criterion(classes: int, in_features: int | None, items: int, device: str) -> None:
    """`CrowdLoss` follows the logits to their device, and then never waits for it."""
    votes, z, rows, hidden = crowd_of(items, classes, in_features)
    criterion = moved(CrowdLoss(votes, in_features=in_features, backend="triton"))
    answers = expected_of(votes, criterion.state_dict(), z, rows, hidden)
    assert_close(results_of(criterion, z, rows, hidden, device=device), answers, 2e-5)
    if device == "cuda":
        z, rows, hidden = (to_tensor(x, device) for x in (z, rows, hidden))
        torch.cuda.set_sync_debug_mode("error")
        try:
            criterion(z.requires_grad_(), rows, hidden).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert criterion(z, rows + items, hidden).isnan()


def check_graph_capture() -> None:
    """A captured step follows new inputs, and a bad label gives NaN."""
    z, a, labels, offsets = (to_tensor(x, "cuda") for x in batch(1_000, 10).values())
    leaves = z.requires_grad_(), a.requires_grad_()

    def step() -> list[torch.Tensor]:
        loss = tgce_loss(z, a, labels, offsets=offsets)
        return [loss.detach(), *torch.autograd.grad(loss, leaves)]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    z.detach().mul_(2)
    graph.replay()
    torch.testing.assert_close(captured, step())
    labels[0] = 10
    graph.replay()
    assert captured[0].isnan()


def check_64_bit_positions() -> None:
    """Past 2^31 logits, the last items get what they get alone."""
    z = torch.randn(2**21 + 64, 1_024, dtype=torch.bfloat16, device="cuda")
    labels = torch.randint(1_024, (len(z), 2), device="cuda")
    whole, last = (
        torch.autograd.grad(tgce_loss(x, None, labels[-len(x) :], reduction="sum"), x)[0]
        for x in (z.requires_grad_(), z.detach()[-128:].clone().requires_grad_())
    )
    torch.testing.assert_close(whole[-128:], last)


def steps(device: str) -> dict[str, Callable[[], None]]:
    """The interpreter is slow, has no races to expose, and captures no graph."""
    items, repeats = (3_000, 20) if device == "cuda" else (21, 1)
    found = {name: partial(check_case, *case, device, repeats) for name, *case in cases(items)}
    for classes, width in ((2, None), (10, 7), (40, None)):
        found[f"CrowdLoss, K={classes}"] = partial(check_criterion, classes, width, items, device)
    others = {"CUDA graph": check_graph_capture, "over 2^31 logits": check_64_bit_positions}
    return found | (others if device == "cuda" else {})

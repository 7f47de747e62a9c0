"""One suite for `confusion_loss`, on every back end of every framework."""

import jax
import numpy as np
import pytest
import torch

import gcecore
import gcecore_bindings.torch

from .oracle import assert_close, batch
from .tensors import through_torch


def through_pytorch(z, logits, upstream, **options):
    return through_torch(gcecore_bindings.torch.confusion_loss, (z, logits), upstream, **options)


def through_jax(z, logits, upstream, backend, **votes):
    with jax.enable_x64(z.dtype == np.float64):
        loss, pull_back = jax.vjp(lambda *reals: gcecore.confusion_loss(*reals, backend=backend, **votes), z, logits)
        return jax.tree.map(np.asarray, (loss, *pull_back(np.asarray(upstream, loss.dtype))))


@pytest.fixture(
    params=[(through, backend) for through in (through_jax, through_pytorch) for backend in ("numba", "reference")]
)
def run(request):
    through, backend = request.param
    return lambda **case: through(**case, backend=backend)


def make(items, classes, reduction="mean", **options):
    z, _, labels, offsets = batch(items, classes, **options).values()
    rng = np.random.default_rng(1)
    logits = (rng.normal(size=(7, classes, classes)) + 2 * np.eye(classes)).astype(z.dtype)
    upstream = rng.normal(size=items if reduction == "none" else ())
    votes = {"annotators": rng.integers(7, size=labels.shape), "labels": labels, "offsets": offsets}
    return {"z": z, "logits": logits, "upstream": upstream, "reduction": reduction, **votes}


def expected(z, logits, upstream, reduction, annotators, labels, offsets):
    """Every annotator's distribution of votes on every item, in float64."""
    z, logits = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (z, logits))
    chances = torch.einsum("nk,rky->nry", z.softmax(1), logits.softmax(2))
    items = np.repeat(np.arange(len(z)), labels.shape[1] if offsets is None else np.diff(offsets))
    slots = np.flatnonzero(labels.ravel()[: len(items)] >= 0)
    losses = -chances[items[slots], annotators.ravel()[slots], labels.ravel()[slots]].log()
    loss = torch.zeros(len(z), dtype=torch.float64).index_add(0, torch.tensor(items[slots]), losses)
    loss = {"none": loss, "sum": loss.sum(), "mean": loss.sum() / max(len(slots), 1)}[reduction]
    loss.backward(torch.tensor(upstream))
    return loss.detach().numpy(), z.grad.numpy(), logits.grad.numpy()


@pytest.mark.parametrize(
    ("items", "classes", "reduction", "options"),
    [
        (37, 2, "mean", {}),
        (3_000, 10, "none", {}),
        (37, 35, "sum", {"padded": True}),
        (1, 3, "sum", {"padded": True, "most": 1_000}),
        (37, 10, "mean", {"dtype": np.float64}),
        (0, 3, "mean", {}),
    ],
)
def test_against_float64(run, items, classes, reduction, options):
    case = make(items, classes, reduction, **options)
    assert_close(run(**case), expected(**case), 1e-12 if "dtype" in options else 1e-5)


@pytest.mark.parametrize("gap", [90, 100, 110, 200])
def test_a_vote_whose_chance_underflows(run, gap):
    case = make(1, 2, padded=True, most=1) | {"z": np.float32([[gap, 0]]), "labels": np.array([[1]])}
    case["logits"] = np.tile(gap * np.eye(2, dtype=np.float32), (7, 1, 1))
    assert_close(run(**case), expected(**case))


def test_nan_matters_only_where_it_is_used(run):
    case = make(37, 10)
    clean = expected(**case)
    case["z"][np.diff(case["offsets"]) == 0] = np.nan
    case["annotators"][case["labels"] < 0] = 99
    assert_close(run(**case), clean)
    case["z"][0, 3] = np.nan
    assert np.isnan(run(**case)[0])


def test_bad_input(run):
    case = make(37, 10)
    with pytest.raises(ValueError, match=r"annotators\[\d+\] is 6"):
        run(**case | {"logits": case["logits"][:6]})
    with pytest.raises(ValueError, match=r"shape \(R, K, K\)"):
        run(**case | {"logits": case["logits"][0]})

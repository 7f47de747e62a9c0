"""`CrowdLoss` against its formula, on every back end."""

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import gcecore
from gcecore_bindings.torch import CrowdLoss, binding

from ..losses.oracle import assert_close
from .oracle import LEARNED, crowd_of, expected_of, moved, results_of

BACKENDS = pytest.mark.parametrize("backend", ["numba", "reference", "triton"])


@BACKENDS
@pytest.mark.parametrize(("classes", "in_features"), [(2, None), (7, 5), (19, None), (45, 3), (300, None)])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_loss_and_gradients(backend, classes, in_features, reduction):
    votes, z, rows, hidden = crowd_of(9 if backend == "triton" else 150, classes, in_features)
    criterion = moved(CrowdLoss(votes, in_features=in_features, reduction=reduction, backend=backend))
    upstream = np.linspace(-1, 2, len(rows)) if reduction == "none" else -2.0
    answers = expected_of(votes, criterion.state_dict(), z, rows, hidden, reduction, upstream)
    assert_close(results_of(criterion, z, rows, hidden, upstream), answers, 2e-5)


@given(
    st.integers(2, 40), st.integers(2, 60), st.sampled_from([0, 0.6, 1]), st.sampled_from([0, 0.5]), st.integers(0, 99)
)
def test_any_crowd(classes, items, q, smoothing, seed):
    """The second batch is a replay of the first one's call."""
    votes, z, rows, _ = crowd_of(items, classes, seed=seed)
    criterion = moved(CrowdLoss(votes, q=q, label_smoothing=smoothing))
    assume(not criterion._questions[0].is_mirrored and criterion._learned)
    for batch in ((z, rows), (-z, rows[::-1].copy())):
        answers = expected_of(votes, criterion.state_dict(), *batch, q=q, label_smoothing=smoothing)
        assert_close(results_of(criterion, *batch), answers, 3e-5, least=1e-3)


def test_a_batch_that_is_cut_into_chunks():
    votes, z, _, _ = crowd_of(60, 3)
    rows, criterion = np.random.default_rng(0).integers(-1, 60, 20_000), moved(CrowdLoss(votes))
    z = np.resize(z, (len(rows), 3))
    assert_close(results_of(criterion, z, rows), expected_of(votes, criterion.state_dict(), z, rows), 2e-5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-6), (np.float16, 2e-3), (ml_dtypes.bfloat16, 8e-3), (np.float32, 1e-5)]
)
def test_other_types_and_strides(dtype, tolerance):
    votes, z, rows, _ = crowd_of(30, 5)
    z, criterion = z.astype(dtype), moved(CrowdLoss(votes))
    answers = expected_of(votes, criterion.state_dict(), z, rows)
    for logits, kind in ((z, np.int64), (z, np.int64), (z, np.int8), (np.asfortranarray(z), np.int64), (z, np.int32)):
        assert_close(results_of(criterion, logits, rows.astype(kind)), answers, tolerance)


@BACKENDS
@pytest.mark.parametrize("classes", [5, 40])
@pytest.mark.parametrize("mask", [-np.inf, -1e9])
def test_a_masked_class_and_rows_that_are_no_item(backend, classes, mask):
    votes, z, rows, _ = crowd_of(9, classes)
    z[:, 1], criterion = mask, CrowdLoss(votes, backend=backend)
    answers = expected_of(votes, criterion.state_dict(), z.clip(-1e4), rows)
    z[(rows < 0) | (rows == 1)] = np.nan  # item 1 has no vote
    assert_close(results_of(criterion, z, rows), answers, 2e-5)
    for size in (0, 3):
        assert not any(x.any() for x in results_of(criterion, z[:size], np.full(size, -100)))


@BACKENDS
def test_a_row_past_the_votes(backend, monkeypatch):
    votes, z, rows, _ = crowd_of(9, 3)
    criterion = CrowdLoss(votes, backend=backend)
    results_of(criterion, z, rows)
    for row in (9, 2**40):
        rows[5] = row
        with pytest.raises(ValueError, match=rf"rows\[5\] is {row}, but the votes have only 9 items"):
            results_of(criterion, z, rows)
    if backend != "numba":  # as on a GPU, where the host does not look
        monkeypatch.setattr(binding, "check_votes", lambda *_: None)
        monkeypatch.setattr("gcecore_bindings.torch.criterion.check_rows", lambda *_: None)
        assert np.isnan(results_of(criterion, z, rows)[0])


def test_accumulating_gives_one_batchs_gradient():
    votes, z, rows, _ = crowd_of(60, 4)
    criterion, z, rows = CrowdLoss(votes), torch.tensor(z, requires_grad=True), torch.tensor(rows)
    leaves = z, criterion.bias

    def gradients(rows, share):
        parts = sum(share(*part) for part in zip(z.chunk(4), rows.chunk(4), strict=True))
        return [torch.autograd.grad(loss, leaves) for loss in (parts, criterion(z, rows))]

    torch.testing.assert_close(*gradients(rows.clamp(min=0), lambda *part: criterion(*part) / 4))
    torch.testing.assert_close(*gradients(rows, lambda *part: criterion(*part, num_items_in_batch=(rows >= 0).sum())))


@pytest.mark.parametrize(("backend", "in_features"), [("auto", None), ("auto", 4), ("reference", 4)])
def test_in_jax(backend, in_features):
    votes, z, rows, hidden = crowd_of(50, 6, in_features)
    criterion = gcecore.CrowdLoss(votes, in_features=in_features, backend=backend)
    params = {name: x + np.sin(np.arange(x.size)).reshape(x.shape) for name, x in criterion.params.items()}
    answers = expected_of(votes, criterion.with_params(params)._tables, z, rows, hidden)

    def loss(z, hidden, params, rows, criterion=criterion):
        return criterion.with_params(params)(z, rows, hidden)

    step = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))
    for passed in ((), (criterion,)):
        value, (*gradients, d_params) = step(z, hidden, params, rows, *passed)
        results = value, *gradients, *map(d_params.get, LEARNED)
        assert_close([np.asarray(x) for x in results if x is not None], answers, 2e-5)
    with pytest.raises(ValueError, match="only 50 items"):
        loss(z, hidden, params, rows + 2**32)
    with pytest.raises(ValueError, match="are they of other votes"):
        criterion.with_params(params | {"bias": params["bias"][1:]})


def test_jax_names_a_bad_row_under_jit_and_keeps_other_votes_apart():
    votes, z, rows, _ = crowd_of(50, 6)
    criterion, step = gcecore.CrowdLoss(votes), jax.jit(lambda criterion, *batch: criterion(*batch))
    with pytest.raises(Exception, match="rows must be below the number of items"):
        step(criterion, z, rows + 50).block_until_ready()
    backwards = criterion.for_votes(votes.select(np.arange(50)[::-1]))
    assert float(step(backwards, z, np.where(rows < 0, rows, 49 - rows))) == pytest.approx(
        float(step(criterion, z, rows)), rel=1e-5
    )

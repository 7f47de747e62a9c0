"""The default fit on ordinary features and ordinary crowds. All have one shape, so that little is compiled."""

import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, stats

from bench import baselines
from bench.simulated import Design
from gcecore import Annotations, model
from gcecore.model import selection, step
from gcecore.model.scaling import fit_scaling

N, SMALL = 2_000, {"trunk": model.MLP((32,)), "held_out": 0}
VOTES, TRUTH = Design(N).draw(0)


def features_of(truth, seed):
    """The best possible accuracy is 93.3%, if the two classes are equally common."""
    return np.random.default_rng(seed).normal(size=(len(truth), 4)) + 3 * truth[:, None] * [0.6, 0.8, 0, 0]


X, UNSEEN = features_of(TRUTH, 1), features_of(TRUTH, 2)


def with_cells(x, share, value):
    return np.where(np.random.default_rng(3).random(x.shape) < share, value, x)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: with_cells(x, 0.0005, -9999),
        lambda x: with_cells(x, 0.0005, 1e300),
        lambda x: with_cells(x, 0.03, -9999),
        lambda x: with_cells(x, 0.03, np.nan),
        lambda x: pd.DataFrame(with_cells(x, 0.03, np.nan)).astype("Float64"),
        lambda x: np.exp(4 * x),
        lambda x: -np.exp(4 * x),
        lambda x: stats.cauchy.ppf(stats.norm.cdf(x - 1).clip(1e-9, 1 - 1e-9)),
        lambda x: x + 1.7e9,
    ],
    ids=["wild", "huge", "sentinel", "NaN", "NA", "log-normal", "negative", "Cauchy", "timestamps"],
)
def test_awkward_features_cost_little(change):
    fitted = model.fit(change(X), VOTES, **SMALL)
    assert (model.predict(fitted, change(UNSEEN)) == TRUTH).mean() > 0.9


@given(arrays(float, (30, 3), elements=st.floats(-1e30, 1e30, width=64) | st.sampled_from([0.0, 1.0, np.nan])))
def test_scaling_is_bounded_and_keeps_order(x):
    scaled = fit_scaling(x)(x)
    assert abs(scaled).max() <= 5
    assert not scaled[np.isnan(x)].any()
    for before, after in zip(x.T, scaled.T, strict=True):
        assert (np.diff(after[np.argsort(before)][: (before == before).sum()]) >= 0).all()


def test_a_sparse_matrix_gives_the_dense_result():
    x = X * (abs(X) > 0.7)
    dense, stored = (model.fit(each, VOTES, **SMALL) for each in (x, sparse.coo_matrix(x)))
    np.testing.assert_array_equal(model.predict_proba(stored, sparse.csc_array(x)), model.predict_proba(dense, x))


def test_a_sparse_matrix_is_never_dense():
    truth = np.arange(20_000) % 2
    words = np.random.default_rng(0).integers(2_500, size=(20_000, 10)) + 2_500 * truth[:, None]
    x = sparse.csr_array((np.ones(words.size, np.float32), words.ravel(), np.arange(0, words.size + 1, 10)))
    tracemalloc.start()
    fitted = model.fit(x, Annotations.from_dense(truth[:, None]), **SMALL, max_epochs=1)
    guesses, peak = model.predict(fitted, x), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (guesses == truth).mean() > 0.95
    assert peak < 0.5 * 4 * 20_000 * 5_000


@pytest.mark.parametrize("spammers", [15, 18])
def test_half_the_crowd_always_gives_one_answer(spammers):
    rng = np.random.default_rng(0)
    who = np.argsort(rng.random((N, 30)))[:, :5]
    labels = (TRUTH[:, None] ^ (rng.random(who.shape) > 0.88)) * (who >= spammers)
    votes = Annotations.from_triples(np.arange(N).repeat(5), who.ravel(), labels.ravel())
    proba = model.predict_proba(model.fit(X, votes, trunk=SMALL["trunk"]), UNSEEN)
    right = (proba.argmax(1) == TRUTH).mean()
    assert right > 0.91
    assert right - 0.1 < proba.max(1).mean() < right + 0.02


@pytest.mark.parametrize(
    "design",
    [
        Design(N, shown="in sorted batches", votes_an_annotator=50, knowing=(0.6, 0.6)),
        Design(N, shown="to two teams", votes_an_annotator=300, knowing=(0.6, 0.6)),
        Design(N, votes_an_item=1, spammers=0.5),
    ],
    ids=["sorted batches", "two teams", "one vote an item"],
)
def test_awkward_crowds(design):
    votes, truth = design.draw(0)
    assert (model.predict(model.fit(features_of(truth, 1), votes, **SMALL), UNSEEN) == TRUTH).mean() > 0.91


def test_a_rare_class_is_found_as_often_as_with_gold_labels():
    votes, truth = Design(N, rarest=0.02, knowing=(0.8, 0.98), votes_an_annotator=200).draw(0)
    x = features_of(1.5 * truth, 1)
    unseen = features_of(1.5 * TRUTH, 2)
    ours, gold = (
        model.predict(x, unseen) for x in (model.fit(x, votes, **SMALL), baselines.on_labels(x, votes, truth, **SMALL))
    )
    assert ours[TRUTH == 1].mean() > max(gold[TRUTH == 1].mean() - 0.05, 0.7)
    assert ours[TRUTH == 0].mean() < 0.01


def test_ctrl_c_stops_the_trials_after_the_blocks_that_are_running(monkeypatch):
    block_trainer, blocks, pressed = step.block_trainer, [], threading.Event()

    def counting(*options):
        def train_block(*arguments):
            blocks.append(threading.current_thread())
            if len(blocks) == 5:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            if len(blocks) >= 5:
                assert pressed.wait(60)  # so `fit` must raise without waiting for a block
            return block_trainer(*options)(*arguments)

        return train_block

    monkeypatch.setattr(step, "block_trainer", counting)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, VOTES, trunk=SMALL["trunk"], max_epochs=1_000)
    signal.signal(signal.SIGINT, before)
    pressed.set()
    for thread in set(blocks):
        thread.join()
    assert len(blocks) < 5 + len(selection.STRENGTHS)

"""What training learns."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import kstest, spearmanr
from sklearn.metrics import roc_auc_score

import gcecore
from bench import baselines
from gcecore import Annotations, Features, model, simulate
from gcecore.data.features import as_features
from gcecore.model import preparation, step, training
from gcecore.model.devices import Devices
from gcecore.model.noise import Noise

X, TRUTH = simulate.paper_line(1_000)
VOTES = simulate.paper_votes(X[:, 0], TRUTH)
QUICK = {"held_out": 0, "max_epochs": 30, "trunk": model.MLP((32,)), "learning_rate": 0.02}


def accuracy(fitted, x=X, truth=TRUTH):
    return (model.predict(fitted, x) == truth).mean()


def test_the_simulator_matches_the_papers_annotators():
    x, truth = simulate.paper_line()
    right = np.asarray(simulate.paper_votes(x[:, 0], truth)) == truth[:, None]
    np.testing.assert_allclose(right.mean(0), [0.88, 0.58, 0.62, 0.52, 0.26], atol=0.02)


def test_defaults_find_the_classes_and_each_annotators_regions():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    fitted = model.fit(X, VOTES)
    assert accuracy(fitted) > 0.98
    assert (fitted.settings.objective, fitted.settings.input_noise) == ("crowd", 0)
    is_right = simulate.paper_reliability(X[:, 0]) > 0.5
    by_annotator = roc_auc_score(is_right, model.reliability(fitted, X), average=None)
    assert by_annotator.mean() > 0.92
    assert by_annotator.min() > 0.8  # a narrow region may be missed, or put down to the whole class that it lies in
    np.testing.assert_allclose(model.summarize_annotators(fitted, X, VOTES).accuracy, is_right.mean(0), atol=0.02)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_tgce_as_published():
    fitted = model.fit(X, VOTES, objective="tgce")
    assert (fitted.settings.q, fitted.confusions) == (0.5, None)
    assert accuracy(fitted) > 0.98


def test_blending_keeps_two_thirds_of_an_item_on_average():
    x = jnp.tile(jnp.array([[1.0], [0.0]]), (5_000, 1))
    noise = Noise(jnp.uint32(7), jnp.uint32(0))
    kept = noise.blend(x, 1.0)[::2, 0]
    assert kstest(np.asarray(kept), "beta", (2, 1)).pvalue > 0.001
    np.testing.assert_array_equal(noise.blend(x, 0.0), x)


def test_the_papers_baselines_learn():
    like = baselines.on_labels(X, VOTES, TRUTH, **QUICK)
    assert accuracy(like) > 0.97
    for learner in (baselines.on_aggregate, baselines.crowd_layer):
        assert (learner(X, VOTES, like)(X).argmax(1) == TRUTH).mean() > 0.8


def test_the_reported_agreement_is_with_the_real_votes():
    """Which no model can bring much over the annotators' own accuracy, though it agrees with the aggregate."""
    reason = model.fit(X, VOTES, **QUICK | {"held_out": 0.2}).reasons[0]
    share = float(re.fullmatch(r".*agrees with ([\d.]+)% of 1,000 held-out votes", reason)[1]) / 100
    assert share == pytest.approx((np.asarray(VOTES) == TRUTH[:, None]).mean(), abs=0.03)


def test_with_two_classes_annotators_who_are_wrong_together_need_gold():
    truth = (np.sin(7 * X[:, 0]) > 0).astype(int)
    votes = simulate.paper_votes(X[:, 0], truth)
    alone, majority = model.fit(X, votes, **QUICK), baselines.on_majority(X, votes, **QUICK)
    np.testing.assert_array_equal(model.predict(alone, X), model.predict(majority, X))
    assert accuracy(alone, X, truth) < 0.85
    assert accuracy(model.fit(X, votes, gold=dict(enumerate(truth[:30])), **QUICK), X, truth) > 0.95


def test_votes_that_agree_only_by_chance_give_no_start():
    """Here the aggregate is 87% right, and a network that starts from its tables gets little further."""
    truth = np.digitize(X[:, 0], [0.05, 0.85])
    votes = simulate.paper_votes(X[:, 0], truth)
    assert gcecore.aggregate(votes).model.agreement <= 0
    fitted = model.fit(X, votes, **QUICK)
    assert np.ptp(fitted.confusions.shared[1:, 0]) == 0  # a mistake does not depend on the true class
    assert accuracy(fitted, X, truth) > 0.92


def test_weights_decide_between_items_that_look_alike():
    x, votes = np.zeros((1_000, 1)), Annotations.from_dense(np.arange(1_000)[:, None].repeat(5, 1) % 2)
    for favoured in (0, 1):
        weights = np.where(np.arange(1_000) % 2 == favoured, 4, 1)
        proba = model.predict_proba(model.fit(x, votes, weights=weights, **QUICK), x[:1])
        assert proba[0, favoured] == pytest.approx(0.8, abs=0.05)


def test_many_classes_go_without_the_shared_matrix():
    rng = np.random.default_rng(0)
    truth = np.arange(1_500) % 300
    x = rng.normal(size=(300, 24))[truth] + 0.1 * rng.normal(size=(1_500, 24))
    votes = np.where(rng.random((1_500, 3)) < [0.9, 0.7, 0.1], truth[:, None], rng.integers(300, size=(1_500, 3)))
    fitted = model.fit(x, Annotations.from_dense(votes), **QUICK | {"trunk": model.MLP((64,))})
    assert fitted.confusions.shared is None
    assert accuracy(fitted, x, truth) > 0.95
    np.testing.assert_allclose(model.reliability(fitted, x).mean(0), [0.9, 0.7, 0.1], atol=0.2)


def test_one_annotator_who_misses_a_kind_of_item_is_outvoted():
    x, unseen = np.random.default_rng(5).random((2, 1_500, 2))
    is_rare, unseen_is_rare = (np.hypot(*(points - [0.3, 0.5]).T) < 0.17 for points in (x, unseen))
    votes = np.repeat(((x[:, 0] > 0.7) | is_rare)[:, None], 5, axis=1).astype(int)
    votes[is_rare, 4] = 0
    fitted = model.fit(x, votes := Annotations.from_dense(votes))
    assert model.predict(fitted, unseen)[unseen_is_rare].mean() > 0.6
    accuracies = model.summarize_annotators(fitted, x, votes).accuracy
    assert accuracies[4] < accuracies[:4].min()


def test_q_sets_the_power_and_not_the_objective():
    plain, robust = (model.fit(X, VOTES, q=q, **QUICK) for q in (None, 0.7))
    assert plain.settings.objective == robust.settings.objective == "crowd"
    assert abs(model.predict_proba(plain, X) - model.predict_proba(robust, X)).max() > 1e-2


def test_an_annotator_who_swaps_two_classes_is_learned_and_not_ignored():
    rng = np.random.default_rng(0)
    votes = np.where(rng.random((1_000, 4)) < 0.8, TRUTH[:, None], rng.integers(0, 3, (1_000, 4)))
    votes[:, 3] = np.array([1, 0, 2])[TRUTH]
    fitted = model.fit(X, Annotations.from_dense(votes), **QUICK)
    assert accuracy(fitted) > 0.95
    by_class = [model.reliability(fitted, X[k == TRUTH])[:, 3].mean() for k in range(3)]
    assert max(by_class[:2]) < 0.2 < 0.8 < by_class[2]


def test_a_long_tail_of_annotators():
    crowd = simulate.large_crowd(6_000, 5_000)
    fitted = model.fit(crowd.features, crowd.votes, q=0.5, held_out=0, max_epochs=5)
    majority = (gcecore.aggregate(crowd.votes, "majority").labels == crowd.truth).mean()
    assert accuracy(fitted, crowd.features, crowd.truth) > majority + 0.2
    summary = model.summarize_annotators(fitted, crowd.features, crowd.votes)
    assert spearmanr(summary.accuracy[summary.votes > 30], crowd.skill[summary.votes > 30])[0] > 0.8

    idle = crowd.votes.annotator_ids[summary.votes == 0][0]
    unseen, never_voted = model.reliability(fitted, crowd.features[:9], ["stranger", idle]).T
    np.testing.assert_array_equal(unseen, never_voted)
    sizes = np.linalg.norm(fitted.table, axis=1)
    assert sizes[summary.votes == 3].mean() < 0.5 * sizes[summary.votes > 100].mean()


def test_features_join_by_id_and_the_seed_decides_the_rest():
    ids, order = np.array([f"img{n}" for n in range(1_000)]), np.random.default_rng(0).permutation(1_000)
    votes = Annotations.from_triples(ids[VOTES.items], VOTES.annotators, VOTES.labels)
    first, joined, other = (
        model.predict_proba(model.fit(*data, q=0.5, seed=seed, **QUICK), X)
        for data, seed in (((X, VOTES), 0), ((Features(X[order], ids[order]), votes), 0), ((X, VOTES), 1))
    )
    np.testing.assert_allclose(joined, first, atol=1e-4)
    assert abs(other - first).max() > 1e-2


def test_a_trunk_of_ones_own(tmp_path):
    trunk = model.Trunk(
        lambda key, shape: {"w": 3 * jax.random.normal(key, (*shape, 16))},
        lambda params, x, dropout: dropout(jnp.sin(x @ params["w"] + jnp.arange(16))),
    )
    fitted = model.fit(X, VOTES, q=0.5, **QUICK | {"trunk": trunk})
    model.save(fitted, tmp_path / "model")
    assert accuracy(model.load(tmp_path / "model", trunk)) == accuracy(fitted) > 0.9
    with pytest.raises(ValueError, match="custom trunk"):
        model.load(tmp_path / "model")


@pytest.mark.parametrize("shape", [(7, 10), (8, 5, 3)])
def test_the_convolution_equals_xlas(shape):
    trunk, x = model.ConvNet((4,)), np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    params = trunk.init(jax.random.key(0), shape)
    arrays, names = (x.reshape(2, *shape[:2], -1), params["convolutions"][0]["weight"]), ("NHWC", "HWIO", "NHWC")
    answer = jax.lax.conv_general_dilated(*arrays, (2, 2), "SAME", dimension_numbers=names)
    np.testing.assert_allclose(trunk.maps(params, x), jax.nn.relu(answer), atol=1e-5)


def test_penalties_shrink_the_weights():
    def size(**penalty):
        return abs(model.fit(X, VOTES, q=0.5, **{"l2": 0} | penalty, **QUICK).params["trunk"][0]["weight"]).mean()

    assert max(size(l1=0.02), size(l2=0.1)) < 0.5 * size()


def test_ragged_batches_and_new_settings_compile_nothing_more():
    crowd = simulate.large_crowd(1_000, 50, 8, features=2)
    votes = crowd.votes.select_votes(np.random.default_rng(0).random(crowd.votes.n_votes) < 0.5)
    train_block = step.block_trainer(QUICK["trunk"], Devices())
    before = train_block._cache_size()
    for q in (0.1, 0.7):
        model.fit(crowd.features, votes, q=q, l2=q / 100, **QUICK)
    assert train_block._cache_size() == before + 1


def test_stopping_keeps_the_last_epoch_that_is_not_clearly_worse(monkeypatch):
    """Scoring starts half-way, and with 32 steps an epoch there is one score for each."""
    rng, means = np.random.default_rng(0), iter([0.5, 0.7, 0.698, 0.6, 0.5, 0.5])
    monkeypatch.setattr(training, "_scores", lambda *_: next(means) + rng.normal(0, 0.1, (2, 400)))
    settings = model.Settings(**QUICK | {"max_epochs": 20, "batch_size": 25, "patience": 2})
    data, [settings] = preparation.prepare(as_features(X), VOTES, settings, None, None, Devices())
    run = training.train(data, np.arange(800), np.arange(800, 1_000), settings, training.begin(data, settings))
    *_, end = filter(None, run)
    assert (end.kept.epochs, end.epochs) == (12, 14)


@pytest.mark.parametrize(
    ("features", "votes", "options", "message"),
    [
        (np.where(np.arange(1_000)[:, None] == 7, np.inf, X), VOTES, {}, "feature 0 of item 7 is inf"),
        (csr_array(([-np.inf], ([7], [2])), (1_000, 3)), VOTES, {}, "feature 2 of item 7 is -inf"),
        (csr_array((1_000, 2**20)), VOTES, {}, "1,048,576 features, and the limit"),
        (X, VOTES, {"weights": np.ones(999)}, "for each of the 1,000 items"),
        (X, VOTES, {"weights": np.zeros(1_000)}, "weight is not zero"),
        (X[:998], VOTES, {}, "no features for the items 998, 999"),
        (X, Annotations.from_dense([[1], [1]]), {}, "at least two classes"),
        (X, VOTES, {"q": 2}, "q must be in"),
        (X, VOTES, {"objective": "majority"}, "changelog"),
        (X, VOTES, {"gold": {5_000: 1}}, "gold for the items 5000"),
        (X, VOTES, {"max_epochs": 0}, "max_epochs must be in"),
    ],
)
def test_bad_input(features, votes, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(features, votes, **options)

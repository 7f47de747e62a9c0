"""What training learns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import kstest, spearmanr
from sklearn.metrics import roc_auc_score

import gcecore
from gcecore import Annotations, Features, model, simulate
from gcecore.model import noise, step, training

X, TRUTH = simulate.paper_line(1_000)
VOTES = simulate.paper_votes(X[:, 0], TRUTH)
OBJECTIVES = ["crowd", "tgce", "rcdnn", "confusion", "crowd-layer", "majority", "aggregate", "gold"]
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
    assert (fitted.settings.objective, len(fitted.reasons)) == ("crowd", 2)
    is_right = simulate.paper_reliability(X[:, 0]) > 0.5
    by_annotator = roc_auc_score(is_right, model.reliability(fitted, X), average=None)
    assert by_annotator[1:].min() > 0.95
    assert by_annotator[0] > 0.8  # wrong in a part of one class, which may be put down to the whole class
    np.testing.assert_allclose(model.summarize_annotators(fitted, X, VOTES).accuracy, is_right.mean(0), atol=0.02)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_tgce_chooses_its_q():
    fitted = model.fit(X, VOTES, objective="tgce")
    assert (fitted.settings.q, len(fitted.reasons), fitted.confusions) == (0.5, 4, None)
    assert accuracy(fitted) > 0.98


def test_blending_keeps_two_thirds_of_an_item_on_average():
    x = jnp.tile(jnp.array([[1.0], [0.0]]), (5_000, 1))
    kept = noise.blend(x, jnp.uint32(7), 1.0)[::2, 0]
    assert kstest(np.asarray(kept), "beta", (2, 1)).pvalue > 0.001
    np.testing.assert_array_equal(noise.blend(x, jnp.uint32(7), 0.0), x)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns(objective):
    gold = dict(enumerate(TRUTH)) if objective == "gold" else None
    assert accuracy(model.fit(X, VOTES, objective=objective, gold=gold, **QUICK)) > 0.8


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
    before = step.train_block._cache_size()
    for q in (0.1, 0.7):
        model.fit(crowd.features, votes, q=q, l2=q / 100, **QUICK)
    assert step.train_block._cache_size() == before + 1


def test_stopping_keeps_the_last_epoch_that_is_not_clearly_worse():
    luck = np.random.default_rng(0).normal(0, 0.1, (5, 400))
    assert training.stopping_epoch(np.array([0.5, 0.7, 0.698, 0.6, 0.5])[:, None] + luck) == 3


@pytest.mark.parametrize(
    ("features", "votes", "options", "message"),
    [
        (np.where(np.arange(1_000)[:, None] == 7, np.nan, X), VOTES, {}, "feature 0 of item 7 is nan"),
        (X[:998], VOTES, {}, "no features for the items 998, 999"),
        (X, Annotations.from_dense([[1], [1]]), {}, "at least two classes"),
        (X, VOTES, {"q": 2}, "q must be in"),
        (X, VOTES, {"objective": "gold"}, "needs gold"),
        (X, VOTES, {"gold": {5_000: 1}}, "gold for the items 5000"),
        (X, VOTES, {"max_epochs": 0}, "max_epochs must be in"),
    ],
)
def test_bad_input(features, votes, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(features, votes, **options)

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gcecore import Annotations, aggregate, simulate
from gcecore.model import MLP
from gcecore_bindings.sklearn import CrowdClassifier, vote_scorer

QUICK = {"q": 0.5, "trunk": MLP((32,)), "learning_rate": 0.02, "max_epochs": 30, "held_out": 0}
X, TRUTH = simulate.paper_line(600)
VOTES = simulate.paper_votes(X[:, 0], TRUTH)
NAMES, IDS = np.array(["b", "c", "a"]), np.array([f"img{row}" for row in range(600)])
NAMED = Annotations.from_triples(IDS[VOTES.items], VOTES.annotators, NAMES[VOTES.labels])
ORDER = np.random.default_rng(0).permutation(600)
FRAME = pd.DataFrame(X, IDS).iloc[ORDER]
UNEQUAL = {f"check_sample_weight_equivalence_on_{x}_data": "batches are random" for x in ("dense", "sparse")}


@parametrize_with_checks([CrowdClassifier(**QUICK | {"q": None})], expected_failed_checks=lambda _: UNEQUAL)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [VOTES, np.asarray(VOTES)], ids=["Annotations", "table"])
def test_model_selection_needs_no_gold(y):
    pipeline = make_pipeline(StandardScaler(), CrowdClassifier(**QUICK))
    best_possible = (np.asarray(VOTES) == TRUTH[:, None]).mean()
    assert cross_val_score(pipeline, X, y, cv=2).mean() == pytest.approx(best_possible, abs=0.03)
    search = GridSearchCV(pipeline, {"crowdclassifier__learning_rate": [1e-7, 0.02]}, cv=2).fit(X, y)
    assert search.best_index_ == 1
    assert search.score(X, TRUTH) > 0.93


def test_every_form_of_y_gives_one_model():
    names, order = np.array(["b", "C", "a"], object), np.random.default_rng(0).permutation(600)
    table = names[np.asarray(VOTES)]
    table[::3, 1] = None
    rows, columns = np.nonzero(table)
    votes = Annotations.from_triples([f"img{row}" for row in rows], columns, table[rows, columns])
    shuffled = pd.DataFrame(X, [f"img{row}" for row in range(600)]).iloc[order]
    fits = [CrowdClassifier(**QUICK).fit(x, y) for x, y in ((X[order], table[order]), (shuffled, votes))]
    np.testing.assert_array_equal(fits[0].posterior_, fits[1].posterior_)
    assert fits[0].classes_.tolist() == ["C", "a", "b"]
    assert (pickle.loads(pickle.dumps(fits[0])).predict(X) == names[TRUTH]).mean() > 0.9


def test_posteriors_reliability_and_gold():
    gold = np.where(np.arange(600) < 20, TRUTH, -1)
    fitted = CrowdClassifier(**QUICK).fit(X, VOTES, gold=gold)
    assert (fitted.posterior_.argmax(1) == TRUTH).mean() > (aggregate(VOTES, "majority").labels == TRUTH).mean()
    np.testing.assert_array_equal(fitted.posterior_[:20], np.eye(3)[TRUTH[:20]])
    means = fitted.predict_reliability(X).mean(0)
    assert (means.argmax(), means.argmin()) == (0, 4)


def scaled():
    return make_pipeline(StandardScaler(), CrowdClassifier(**QUICK))


@pytest.mark.parametrize("ids", [IDS, np.arange(600) + 1, np.arange(600) * 7], ids=["text", "from 1", "numbers"])
def test_pairing_is_right_or_refused(ids):
    votes = Annotations.from_triples(ids[VOTES.items], VOTES.annotators, VOTES.labels)
    frame, options = pd.DataFrame(X, ids).iloc[ORDER], {"cv": 2, "error_score": "raise"}
    for unsafe in (
        lambda: scaled().fit(frame, votes),
        lambda: CrowdClassifier(**QUICK).fit(frame.reset_index(drop=True), votes),
        lambda: cross_val_score(CrowdClassifier(**QUICK), frame, votes, **options),
        lambda: cross_val_score(scaled(), frame, votes, **options),
        lambda: cross_val_predict(scaled(), frame, votes, cv=2, method="predict_proba"),
    ):
        with pytest.raises(ValueError, match=r"votes.for_rows\(X.index\)"):
            unsafe()
    assert CrowdClassifier(**QUICK).fit(frame, votes).score(frame, TRUTH[ORDER]) > 0.93
    assert (cross_val_predict(scaled(), frame, votes.for_rows(frame.index), cv=2) == TRUTH[ORDER]).mean() > 0.93


def test_two_frames_are_joined_by_their_indexes():
    table = pd.DataFrame(np.asarray(VOTES), IDS).mask(np.eye(600, 5, dtype=bool))
    assert CrowdClassifier(**QUICK).fit(FRAME, table).score(FRAME, TRUTH[ORDER]) > 0.93


def test_cross_val_predict_gives_a_column_for_each_class():
    proba = cross_val_predict(scaled(), FRAME, NAMED.for_rows(FRAME.index), cv=2, method="predict_proba")
    assert proba.shape == (600, 3)
    assert (np.sort(NAMES)[proba.argmax(1)] == NAMES[TRUTH[ORDER]]).mean() > 0.93
    with pytest.raises(ValueError, match=r"Annotations\.from_dense"):
        cross_val_predict(scaled(), X, np.asarray(VOTES), cv=2, method="predict_proba")


def test_folds_are_stratified_by_the_commonest_vote():
    votes = Annotations.from_dense(np.sort(TRUTH)[:, None].repeat(3, 1))
    for _, test in StratifiedKFold(3).split(X, votes):
        np.testing.assert_allclose(np.bincount(np.sort(TRUTH)[test]), np.bincount(TRUTH) / 3, atol=1)


def test_scoring_against_votes():
    fitted, labels = CrowdClassifier(**QUICK).fit(FRAME, NAMED), NAMES[VOTES.labels]
    by_vote = pd.DataFrame(X[VOTES.items])
    expected = (
        -log_loss(labels, fitted.predict_proba(by_vote)),
        f1_score(labels, fitted.predict(by_vote), average="macro"),
    )
    assert [vote_scorer(x)(fitted, FRAME, NAMED) for x in ("neg_log_loss", "f1_macro")] == pytest.approx(expected)
    for name in ("neg_log_loss", "f1_macro"):
        with pytest.raises(ValueError, match="vote_scorer"):
            cross_val_score(scaled(), X, VOTES, cv=2, scoring=name, error_score="raise")


def test_calibration_takes_labels_and_the_votes_beside_them():
    calibrated = CalibratedClassifierCV(CrowdClassifier(**QUICK), cv=2)
    with pytest.raises(ValueError, match="the fit parameter `votes`"):
        calibrated.fit(X, VOTES)
    calibrated.fit(X, aggregate(VOTES).labels, votes=VOTES)
    assert calibrated.score(X, TRUTH) > 0.93
    assert len(calibrated.calibrated_classifiers_[0].estimator.annotators_) == 5


def test_class_weights_multiply_the_odds():
    plain, weighted, balanced = (
        CrowdClassifier(**QUICK, class_weight=x).fit(FRAME, NAMED) for x in (None, {"b": 3}, "balanced")
    )
    ratios = weighted.predict_proba(FRAME) / plain.predict_proba(FRAME)
    np.testing.assert_allclose(ratios / ratios[:, :1], [[1, 3, 1]] * 600)
    np.testing.assert_allclose(balanced.class_weight_, 200 / np.bincount(TRUTH)[np.argsort(NAMES)], rtol=0.1)

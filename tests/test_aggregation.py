from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import gcecore
from gcecore import Annotations, aggregate, read_annotations
from gcecore.aggregation.api import METHODS
from gcecore_kernels.cpu.em.special import digamma

ALL = list(METHODS)
methods = pytest.mark.parametrize("method", ALL)
ACCURACIES = np.array([0.95, 0.9, 0.85, 0.6, 0.5, 0.4, 0.35])


def crowd(items=300, classes=3, seed=0):
    """Rows of (item, annotator, label), and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=items)
    item, annotator = np.nonzero(rng.random((items, 7)).argsort(1) < 5)
    is_wrong = rng.random(len(item)) > ACCURACIES[annotator]
    return np.array([item, annotator, (truth[item] + is_wrong * rng.integers(1, classes, len(item))) % classes]), truth


ROWS, TRUTH = crowd()
VOTES = Annotations.from_triples(*ROWS)


def run(votes, method, **options):
    return aggregate(votes, method, **({"n_starts": 2} if method == "ebcc" else {}), **options)


def with_rows(*rows):
    return Annotations.from_triples(*np.column_stack([ROWS, *rows]))


@pytest.mark.parametrize("classes", [3, 20])
@pytest.mark.parametrize("method", [name for name in ALL if name != "majority"])
def test_beats_majority_and_ranks_annotators(method, classes):
    rows, truth = crowd(2_000 if method != "ebcc" else 600, classes)
    votes = Annotations.from_triples(*rows)
    result = run(votes, method)
    gain = (result.labels == truth).mean() - (aggregate(votes, "majority").labels == truth).mean()
    assert gain > (0.03 if classes == 3 else -0.01)  # with 20 classes, majority vote leaves little to gain
    np.testing.assert_allclose(result.proba.sum(1), 1)
    assert np.corrcoef(result.skill, ACCURACIES)[0, 1] > 0.98
    assert (result.confusion is not None) == (method in ("auto", "dawid-skene", "ebcc"))
    if result.confusion is not None:
        np.testing.assert_allclose(result.confusion.sum(2), 1)


def test_dawid_skene_against_a_plain_dense_loop():
    said = np.zeros((300, 7, 3))
    said[tuple(ROWS)] = 1
    proba = said.sum(1) / 5
    for _ in range(6):
        confusion = np.einsum("nk,nry->rky", proba, said)
        confusion /= confusion.sum(2, keepdims=True)
        proba = proba.mean(0) * (confusion.transpose(1, 0, 2) ** said[:, None]).prod((2, 3))
        proba /= proba.sum(1, keepdims=True)
    result = aggregate(VOTES, "dawid-skene", max_iter=6, tol=0, smoothing=0)
    assert (result.iterations, result.converged) == (6, False)
    np.testing.assert_allclose(result.proba, proba, atol=1e-10)
    np.testing.assert_allclose(result.confusion, confusion, atol=1e-10)


@pytest.mark.parametrize("name", ["dog", "rte", "web"])
def test_dawid_skene_against_crowd_kit(data, name):
    peer = pytest.importorskip("crowdkit.aggregation")
    frame = pd.read_csv(data / name / "annotations.csv").set_axis(["task", "worker", "label"], axis=1)
    result = aggregate(Annotations.from_frame(frame), "dawid-skene", max_iter=10, tol=0, smoothing=0)
    theirs = peer.DawidSkene(n_iter=10, tol=-np.inf).fit_predict_proba(frame)
    np.testing.assert_allclose(result.proba, theirs.loc[result.item_ids, result.classes], atol=1e-6)


def test_the_anaesthesia_priors(data):
    result = aggregate(
        read_annotations(data / "anaesthesia/annotations.csv", repeats="keep"), "dawid-skene", smoothing=0
    )
    np.testing.assert_allclose(result.class_priors, [0.400, 0.422, 0.112, 0.067], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "bwa", "ebcc", "seed"), [("rte", 92.75, 93.13, 0), ("dog", 83.15, 84.01, 0), ("zc_all", 83.48, 86.23, 1)]
)
def test_published_accuracies(data, name, bwa, ebcc, seed):
    """zc_all has repeated rows, and two optima for EBCC: seed 1 ends at the published one, and 0 at a higher bound."""
    votes = read_annotations(data / name / "annotations.csv", repeats="keep")
    gold = pd.read_csv(data / name / "gold.csv", dtype=str)
    for method, published, options in (("bwa", bwa, {}), ("ebcc", ebcc, {"seed": seed})):
        labels = aggregate(votes, method, **options).to_frame().label[gold.item]
        assert 100 * (labels.to_numpy() == gold.label).mean() == pytest.approx(published, abs=0.3)


@pytest.mark.parametrize("method", ["dawid-skene", "one-coin", "glad", "mace", "bwa", "ebcc"])
@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans())
def test_the_objective_never_falls(method, seed, classes, with_priors):
    rows, truth = crowd(30, classes, seed)
    votes = Annotations.from_triples(*rows, classes=range(classes))
    options = {"gold": {0: truth[0]}, "history": {6: (9, 2)}} if with_priors else {}
    options |= {"n_starts": 1} if method == "ebcc" else {}
    objectives = [aggregate(votes, method, max_iter=count, tol=0, **options).objective for count in range(1, 8)]
    assert all(later >= earlier - 1e-9 * abs(earlier) for earlier, later in pairwise(objectives))
    assert objectives[-1] > objectives[0]


def test_digamma():
    x = np.geomspace(1e-10, 1e10, 1001)
    np.testing.assert_allclose(digamma(x), scipy.special.digamma(x), rtol=1e-12, atol=1e-12)


@methods
def test_row_order_value_types_and_global_random_state(method):
    state, rows = np.random.get_state()[1].copy(), crowd(60, 2)[0]  # noqa: NPY002
    rows = rows[:, rows[1] != 3]  # leaves ties
    first = run(Annotations.from_triples(*rows), method)
    items, annotators, labels = np.random.default_rng(0).permutation(rows, axis=1)
    for names in (np.array([False, True]), np.array(["a", "b"]), np.array(["False", "True"])):
        result = run(Annotations.from_triples(items, annotators, pd.Series(names[labels], dtype="category")), method)
        np.testing.assert_array_equal(result.proba, first.proba)
        assert result.labels.tolist() == names[first.labels].tolist()
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


@methods
def test_threads_change_nothing(method):
    votes, before, results = Annotations.from_triples(*crowd(20_000)[0]), gcecore.get_num_threads(), []
    for threads in (1, 5):
        gcecore.set_num_threads(threads)
        results.append(run(votes, method, max_iter=3).proba.tobytes())
    gcecore.set_num_threads(before)
    assert results[0] == results[1]


@methods
def test_an_annotators_only_vote_on_an_item_of_their_own(method):
    result = run(with_rows([300, 7, 1]), method)
    assert result.labels[300] == 1
    assert result.confidence[300] < 0.95 or method in ("majority", "confidence")  # theirs are vote shares
    assert result.skill.argmax() != 7


@methods
def test_a_repeated_row_is_not_a_new_annotator(method):
    columns = [0] * 5, "aaabc", "xxxyy"
    assert run(Annotations.from_triples(*columns), method).labels.tolist() == ["y"]
    assert aggregate(Annotations.from_triples(*columns, repeats="keep"), "majority").labels.tolist() == ["x"]


@methods
def test_a_tie_is_a_tie(method):
    result = aggregate(Annotations.from_triples([1, 1], "ab", "xy"), method)
    np.testing.assert_allclose(result.proba, [[0.5, 0.5]])
    assert result.labels.tolist() == ["y"]


@methods
def test_tied_repeats_weigh_one_vote_in_all(method):
    """Whole, the first annotator's answers would be four votes for classes that the second did not choose."""
    tied = Annotations.from_triples([0] * 5, "aaaab", [0, 1, 2, 3, 0])
    assert tied.summary().startswith("2 votes")
    np.testing.assert_allclose(aggregate(tied, "majority").proba, [[5 / 8, 1 / 8, 1 / 8, 1 / 8]])

    # Among other votes, two tied answers are half of the evidence that both give when they are kept.
    fitted = run(VOTES, method, **({"correlation": 0} if method == "auto" else {}))
    half, whole = (
        fitted.predict(Annotations.from_triples([0] * 3, [0, 0, 1], [0, 1, 2], repeats=repeats)).proba[0]
        for repeats in ("merge", "keep")
    )
    assert half[2] > whole[2] + 0.02


@pytest.mark.parametrize("method", ["dawid-skene", "one-coin", "glad", "mace", "bwa", "ebcc"])
def test_the_objective_never_falls_with_tied_repeats(method):
    again = ROWS[:, ::3] + [[0], [0], [1]]
    votes, options = with_rows(again % [[300], [7], [3]]), {"n_starts": 1} if method == "ebcc" else {}
    objectives = [aggregate(votes, method, max_iter=count, tol=0, **options).objective for count in range(1, 8)]
    assert objectives == sorted(objectives)
    assert aggregate(votes, "majority").crowd.annotator_votes.sum() == pytest.approx(VOTES.n_votes)


@methods
@pytest.mark.parametrize("classes", [2, 4])
def test_renaming_changes_no_label(method, classes):
    rows, rng = crowd(200, classes, seed=1)[0], np.random.default_rng(0)
    rows = rows[:, rng.random(rows.shape[1]) < 0.7]
    names = [rng.permutation(size) for size in (200, 7, classes)]
    first = run(Annotations.from_triples(*rows), method)
    second = run(Annotations.from_triples(*(name[column] for name, column in zip(names, rows, strict=True))), method)
    renamed = second.to_frame().loc[names[0][first.item_ids]].iloc[:, 2:].to_numpy()[:, names[2]]
    np.testing.assert_allclose(renamed, first.proba, atol=1e-6)


@methods
def test_an_item_with_no_vote_has_no_label(method):
    items, annotators, labels = ROWS.tolist()
    result = run(Annotations.from_triples([-1, -1, *items], [0, 1, *annotators], [None, "not sure", *labels]), method)
    assert (result.item_ids[0], result.labels[0]) == (-1, None)
    assert np.isnan(result.confidence[0])
    np.testing.assert_array_equal(result.proba[1:], run(VOTES, method).proba)


@methods
def test_a_thousand_votes_an_item(method):
    table = (np.random.default_rng(0).random((20, 1_000)) < 0.3) ^ (np.arange(20) % 2 == 1)[:, None]
    result = run(Annotations.from_dense(table), method)
    assert np.isfinite(result.proba).all()
    assert result.labels.tolist() == [False, True] * 10


@methods
@pytest.mark.parametrize(
    ("table", "classes", "labels"),
    [
        ([[0, 0, -1], [1, 1, -1]], [0, 1, 2], [0, 1]),  # a class nobody chose, and an idle annotator
        ([[4, 4], [4, -1]], None, [4, 4]),
        ([[1, 1], [1, 1]], [0, 1], [1, 1]),
        ([[0, 1], [1, 0]], None, [1, 1]),  # ties go to the last class
        ([[-1, -1]], None, [None]),
        ([[-1, -1]], [0, 1], [None]),
        (np.zeros((0, 0)), None, []),
    ],
)
def test_degenerate_crowds(method, table, classes, labels):
    result = run(Annotations.from_dense(table, classes=classes), method)
    assert result.labels.tolist() == labels
    assert np.isfinite(result.proba).all()
    assert np.isfinite(result.skill).all()


@methods
def test_gold_lasts(method):
    gold = {item: (TRUTH[item] + 1) % 3 for item in (3, 5)}
    result = run(VOTES, method, gold=pd.Series(gold))
    assert result.labels[[3, 5]].tolist() == list(gold.values())
    np.testing.assert_allclose(result.confidence[[3, 5]], 1)


def test_gold_exposes_a_majority_that_is_always_wrong():
    truth = np.arange(40) % 2
    votes = Annotations.from_dense(np.column_stack([truth, 1 - truth, 1 - truth]))
    assert aggregate(votes, "dawid-skene", gold=dict(enumerate(truth[:24]))).labels.tolist() == truth.tolist()


@pytest.mark.parametrize("method", [name for name in ALL if name != "majority"])
def test_history_lasts(method):
    truth = np.arange(10) % 2
    votes = Annotations.from_dense(np.column_stack([truth, 1 - truth, 1 - truth]))
    history = {0: (990, 10), 1: (400, 600), 2: (400, 600), "gone": (1, 1)}
    assert run(votes, method, history=history, max_iter=200, tol=0).labels.tolist() == truth.tolist()


@pytest.mark.parametrize("method", [name for name in ALL if name != "majority"])
def test_a_long_clean_history_outweighs_two_strangers(method):
    truth = np.arange(20) % 2
    votes = Annotations.from_dense(np.column_stack([truth, 1 - truth, 1 - truth]))
    assert run(votes, method, history={0: (10**6, 0)}).labels.tolist() == truth.tolist()


def test_a_new_batch_and_gold_may_spell_classes_their_own_way():
    fitted = aggregate(
        Annotations.from_triples("xxyy", "abab", ["cat", "cat", "big dog", "big dog"]), gold={"x": "CAT"}
    )
    later = Annotations.from_triples("uv", "ab", ["Cat", "Big  Dog"])
    assert fitted.predict(later).labels.tolist() == ["cat", "big dog"]


@methods
def test_a_new_batch(method):
    fitted = run(VOTES, method)
    again = fitted.predict(VOTES.select(slice(100)))
    assert (again.labels == fitted.labels[:100]).mean() >= (0.97 if method == "glad" else 1)
    new = fitted.predict(Annotations.from_triples("xxyz", [0, 6, "new", 0], ["1", "2", "2", None]))
    assert new.labels.tolist() == [2 if method == "majority" else 1, 2, None]
    with pytest.raises(ValueError, match="labels 9 are not among the classes"):
        fitted.predict(Annotations.from_triples([0], [0], [9]))


def test_many_classes_and_annotators():
    rng = np.random.default_rng(0)
    truth = np.arange(2_000) % 1_000
    votes = Annotations.from_triples(np.arange(2_000).repeat(50), rng.permutation(100_000), truth.repeat(50))
    result = aggregate(votes)
    assert result.labels.tolist() == truth.tolist()
    assert result.model.records.nbytes < 1e6  # with one vote each, they all share a record
    assert result.confusion is None
    with pytest.raises(ValueError, match=r"100,000 x 1,000 x 1,000, would need 800\.0 GB"):
        aggregate(votes, "dawid-skene")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "best"}, ValueError, "method must be one of"),
        ({"gold": {"img9": 0}}, ValueError, "gold for the items 'img9'"),
        ({"gold": {0: "cat"}}, ValueError, "gold labels 'cat' are not among"),
        ({"history": {0: 0.9}}, ValueError, r"\(right, wrong\)"),
        ({"history": {"x": (1, 1)}}, ValueError, "none of the annotators"),
        ({"method": "majority", "history": {0: (1, 1)}}, ValueError, "cannot take their history"),
        ({"method": "mace", "boost": 2}, TypeError, "no option 'boost'"),
        ({"method": "confidence", "familiarity": True}, ValueError, "no familiarity"),
        ({"max_iter": 0}, ValueError, "max_iter must be"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        aggregate(VOTES, **options)

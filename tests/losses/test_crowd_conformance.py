"""One suite for `crowd_loss`, on every back end of every framework."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .drivers import DRIVERS
from .oracle import assert_close, batch, expected, with_confusions, with_head


@pytest.fixture(params=DRIVERS, scope="module")
def run(request):
    return DRIVERS[request.param]


def one_vote(logits, label, shared, bias, diagonal, reliability=None):
    tables = [None if x is None else np.array(x, np.float32, ndmin=2) for x in (shared, bias, diagonal)]
    a = None if reliability is None else np.float32([[reliability]])
    return {"z": np.float32([logits]), "a": a, "labels": np.array([[label]]), "confusions": (*tables, np.array([[0]]))}


@pytest.mark.parametrize(
    ("classes", "annotators", "shared"),
    [(2, 9, True), (2, 5_000, False), (3, 1, True), (7, 5_000, True), (10, 9, False), (17, 9, True), (70, 3, True)],
)
def test_sizes(run, classes, annotators, shared):
    case = with_confusions(batch(37 if classes < 70 else 9, classes), annotators, shared=shared)
    assert_close(run(**case), expected(**case))


def test_a_thousand_classes_with_no_shared_matrix(run):
    case = with_confusions(batch(3, 1_000, most=2, padded=True), 3, shared=False)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(("reduction", "padded", "q"), [("sum", True, 0.7), ("none", False, 1e-5)])
def test_every_option(run, classes, reduction, padded, q):
    case = with_confusions(batch(37, classes, padded=padded), 9) | {"reduction": reduction, "q": q, "threshold": 0.4}
    case["weights"] = np.random.default_rng(1).random(case["labels"].shape, np.float32)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(("has_reliability", "shared"), [(True, True), (False, True), (False, False)])
def test_logits_to_200_and_tables_to_30(run, classes, has_reliability, shared):
    case = with_confusions(batch(37, classes, scale=70), 9, shared=shared, reach=30)
    case |= {"z": case["z"].clip(-200, 200), "a": case["a"] if has_reliability else None}
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("gap", [90, 110])
def test_a_vote_whose_chance_underflows(run, classes, gap):
    case = one_vote(gap * (np.arange(classes) == 0), 1, None, np.zeros(classes), np.full(classes, gap))
    results = run(**case)
    assert results[0] == pytest.approx(gap - np.log(2))
    assert_close(results, expected(**case))


@pytest.mark.parametrize(("reduction", "upstream"), [("sum", -2.0), ("none", np.linspace(-1, 2, 37))])
def test_with_the_head_and_an_upstream_gradient(run, reduction, upstream):
    plain = batch(37, 2 if reduction == "sum" else 10)
    case = with_confusions(with_head(plain, 9, 16), 9) | {"a": plain["a"], "reduction": reduction, "upstream": upstream}
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (ml_dtypes.bfloat16, 8e-3)])
def test_float_types(run, classes, dtype, tolerance):
    case = with_confusions(batch(37, classes, dtype=dtype), 9)
    results = run(**case)
    assert [x.dtype for x in results[1:]] == [dtype] * 5
    assert_close(results, expected(**case), tolerance)


def test_with_sure_annotators_it_is_tgce_at_q_one(run):
    case = batch(37, 10) | {"q": 1.0}
    tables = None, np.zeros((1, 10), np.float32), np.full((1, 10), 40, np.float32), 0 * case["labels"]
    assert_close(run(**case, confusions=tables)[:3], expected(**case))


@pytest.mark.parametrize(("classes", "annotators"), [(2, 9), (2, 500), (10, 9), (10, 500)])
def test_what_is_unused_has_no_effect(run, classes, annotators):
    case = with_confusions(batch(37, classes), annotators)
    _, bias, diagonal, codes = case["confusions"]
    codes += codes == 0
    clean, empty = expected(**case), np.flatnonzero(np.diff(case["offsets"]) == 0)
    bias[0] = diagonal[0] = case["a"][case["labels"] < 0] = case["z"][empty[0]] = np.nan
    codes[case["labels"] < 0], codes[-3:], case["z"][empty[1]] = -7, 2**40, -np.inf
    assert_close(run(**case), clean)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("place", ["z", "a", 0, 1, 2])
def test_nan_that_is_used_comes_out(run, classes, place):
    case = one_vote(np.arange(classes), 0, np.eye(classes), np.zeros(classes), np.ones(classes), reliability=1.0)
    (case["confusions"][place] if isinstance(place, int) else case[place])[-1, -1] = np.nan
    loss, d_class, *_ = run(**case)
    assert np.isnan(loss)
    assert np.isnan(d_class).any()


@pytest.mark.parametrize("classes", [2, 10])
def test_a_masked_class_and_a_confusion_that_cannot_happen(run, classes):
    case = with_confusions(batch(37, classes), 9)
    case["z"][::2, 1] = case["confusions"][0][0, 1] = -np.inf
    results = run(**case)
    assert_close(results, expected(**case))
    assert not results[1][::2, 1].any()


def test_an_impossible_vote_costs_one_over_q(run):
    loss, d_class, _, *d_tables = run(**one_vote([0, -np.inf], 1, [[0, -np.inf], [0, 0]], [0, 0], [0, 0]), q=0.5)
    assert loss == pytest.approx(2)
    assert not any(x.any() for x in (d_class, *d_tables))


@pytest.mark.parametrize("items", [0, 4])
def test_no_votes(run, items):
    case = with_confusions(batch(items, 3), 9)
    case["labels"][:] = -1
    results = run(**case)
    assert [x.shape for x in results[3:]] == [(3, 3), (9, 3), (9, 3)]
    assert not any(x.any() for x in results)


@pytest.mark.parametrize("code", [9, -1, 2**32])
def test_an_annotator_out_of_range(run, code):
    case = with_confusions(batch(37, 10), 9)
    case["labels"][5], case["confusions"][3][5] = 0, code
    with pytest.raises(ValueError, match=rf"annotators\[5\] is {code}"):
        run(**case)


@pytest.mark.parametrize(("part", "name"), list(enumerate(["shared", "bias", "diagonal", "annotators"])))
def test_wrong_shapes(run, part, name):
    case = with_confusions(batch(37, 10), 9)
    case["confusions"] = tuple(x[..., 1:] if i == part else x for i, x in enumerate(case["confusions"]))
    with pytest.raises(ValueError, match=f"{name} must have"):
        run(**case)


@settings(max_examples=4)
@given(st.integers(5, 40), st.integers(2, 20), st.integers(1, 12), st.sampled_from([2, 50]), st.booleans())
def test_any_shape(run, items, classes, most, annotators, shared):
    case = with_confusions(batch(items, classes, most, scale=1), annotators, shared=shared) | {"q": 0.1}
    assert_close(run(**case), expected(**case))

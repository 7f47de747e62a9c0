"""One suite for every back end of every framework."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .drivers import DRIVERS
from .oracle import assert_close, batch, expected


@pytest.fixture(params=DRIVERS, scope="module")
def run(request):
    return DRIVERS[request.param]


def one_vote(logits, label, reliability=50.0, dtype=np.float32):
    return {"z": np.array([logits], dtype), "a": np.array([[reliability]], dtype), "labels": np.array([[label]])}


@pytest.mark.parametrize("classes", [2, 3, 7, 10, 16, 17, 32, 33, 130])
def test_class_counts(run, classes):
    case = batch(37, classes)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
@pytest.mark.parametrize("padded", [False, True])
def test_reductions_with_weights_and_threshold(run, padded, reduction):
    case = batch(37, 10, padded=padded) | {"reduction": reduction, "threshold": 0.4}
    case["weights"] = np.random.default_rng(1).random(case["labels"].shape, np.float32)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("q", [0, 1e-5, 0.01, 0.7, 1])
@pytest.mark.parametrize("scale", [1, 70])
def test_accuracy_for_small_q_and_large_logits(run, q, scale):
    case = batch(37, 10, scale=scale) | {"q": q}
    assert_close(run(**case), expected(**case))


def test_reliability_gradient_keeps_its_digits_at_large_k(run):
    case = batch(5, 5_000, scale=0.5) | {"q": 1.0}
    assert_close(run(**case), expected(**case))


def test_one_item_with_thousands_of_votes(run):
    case = batch(1, 3, most=5_000, padded=True)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("classes", [3, 40])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 1e-3), (ml_dtypes.bfloat16, 8e-3)])
def test_float_types(run, dtype, tolerance, classes):
    case = batch(37, classes, dtype=dtype) | {"reduction": "sum"}
    (loss, *gradients), (true_loss, *true_gradients) = run(**case), expected(**case)
    assert loss.dtype == (np.float64 if dtype == np.float64 else np.float32)
    assert [gradient.dtype for gradient in gradients] == [dtype, dtype]
    assert_close([loss], [true_loss], min(tolerance, 1e-5))
    assert_close(gradients, true_gradients, tolerance)


def test_mixed_float_types(run):
    case = batch(37, 10)
    case["z"] = case["z"].astype(np.float16)
    results = run(**case)
    assert [x.dtype for x in results] == [np.float32, np.float16, np.float32]
    assert_close(results, expected(**case), 1e-3)


def test_plain_gce(run):
    case = batch(37, 10, most=1, padded=True) | {"a": None, "q": 0.7}
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize("upstream", [np.linspace(-1, 2, 37), np.broadcast_to(3.0, 37)], ids=["uneven", "stride-0"])
def test_upstream_gradient_for_each_item(run, upstream):
    case = batch(37, 10) | {"reduction": "none", "upstream": upstream}
    assert_close(run(**case), expected(**case))


def test_scaled_loss(run):
    case = batch(37, 10) | {"upstream": -2.5}
    assert_close(run(**case), expected(**case))


def test_float16_gradients_are_scaled_before_they_are_rounded(run):
    case = batch(37, 10, dtype=np.float16) | {"upstream": 2.0**16}
    case["weights"] = np.full(case["a"].shape, 2.0**-16, np.float32)
    assert_close(run(**case), expected(**case), 1e-3)


def test_vote_for_a_hopeless_class(run):
    case = one_vote([0, -200], 1, reliability=0.0) | {"q": 0.1}
    assert_close(run(**case), expected(**case))


def test_small_probabilities_are_not_clipped(run):
    np.testing.assert_allclose(run(**one_vote([0, -25], 1), q=0.01)[1], [[0.7788, -0.7788]], rtol=1e-4)


def test_bfloat16_inputs_get_float32_arithmetic(run):
    assert run(**one_vote([0, 0], 1, dtype=ml_dtypes.bfloat16), q=0.001)[0] == pytest.approx(0.6929, abs=1e-4)


@pytest.mark.parametrize("classes", [10, 37])
@pytest.mark.parametrize("q", [0, 0.3])
def test_masked_class(run, q, classes):
    case = batch(37, classes) | {"q": q}
    case["labels"][case["labels"] == 4] = 0
    case["z"][:, 4] = -np.inf
    results = run(**case)
    assert_close(results, expected(**case))
    assert not results[1][:, 4].any()


def test_vote_for_a_masked_class_costs_one_over_q(run):
    loss, d_class, _ = run(**one_vote([0, -np.inf], 1), q=0.5)
    assert loss == pytest.approx(2)
    assert not d_class.any()


@pytest.mark.parametrize("classes", [2, 37])
@pytest.mark.parametrize("q", [0, 0.3])
@pytest.mark.parametrize("place", ["voted", "other", "reliability"])
def test_nan_that_is_used_comes_out(run, place, q, classes):
    case = one_vote(np.arange(classes), 0, reliability=1.0)
    case["a" if place == "reliability" else "z"][0, int(place == "other")] = np.nan
    assert all(np.isnan(result).all() for result in run(**case, q=q))


@pytest.mark.parametrize("classes", [10, 37])
def test_what_is_unused_has_no_effect(run, classes):
    case = batch(37, classes)
    case["weights"] = np.ones_like(case["a"])
    case["labels"][-3:] = -1
    clean, unused = expected(**case), case["labels"] < 0
    case["a"][unused] = case["weights"][unused] = np.nan
    case["labels"][-3:] = 10**6
    empty = np.flatnonzero(np.diff(case["offsets"]) == 0)
    case["z"][empty[0]], case["z"][empty[1]] = np.nan, -np.inf
    assert_close(run(**case), clean)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("items", "slots"), [(0, (0, 3)), (1, (1, 3)), (4, (4, 0)), (0, (2,)), (4, (0,))])
def test_no_votes(run, items, slots, reduction):
    z, a, offsets = np.ones((items, 3), np.float32), np.ones(slots, np.float32), np.zeros(items + 1, int)
    results = run(z, a, np.full(slots, -1), offsets=offsets if len(slots) == 1 else None, reduction=reduction)
    assert [x.shape for x in results] == [(items,) if reduction == "none" else (), z.shape, slots]
    assert not any(x.any() for x in results)


def test_strided_and_read_only_inputs(run):
    case = batch(37, 10, padded=True)
    case["z"] = np.asfortranarray(case["z"])
    case["a"] = np.broadcast_to(case["a"][:, :1], case["a"].shape)
    case["labels"] = np.repeat(case["labels"], 2, axis=1)[:, ::2]
    before = {name: np.copy(value) for name, value in case.items()}
    assert_close(run(**case), expected(**case))
    np.testing.assert_equal(case, before)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.uint64])
def test_any_integer_type(run, dtype):
    case = batch(37, 10)
    case["labels"] = abs(case["labels"])
    answer = expected(**case)
    assert_close(run(**case | {name: case[name].astype(dtype) for name in ("labels", "offsets")}), answer)


def test_a_very_negative_label_is_no_vote(run):
    case = batch(37, 10)
    case["labels"][case["labels"] < 0] = 1 - 2**32
    assert_close(run(**case), expected(**case))


BAD_VOTES = {
    "label": ([0, 3, 1], [0, 1, 3], r"labels\[1\] is 3.*K = 3"),
    "label that would wrap": ([0, 2**32, 1], [0, 1, 3], r"labels\[1\] is 4294967296"),
    "unsigned label": (np.array([0, 2**64 - 1, 1], np.uint64), [0, 1, 3], r"labels\[1\]"),
    "falling offsets": ([0, 1, 1], [0, 3, 2], "never fall"),
    "negative offset": ([0, 1, 1], [0, -5, 2], "never fall"),
    "overrun": ([0, 1, 1], [0, 1, 4], "offsets end at 4"),
    "late start": ([0, 1, 1], [1, 2, 3], "start at 0"),
}


@pytest.mark.parametrize("name", BAD_VOTES)
def test_bad_votes(run, name):
    labels, offsets, message = BAD_VOTES[name]
    with pytest.raises(ValueError, match=message):
        run(np.zeros((2, 3), np.float32), np.zeros(3, np.float32), np.array(labels), offsets=np.array(offsets))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"z": np.zeros(37, np.float32)}, ValueError, r"binary=True"),
        ({"z": np.zeros((37, 1), np.float32)}, ValueError, r"binary=True"),
        ({"a": np.zeros((37, 5), np.float32)}, ValueError, "reliability_logits must have the shape of labels"),
        ({"weights": np.zeros(37, np.float32)}, ValueError, "weights must have the shape of labels"),
        ({"labels": np.zeros(37, int)}, ValueError, "together with offsets"),
        ({"offsets": np.zeros(38, int)}, ValueError, r"labels must have shape \(M,\)"),
        ({"labels": np.zeros((37, 6), np.float32)}, TypeError, "labels must be integers"),
        ({"q": 1.5}, ValueError, r"q must be in \[0, 1\]"),
        ({"q": np.nan}, ValueError, r"q must be in \[0, 1\]"),
        ({"threshold": 1.0}, ValueError, r"threshold must be in \(0, 1\)"),
        ({"reduction": "max"}, ValueError, "reduction must be"),
    ],
)
def test_bad_arguments(run, change, error, message):
    with pytest.raises(error, match=message):
        run(**batch(37, 10, padded=True) | change)


@settings(max_examples=8)
@given(st.integers(1, 60), st.integers(2, 60), st.integers(1, 40), st.booleans(), st.sampled_from([0, 0.1, 0.5, 1]))
def test_any_shape(run, items, classes, most, padded, q):
    case = batch(items, classes, most, padded=padded, scale=1) | {"q": q, "reduction": "none"}
    assert_close(run(**case), expected(**case), 3e-5)

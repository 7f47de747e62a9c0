"""Any number of axes: every loss, framework and back end against the oracle on rows."""

import tracemalloc

import jax
import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import gcecore
import gcecore_bindings.torch as ours

from .drivers import DRIVERS
from .grids import expected_on_axes, grid, lying, with_raters
from .oracle import assert_close, batch, expected, with_confusions

every_driver = pytest.mark.parametrize("run", DRIVERS.values(), ids=DRIVERS)
FUSED = [DRIVERS[name] for name in ("numpy-numba", "torch-numba")]

WILD = grid((2, 30), 1, classes=3, votes=2)
CASES = {
    "masks": grid((2, 5, 7), 1, classes=4, votes=3),
    "volumes": grid((2, 2, 3, 3), 1, classes=21, votes=2),
    "channels last": lying(grid((2, 5, 7), 1, classes=5, votes=3), "z"),
    "all channels last": lying(grid((2, 5, 7), 1, classes=19, votes=10), "z", "a", "labels"),
    "tokens": grid((3, 11), -1, classes=9, votes=4, codes=np.int64, ignore_index=-100),
    "a long vocabulary": grid((2, 3), -1, classes=70, votes=2),
    "many planes": grid((1, 9), 1, classes=70, votes=2),
    "classes first": grid((19,), 0, classes=3, votes=2),
    "a reliability for each rater": grid((2, 5, 7), 1, classes=3, votes=4, a=(1, 4, 1, 1)),
    "for each rater and image": grid((2, 5, 7), 1, classes=3, votes=4, a=(2, 4, 1, 1)),
    "for each pixel": grid((2, 5, 7), 1, classes=3, votes=4, a=(2, 1, 5, 7)),
    "for each place": grid((2, 5, 7), 1, classes=3, votes=4, a=(4, 5, 7)),
    "for each row of pixels": grid((2, 5, 7), 1, classes=3, votes=4, a=(2, 4, 5, 1)),
    "for each rater of rows": grid((9,), None, classes=3, votes=4, a=(4,)),
    "tags": grid((5, 6), -1, classes=None, votes=3, a=(5, 1, 3), codes=np.int8, ignore_index=None),
    "binary masks": grid((2, 5, 7), 1, classes=None, votes=3, codes=bool, ignore_index=None),
    "binary rows": grid((21,), None, classes=None, votes=3),
    "class weights": grid((2, 5, 7), 1, classes=3, votes=4) | {"class_weights": np.array([0.002, 0.0, 0.001], "f4")},
    "plain GCE": grid((2, 5, 7), 1, classes=3, votes=4) | {"a": None, "q": 0.0},
    "weights": grid((2, 5, 7), 1, classes=3, votes=2)
    | {"weights": np.array([[[0.5]], [[2]]], "f4"), "threshold": 0.4, "reduction": "sum"},
    "a crowd": with_raters(grid((2, 5, 7), 1, classes=4, votes=3, a=(1, 3, 1, 1)), (2, 3, 1, 1)) | {"q": 0.4},
    "a crowd on many classes": with_raters(lying(grid((1, 90), 1, 19, 2), "z"), (2, 1), shared=False) | {"a": None},
    "a crowd on single logits": with_raters(grid((2, 11), -1, classes=None, votes=3), (3,)) | {"threshold": 0.2},
    "a wild crowd": with_raters(WILD | {"z": 40 * WILD["z"]}, (2, 1), reach=100) | {"a": None},
    "a wild crowd that may guess": with_raters(WILD | {"z": 40 * WILD["z"], "a": 9 * WILD["a"]}, (2, 1), reach=10),
    "no items": grid((0, 5), 1, classes=3, votes=2),
    "no raters": grid((2, 5), 1, classes=3, votes=0),
}


IN_JAX = "masks", "tags", "class weights", "for each row of pixels", "a crowd", "no items"  # it compiles each


@pytest.mark.parametrize(("driver", "name"), [(x, y) for x in DRIVERS for y in (IN_JAX if "jax" in x else CASES)])
def test_each_layout(driver, name):
    assert_close(DRIVERS[driver](**CASES[name]), expected_on_axes(**CASES[name]))


@every_driver
def test_item_losses_have_the_items_shape(run):
    case = CASES["for each rater and image"] | {"reduction": "none", "class_weights": np.array([1, 2, 3], "f4")}
    assert_close(run(**case), expected_on_axes(**case))
    case |= {"upstream": np.random.default_rng(0).normal(size=(2, 5, 7))}
    assert_close(run(**case), expected_on_axes(**case))


@every_driver
@pytest.mark.parametrize(("classes", "has_head"), [(None, False), (3, True)])
def test_the_crowd_loss_and_the_head(run, classes, has_head):
    rng = np.random.default_rng(0)
    case = grid((2, 3, 2), 1, classes, votes=3, a=(2, 3, 1, 1)) | {"class_weights": np.arange(classes or 2) + 0.5}
    tables = with_confusions(batch(1, classes or 2), 5)["confusions"][:3]
    annotators = rng.integers(5, size=(2, 3, 1, 1))
    case["confusions"] = *tables, annotators
    if has_head:
        case["head"] = *(rng.normal(size=x).astype("f4") for x in ((2, 4, 3, 2), (5, 4), 5)), annotators
    assert_close(run(**case), expected_on_axes(**case))


@every_driver
def test_the_options_with_offsets(run):
    rows, weights = batch(30, 2), np.array([0.3, 2.0], "f4")
    rows["z"][:, 0] = 0
    is_vote = (rows["labels"] >= 0) & (np.arange(len(rows["labels"])) < rows["offsets"][-1])
    worth = weights[rows["labels"]] * is_vote
    loss, d_class, d_reliability = expected(**rows, weights=worth / worth.sum(), reduction="sum")
    case = rows | {"z": rows["z"][:, 1], "labels": rows["labels"].astype(np.uint8)}
    assert_close(
        run(**case, binary=True, ignore_index=255, class_weights=weights), (loss, d_class[:, 1], d_reliability)
    )


@every_driver
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 2e-3), (ml_dtypes.bfloat16, 1e-2)])
def test_other_reals(run, dtype, tolerance):
    for case in (grid((2, 19), 1, 3, 2, dtype=dtype), grid((2, 19), -1, 3, 2, dtype=dtype, a=(2,))):
        results = run(**case, reduction="sum")
        assert results[1].dtype == results[2].dtype == dtype
        assert_close(results, expected_on_axes(**case, reduction="sum"), tolerance)


@every_driver
def test_what_has_no_vote_is_never_used(run):
    case = grid((2, 9), 1, classes=3, votes=2)
    case["labels"][0, :, 4] = 255
    answers = expected_on_axes(**case)
    case["z"][0, :, 4], case["a"][case["labels"] == 255] = np.nan, np.nan
    assert_close(run(**case), answers)
    case["labels"][:] = 255
    assert not any(x.any() for x in run(**case))


@every_driver
def test_a_bad_label_is_named_where_the_user_has_it(run):
    case = lying(grid((2, 5, 7), 1, classes=4, votes=3, ignore_index=None, codes=np.uint8), "labels")
    case["labels"][1, 2, 3, 4] = 255
    with pytest.raises(ValueError, match=r"labels\[1, 2, 3, 4\] is 255, .* pass ignore_index=255"):
        run(**case)


@every_driver
def test_a_raters_code_is_checked_only_where_they_voted(run):
    case = with_raters(grid((2, 20), 1, classes=3, votes=2), (2, 2, 1))
    case["confusions"][3][1, 0] = -1
    with pytest.raises(ValueError, match=r"annotators\[1, 0, 0\] is -1"):
        run(**case)
    case["labels"][1, 0] = 255
    assert_close(run(**case), expected_on_axes(**case))


@given(st.data())
def test_any_layout_over_many_tiles_and_threads(data):
    items = tuple(data.draw(st.lists(st.sampled_from([1, 2, 7, 33]), min_size=1, max_size=3)))
    classes, votes = data.draw(st.sampled_from([None, 2, 3, 8, 17, 40])), data.draw(st.sampled_from([1, 2, 5, 18]))
    axis = data.draw(st.integers(0, len(items)))
    shape = tuple(data.draw(st.sampled_from([size, 1])) for size in (*items[:axis], votes, *items[axis:]))
    case = grid(items, axis, classes, votes, a=shape, codes=data.draw(st.sampled_from(["u1", "i2", "i4", "i8"])))
    case = lying(case, *data.draw(st.sets(st.sampled_from(["a", "labels", *["z"] * bool(classes)]))))
    if data.draw(st.booleans()):
        case = with_raters(case, (*items[:axis], votes, *[1] * len(items[axis:])) if axis < len(items) else (votes,))
    for run in FUSED:
        assert_close(run(**case), expected_on_axes(**case), 2e-5)


@pytest.mark.parametrize("a", [(2, 3, 150, 150), (1, 3, 1, 1)])
def test_the_thread_count_changes_nothing(a):
    case, before = grid((2, 150, 150), 1, classes=4, votes=3, a=a), gcecore.get_num_threads()
    results = FUSED[0](**case)
    assert_close(results, expected_on_axes(**case))
    gcecore.set_num_threads(1)
    try:
        np.testing.assert_equal(FUSED[0](**case), results)
    finally:
        gcecore.set_num_threads(before)


@pytest.mark.parametrize("last", [(), ("z",), ("z", "labels")])
@pytest.mark.parametrize("is_crowd", [False, True])
def test_masks_are_read_where_they_lie(last, is_crowd):
    case = lying(grid((2, 100, 100), 1, classes=4, votes=6, a=(2, 6, 1, 1)), *last)
    *tables, annotators = with_raters(case, (6, 1, 1))["confusions"]
    z, a, labels = (case.pop(name) for name in ("z", "a", "labels"))
    function, crowd = (
        (gcecore.crowd_value_and_grad, (tables, annotators)) if is_crowd else (gcecore.tgce_value_and_grad, ())
    )
    function(z, a, *crowd, labels, **case)
    tracemalloc.start()
    _, (d_class, *_) = function(z, a, *crowd, labels, **case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < z.nbytes + labels.nbytes / 2
    assert d_class.strides == z.strides


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_gce_at_q_0_is_torchs_cross_entropy(backend):
    torch.manual_seed(0)
    z, labels, weights = torch.randn(2, 4, 5, 6), torch.randint(4, (2, 5, 6)), torch.rand(4)
    labels[0, 0] = 255
    for reduction in ("mean", "none"):
        options = {"ignore_index": 255, "reduction": reduction}
        got = ours.gce_loss(z, labels.byte(), q=0, axis=1, class_weights=weights, backend=backend, **options)
        torch.testing.assert_close(got, F.cross_entropy(z, labels, weights, **options))
    tags = torch.rand(z.shape) < 0.3
    got = ours.gce_loss(z, tags, q=0, binary=True, backend=backend)
    torch.testing.assert_close(got, F.binary_cross_entropy_with_logits(z, tags.float()))


def test_confusion_loss():
    case, matrices = grid((2, 15), 1, classes=3, votes=2), np.random.default_rng(0).normal(size=(2, 3, 3))
    chances = np.einsum("bkn,aky->bany", jax.nn.softmax(case["z"], 1), jax.nn.softmax(matrices))
    is_vote, labels = case["labels"] != 255, case["labels"]
    answer = -np.log(np.take_along_axis(chances, labels.clip(0, 2)[..., None], 3)[..., 0])[is_vote].mean()
    loss = gcecore.confusion_loss(case["z"], matrices, [[0], [1]], labels, axis=1, ignore_index=255)
    assert loss == pytest.approx(answer, rel=1e-5)


def test_torch_compiles_it_whole_and_for_any_size():
    module = ours.TGCELoss(axis=1, ignore_index=255, class_weights=[1.0, 2.0, 3.0])
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager", dynamic=True)
    for items in ((2, 5, 7), (4, 6, 9)):
        case = lying(grid(items, 1, classes=3, votes=2, a=(1, 2, 1, 1)), "z")
        z, a, labels = (torch.from_numpy(case[name]) for name in ("z", "a", "labels"))
        loss = compiled(z.requires_grad_(), a.requires_grad_(), labels)
        results = [x.detach().numpy() for x in (loss, *torch.autograd.grad(loss, (z, a)))]
        assert_close(results, expected_on_axes(**case, class_weights=np.arange(1.0, 4)))


@pytest.mark.parametrize("is_crowd", [False, True])
def test_jax_differentiates_by_the_constants_too(is_crowd):
    case = with_raters(grid((2, 9), 1, classes=None, votes=2, a=(1, 2, 1)), (2, 1))
    z, a, labels, (*tables, annotators) = (case.pop(name) for name in ("z", "a", "labels", "confusions"))
    function, crowd = (gcecore.crowd_loss, (tables, annotators)) if is_crowd else (gcecore.tgce_loss, ())

    def gradients(backend):
        def loss(q, weights):
            return function(z, a, *crowd, labels, q=q, class_weights=weights, backend=backend, **case)

        return [np.asarray(x) for x in jax.jit(jax.grad(loss, (0, 1)))(0.3, np.array([1.0, 2.0]))]

    assert_close(gradients("numba"), gradients("reference"))


@pytest.mark.parametrize(
    ("z", "a", "labels", "options", "message"),
    [
        ((2, 3, 8, 8), None, (2, 3, 8, 8), {}, r"axis must say .* axis=1 for \(B, K, H, W\)"),
        ((2, 3, 8, 8), None, (2, 8, 8, 5), {"axis": 1}, r"labels must have shape \(2, A, 8, 8\), not \(2, 8, 8, 5\)"),
        ((2, 3, 8, 8), (5,), (2, 5, 8, 5), {"axis": 1}, r"labels must have shape \(2, A, 8, 8\)"),
        ((2, 3, 8, 5), (5,), (2, 5, 8, 5), {"axis": 1}, r"reliability_logits .* such as \(1, 5, 1, 1\), not \(5,\)"),
        ((2, 8, 8), None, (2, 5, 8, 8), {"axis": 1}, r"\(2, K, 8, 8\) .*, or \(2, 8, 8\) with binary=True"),
        ((2, 3, 8, 8), None, (2, 8, 8), {"axis": 1}, r"as many axes as class_logits, \(2, 3, 8, 8\)"),
        ((9,), None, (9, 5), {}, "binary=True"),
        ((9, 2), None, (9, 5), {"binary": True}, r"must have shape \(9,\) with binary=True, not \(9, 2\)"),
        ((9, 2), None, (9, 5), {"axis": 2}, "axis must be from -2 to 1"),
        ((9, 2), None, (9, 5), {"class_weights": [1.0]}, r"class_weights must have shape \(2,\)"),
    ],
)
def test_an_error_shows_the_expected_shapes(z, a, labels, options, message):
    arrays = np.zeros(z, "f4"), a and np.zeros(a, "f4"), np.zeros(labels, "u1")
    tensors = [x if x is None else torch.from_numpy(x) for x in arrays]
    for function, given_as in ((gcecore.tgce_value, arrays), (gcecore.tgce_loss, arrays), (ours.tgce_loss, tensors)):
        with pytest.raises(ValueError, match=message):
            function(*given_as, **options)

"""Checks of the Keras loss. A process has one Keras back end, so `test_keras.py` runs these in one for each."""

import keras
import numpy as np
import pytest
from scipy.special import expit, softmax

from gcecore import Annotations
from gcecore_bindings.keras import CrowdLoss, TGCELoss

from ..criterion.oracle import crowd_of, expected_of
from .grids import expected_on_axes, grid
from .oracle import assert_close, batch, expected

CASE = batch(24, 4, padded=True)
Z, A, LABELS, _ = CASE.values()
LOGITS = np.hstack([A, Z])


def value(loss, *arrays, **options):
    return keras.ops.convert_to_numpy(loss(*arrays, **options))


def gradient(loss, labels, outputs):
    """By one step of `fit` on a model that is nothing but its output."""
    layer = keras.layers.Embedding(*outputs.shape, weights=[outputs])
    model = keras.Sequential([keras.Input((), dtype="int32"), layer])
    model.compile(keras.optimizers.SGD(1e3), loss)
    model.fit(np.arange(len(labels)), labels, batch_size=len(labels), verbose=0)
    return (outputs - layer.get_weights()[0]) / 1e3


def values_and_gradients():
    for reduction in ("mean", "sum", "none"):
        loss = TGCELoss(q=0.6, threshold=0.2, reduction=reduction)
        assert_close([value(loss, LABELS, LOGITS)], expected(**CASE, q=0.6, threshold=0.2, reduction=reduction)[:1])
    answer, d_class, d_reliability = expected(**CASE)
    blanks, unused = np.where(LABELS < 0, np.nan, LABELS), np.hstack([np.where(LABELS < 0, np.nan, A), Z])
    assert_close([value(TGCELoss(), blanks, unused)], [answer])
    assert_close([gradient(TGCELoss(), blanks, LOGITS)], [np.hstack([d_reliability, d_class])])
    assert value(TGCELoss(), LABELS, LOGITS, sample_weight=np.full(24, 2.0)) == pytest.approx(2 * answer)
    assert value(TGCELoss(), np.full_like(LABELS, -1), LOGITS) == 0


def probabilities():
    loss = TGCELoss(from_logits=False)
    assert_close([value(loss, LABELS, np.hstack([expit(A), softmax(Z, 1)]))], expected(**CASE)[:1])
    assert np.isfinite(gradient(loss, np.array([[1, 0]]), np.float32([[1, 0, 1, 0]]))).all()
    assert np.isnan(value(loss, LABELS, LOGITS))


def hard_cases():
    assert_close(
        [gradient(TGCELoss(q=0.01), np.array([[1]]), np.float32([[50, 0, -25]]))],
        [np.array([[0, 0.7788, -0.7788]])],
        1e-4,
    )
    outputs = np.float32([[50, *20 * (np.arange(300) == 257)]])
    assert value(TGCELoss(dtype="mixed_bfloat16"), np.array([[257]]), outputs) < 1e-4
    with pytest.raises(ValueError, match=r"\(N, R \+ K\)"):
        TGCELoss()(LABELS, LOGITS[:, :7])
    for label in (4, 0.5):
        if keras.backend.backend() == "tensorflow":
            assert np.isnan(value(TGCELoss(), np.full(LABELS.shape, label), LOGITS))
            continue
        with pytest.raises(ValueError, match="only K = 4 classes"):
            TGCELoss()(np.full(LABELS.shape, label), LOGITS)


def half_precision_targets():
    outputs = np.float32([[50, *20 * (np.arange(300) == 257)]])
    keras.config.set_floatx("bfloat16")
    model = keras.Sequential([keras.Input((301,)), keras.layers.Identity()])
    model.compile("adam", TGCELoss())
    assert model.evaluate(outputs, np.array([[257]]), verbose=0) < 1e-4
    with pytest.raises(ValueError, match="Give integer targets"):
        model.evaluate(outputs, np.float32([[257]]), verbose=0)
    assert value(TGCELoss(), keras.ops.array([[256.0]], "bfloat16"), np.delete(outputs, 1, 1)[:, :258]) < 1e-4
    keras.config.set_floatx("float32")


def saving(folder):
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(10)])
    model.compile(keras.optimizers.Adam(0.05), TGCELoss(q=0.7, threshold=0.3))
    losses = model.fit(Z, LABELS, batch_size=10, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    model.save(f"{folder}/model.keras")
    loaded = keras.saving.load_model(f"{folder}/model.keras")
    assert (loaded.loss.q, loaded.loss.threshold) == (0.7, 0.3)
    assert loaded.evaluate(Z, LABELS, verbose=0) == model.evaluate(Z, LABELS, verbose=0)


def crowd_loss():
    votes, z, rows, _ = crowd_of(40, 4)
    loss = CrowdLoss(votes)
    answer, d_class, *_ = expected_of(votes, loss._read_tables(), z, rows)
    assert_close([value(loss, rows, z), value(loss, z, rows), value(loss, rows[:, None] * 1.0, z)], [answer] * 3)
    assert_close([gradient(loss, rows, z)], [d_class])
    for bad in (rows + 40, rows + 0.5):
        with pytest.raises(Exception, match=r"only 40 items|below the number of items"):
            loss(bad, z)


def crowd_loss_learns_and_is_saved(folder):
    votes, x, rows, _ = crowd_of(40, 4)
    loss, inputs = CrowdLoss(votes, in_features=6, gold={3: 2}, class_weights={0: 2}, q=0.5), keras.Input((4,))
    hidden, before = keras.layers.Dense(6, "tanh")(inputs), loss.accuracy()
    model = keras.Model(inputs, loss.layer(keras.layers.Dense(4)(hidden), hidden))
    model.compile(keras.optimizers.Adam(0.05), loss)
    model.fit(x, rows, batch_size=len(x), epochs=3, verbose=0)
    model.save(f"{folder}/crowd.keras")
    loaded = keras.saving.load_model(f"{folder}/crowd.keras")
    assert loaded.loss.accuracy() == loss.accuracy() != before
    assert loaded.loss.layer is loaded.layers[-1]
    assert loaded.evaluate(x, rows, len(x), verbose=0) == pytest.approx(model.evaluate(x, rows, len(x), verbose=0))


def masks():
    for classes, weights in ((3, np.array([1.0, 0.5, 2.0])), (None, None)):
        case = grid((6, 3, 2), -1, classes, votes=4)
        z, a, labels = (case.pop(name) for name in ("z", "a", "labels"))
        loss, outputs = TGCELoss(**case, class_weights=weights), np.concatenate([a, z if classes else z[..., None]], -1)
        model = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Identity()])
        model.compile("adam", TGCELoss.from_config(loss.get_config()))
        answer = expected_on_axes(z, a, labels, **case, class_weights=weights)[0]
        assert model.evaluate(outputs, labels, verbose=0) == pytest.approx(answer, rel=1e-5)


def tags_on_tokens():
    votes = Annotations.from_triples("xxyyzz", "ababab", ["A|B", "A", "B", "B", "", "C"])
    loss, z, rows = CrowdLoss(votes), Z[:6, :3].reshape(3, 2, 3), np.array([[0, 1], [2, -100], [1, 1]])
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Identity()])
    model.compile("adam", loss)
    answer = np.mean([value(loss, rows[at][None], z[at][None]) for at in zip(*np.nonzero(rows >= 0), strict=True)])
    assert model.evaluate(z, rows, verbose=0) == pytest.approx(answer, rel=1e-5)


def run(folder):
    values_and_gradients()
    probabilities()
    hard_cases()
    half_precision_targets()
    crowd_loss()
    masks()
    tags_on_tokens()
    saving(folder)
    crowd_loss_learns_and_is_saved(folder)  # under mixed precision
    print(keras.backend.backend())

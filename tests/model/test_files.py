"""Model files, checkpoints and memory-mapped features."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import gcecore
from gcecore import model, simulate
from gcecore.model import archive, batches, checkpoints, step
from gcecore.model.devices import Devices

CROWD = simulate.large_crowd(5_000, 300, features=4)
CROWD.features[:, 3] **= 5  # so that it is ranked
QUICK = {"q": 0.5, "max_epochs": 4, "trunk": model.MLP((16,)), "dropout": 0.1, "input_noise": 0.1, "l2": 0.0}


def fit(features=CROWD.features, **options):
    return model.fit(features, CROWD.votes, **QUICK | options)


def assert_same(first, second):
    for function in (model.predict_proba, model.reliability):
        np.testing.assert_array_equal(function(first, CROWD.features[:50]), function(second, CROWD.features[:50]))


@pytest.fixture(scope="module")
def fitted():
    return fit()


def test_saving_and_loading(fitted, tmp_path):
    classes = gcecore.data.ids.objects(["007", 7, "None", ("a", 1), 2**70])
    model.save(dataclasses.replace(fitted, classes=classes), tmp_path / "model")
    loaded = model.load(tmp_path / "model")
    assert_same(loaded, fitted)
    assert (loaded.classes.tolist(), loaded.settings, loaded.reasons) == (
        classes.tolist(),
        fitted.settings,
        fitted.reasons,
    )
    assert all(x.dtype != object for x in np.load(tmp_path / "model", allow_pickle=False).values())


def test_a_file_of_format_1_still_opens():
    """Trained on simulated rows (item, size, kind), where the class is "big" from size 0 on."""
    old = model.load(Path(__file__).with_name("format-1.npz"))
    table = {"item": ["p", "q"], "kind": ["b", "a"], "size": [-2.0, 2.0]}
    assert model.predict(old, gcecore.read_features(table, like=old.columns)).tolist() == ["small", "big"]
    assert old.annotator_ids.tolist() == ["bo", "cy", "ann"]


@pytest.mark.parametrize("name", ["confusion", "convnet", "tgce"])
def test_released_models_predict_what_they_did(name, data, tmp_path):
    path = data.parent / "released" / "format-1" / name
    if not path.parent.is_dir():
        pytest.skip("there is no folder of released models beside the data")
    then, old = np.load(path.with_suffix(".npz")), model.load(path.with_suffix(".model"))
    model.save(old, tmp_path / "again")
    for fitted in (old, model.load(tmp_path / "again")):
        np.testing.assert_allclose(model.predict_proba(fitted, then["x"]), then["proba"], atol=1e-6)
        np.testing.assert_allclose(model.reliability(fitted, then["x"]), then["reliability"], atol=1e-6)


@pytest.mark.parametrize("objective", ["tgce", "confusion"])
def test_a_checkpoint_of_format_1_gives_its_weights(objective, tmp_path):
    """It was saved late in a run on these votes. At a learning rate of 0, only its weights can be right."""
    x = np.arange(-32, 32, dtype=np.float32)[:, None]
    votes = gcecore.Annotations.from_dense((x > [-3, 0, 3]).astype(int))
    options = {"held_out": 0, "max_epochs": 1, "trunk": model.MLP((8,)), "head_size": 2, "learning_rate": 0}
    options |= {"checkpoint": tmp_path / "run"}
    shutil.copy(Path(__file__).with_name(f"checkpoint-1-{objective}.npz"), tmp_path / "run")
    with pytest.raises(ValueError, match="other data or settings"):
        model.fit(np.hstack([x, x]), votes, **options)
    with pytest.warns(UserWarning, match="starts again from its weights"):
        proba = model.predict_proba(model.fit(x, votes, **options), x)
    assert proba[np.arange(64), (x[:, 0] > 0).astype(int)].mean() > 0.9


def test_a_failed_save_leaves_the_old_file(fitted, tmp_path, monkeypatch):
    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "savez", lambda file, **_: file.write(b"half") / 0)
    with pytest.raises(ZeroDivisionError):
        model.save(fitted, tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def rewrite(path, content, version):
    with archive.writing(path, "model", version, content):
        pass


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content.pop("table"), "has no 'table'"),
        (lambda content: content["scaling"].pop("mean"), "missing.*'mean'"),
        (lambda content: content["params"].pop(), "params do not fit"),
        (lambda content: content["params"][0].fill(np.nan), "params is not finite"),
        (lambda content: content.update(classes=content["classes"][1:]), "and 4 classes"),
        (lambda content: content.update(annotator_ids=np.arange(7)), "table has the shape"),
        (lambda content: content["scaling"].update(mean=np.zeros(1)), "scaling has the shape"),
        (lambda content: content["confusions"]["bias"].fill(np.inf), "confusions is not finite"),
        (lambda content: content["settings"].update(dropout=2), "dropout must be"),
    ],
)
def test_a_damaged_model_names_its_fault(fitted, tmp_path, damage, message):
    model.save(fitted, path := tmp_path / "model")
    version, content = archive.read(path, "model", 99)
    damage(content)
    rewrite(path, content, version)
    with pytest.raises(ValueError, match=f"{path.name} .*{message}"):
        model.load(path)


def test_files_of_formats_2_and_3_still_open(tmp_path):
    """Neither has a scale, and the scaling of format 2 has only its first three fields."""
    fitted = fit(CROWD.features[:, [0, 1, 2, 2]])
    model.save(fitted, path := tmp_path / "model")
    _, content = archive.read(path, "model", 99)
    del content["scale"]
    rewrite(path, content, 3)
    assert_same(model.load(path), fitted)
    rewrite(path, content | {"scaling": {x: content["scaling"][x] for x in ("root", "mean", "factor")}}, 2)
    assert_same(model.load(path), dataclasses.replace(fitted, scaling=fitted.scaling._replace(limit=np.inf)))


def test_damaged_and_newer_files(fitted, tmp_path):
    model.save(fitted, path := tmp_path / "model")
    whole = path.read_bytes()
    for content in (b"", whole[:-30], whole[:5_000] + b"?" + whole[5_001:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            model.load(path)
    rewrite(path, {}, 99)
    with pytest.raises(ValueError, match=r"version 99.*upgrade gcecore"):
        model.load(path)


def test_features_are_streamed_from_a_mapped_file(fitted, tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", CROWD.features)
    monkeypatch.setattr(batches, "HELD_VALUES", 0)
    features = gcecore.read_features(tmp_path / "x.npy")
    assert not features.values.flags.owndata
    assert_same(fit(features), fitted)


def test_a_killed_run_resumes_to_the_same_result(fitted, tmp_path, monkeypatch):
    offer, epochs = checkpoints.Checkpoints.offer, []

    def offer_and_die(self, progress):
        offer(self, progress)
        epochs.append(progress.epochs)
        if epochs[-1] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints.Checkpoints, "offer", offer_and_die)
    options = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        fit(**options)
    assert_same(fit(**options), fitted)
    assert epochs == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="other data or settings"):
        fit(**options, seed=1)
    with pytest.raises(ValueError, match="other data or settings"):
        fit(CROWD.features[[*range(4_998), 4_999, 4_998]], **options)


def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(tmp_path, monkeypatch):
    train_block = step.block_trainer(QUICK["trunk"], Devices())
    options = {"checkpoint": tmp_path / "run", "checkpoint_seconds": 0, "held_out": 0}

    def with_a_huge_rate_later(state, block, steps, knobs):
        rate = knobs.learning_rate * (1e38 if state.moments.count > 70 else 1)
        return train_block(state, block, steps, knobs._replace(learning_rate=rate))

    with monkeypatch.context() as patch:
        patch.setattr(step, "block_trainer", lambda *_: with_a_huge_rate_later)
        with pytest.raises(FloatingPointError, match=r"diverged in epoch 3.*learning rate"):
            fit(**options)
    assert_same(fit(**options), fit(held_out=0))

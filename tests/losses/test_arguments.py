"""Wrong arguments of any type or shape, to every public function that leads to a kernel.

A kernel trusts its buffers, so one that got through would crash the process.
"""

import inspect
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gcecore
import gcecore_bindings.torch
from gcecore import model

N, K, R, D, A = 6, 3, 4, 5, 2
GOOD = {
    "class_logits": np.zeros((N, K), "f4"),
    "reliability_logits": np.zeros((N, A), "f4"),
    "extra_logits": np.zeros((N, A), "f4"),
    "weights": np.ones((N, A), "f4"),
    "labels": np.ones((N, A), "i4"),
    "annotators": np.full((N, A), R - 1, "i4"),
    "hidden": np.ones((N, D), "f4"),
    "weight": np.ones((R, D), "f4"),
    "bias": np.ones(R, "f4"),
    "confusions": (np.ones((K, K), "f4"), np.ones((R, K), "f4"), np.ones((R, K), "f4")),
    "confusion_logits": np.ones((R, K, K), "f4"),
    "table": model.Table(np.ones((R, D), "f4"), np.ones((R, 2, D), "f4")),
    "sources": np.ones((N, D), "f4"),
    "coefficients": np.ones((N, A), "f4"),
    "decays": np.ones((N, A), "f4"),
    "step": 1,
    "learning_rate": 0.1,
}
FUNCTIONS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gcecore, gcecore_bindings.torch, model)
    for name in module.__all__
    if name.endswith(("_loss", "_value", "_value_and_grad", "row_adam"))
}
OPTIONAL = {"reliability_logits", "extra_logits", "weights", "bias", "offsets", "threshold", "coefficients", "decays"}
OPTIONAL |= {"axis", "ignore_index", "class_weights"}
BROADCAST = {"reliability_logits", "extra_logits", "weights", "annotators"}
NOT_ARRAYS = ["text", b"ab", object(), {"a": 1}, {1}, [[1], [1, 2]], [None], 1j, Decimal(2), len, np.array(["a"])]


def in_framework(name, x):
    """Arrays as the function's own kind, where it has one that can hold them."""
    if isinstance(x, tuple):
        parts = [in_framework(name, part) for part in x]
        return model.Table(*parts) if isinstance(x, model.Table) else tuple(parts)
    if isinstance(x, np.ndarray) and x.dtype.kind in "biufc":
        return torch.tensor(x) if "torch" in name else jnp.asarray(x) if "model" in name else x
    return x


def arguments_of(name):
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    arguments = {key: GOOD.get(key, parameter.default) for key, parameter in parameters.items()}
    return arguments | ({"labels": GOOD["labels"][:, 0]} if name.endswith(".gce_loss") else {})


def call(name, arguments):
    return FUNCTIONS[name](**{key: in_framework(name, x) for key, x in arguments.items()})


def spoiled(key, good):
    """Values that cannot stand for a good one."""
    yield from NOT_ARRAYS
    if key not in OPTIONAL and key != "group":
        yield None
    if isinstance(good, tuple):
        yield tuple(good)[:-1]
        for place, part in enumerate(good):
            for wrong in spoiled("bias" if (key, place) == ("confusions", 0) else "", part):
                parts = (*good[:place], wrong, *good[place + 1 :])
                yield model.Table(*parts) if key == "table" else parts
    elif isinstance(good, np.ndarray):
        yield from (
            good[:-1],
            good[None],
            good[:, 0] if key in BROADCAST else good[0, ...],
            good.astype("c8"),
            good[:0],
            1,
        )
        if good.dtype.kind == "i":
            yield from (good + 0.5, *[good + 99] * (key != "labels"))
    else:
        yield from (np.ones(2, "f4"), np.ones((0, 1), "f4"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_wrong_argument_is_refused(name):
    arguments = arguments_of(name)
    call(name, arguments)
    for key in arguments.keys() - {"sparse"}:  # any value is true or false
        for wrong in spoiled(key, arguments[key]):
            with pytest.raises((TypeError, ValueError)):
                call(name, arguments | {key: wrong})
                pytest.fail(f"{key}={wrong!r} was taken")


def any_array(shape, dtype, largest, seed):
    return np.array(np.random.default_rng(seed).integers(-1, largest, shape)).astype(dtype)


ANYTHING = st.none() | st.builds(
    any_array,
    st.lists(st.sampled_from([0, 1, N, N + 1, K, R, D, A, N * A]), max_size=3),
    st.sampled_from(["?", "u1", "i2", "i4", "i8", "f2", "f4"]),
    st.sampled_from([1, 3, 120]),
    st.integers(0, 9),
)


@settings(max_examples=400)
@given(st.sampled_from(sorted(FUNCTIONS)), st.data())
def test_any_arguments_give_a_result_or_a_clear_error(name, data):
    arguments = arguments_of(name)
    keys = sorted(arguments.keys() - {"reduction", "backend", "sparse", "group"})
    changes = data.draw(st.dictionaries(st.sampled_from(keys), ANYTHING, min_size=1, max_size=3))
    try:
        call(name, arguments | changes)
    except (TypeError, ValueError) as error:
        assert any(word in str(error) for word in ("must", "but")), error


@pytest.mark.parametrize("threads", [0, 257, 1.5, None, "2"])
def test_a_wrong_thread_count(threads):
    before = gcecore.get_num_threads()
    with pytest.raises((TypeError, ValueError)):
        gcecore.set_num_threads(threads)
    assert gcecore.get_num_threads() == before

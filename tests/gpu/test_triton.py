"""What the conformance suites cannot show of the Triton kernels."""

import json
import sys
import types
from functools import partial

import jax
import numpy as np
import pytest

import gcecore
from gcecore_bindings.torch import binding, on_gpu
from gcecore_kernels.arrays import Result
from gcecore_kernels.gpu.launch import Tuning
from gcecore_kernels.ops.crowd import gpu as crowd_gpu
from gcecore_kernels.ops.tgce import gpu as tgce_gpu

from ..losses.drivers import jax_driver, torch_driver
from ..losses.oracle import assert_close, batch, expected, with_confusions, with_head
from ..losses.tensors import to_array, to_tensor

run = torch_driver("triton")


def test_every_variant_compiles_with_no_spill(python):
    """For sm_90, and every fifth for sm_80."""
    program = "import json, tests.gpu.compiling as c; print(json.dumps([c.resources(90), c.resources(80, every=5)]))"
    found, older = json.loads(python(program, TRITON_INTERPRET="0"))
    assert {name.partition("(")[0] for name in found} == {
        "survey", "pick", "tgce", "rescale", "head_logits", "hidden_gradient", "table_gradient",
        "enrol", "find_factors", "crowd", "write_gradients", "expected_pulls", "survey_grid", "grid_loss",
    }  # fmt: skip
    assert {name: usage for name, usage in (*found.items(), *older.items()) if usage["STACK"] or usage["LOCAL"]} == {}


@pytest.mark.parametrize(("classes", "most"), [(100_000, 3), (20, 300)])
def test_very_long_rows_and_many_votes(classes, most):
    case = batch(2, classes, most, padded=True)
    assert_close(run(**case), expected(**case))


@pytest.mark.parametrize(
    "case",
    [batch(37, 5), batch(37, 300), with_confusions(batch(20, 5), 40), with_confusions(batch(3, 150), 2, shared=False)],
    ids=["short", "long", "crowd", "crowd alone"],
)
def test_other_tile_sizes(case, monkeypatch):
    for module in (tgce_gpu, crowd_gpu):
        monkeypatch.setattr(module, "launch", partial(module.launch, tuning=Tuning(values=128)))
    assert_close(run(**case), expected(**case))


@pytest.fixture
def unseen(monkeypatch):
    """The host does not look at the values, as it does not at a GPU's."""
    monkeypatch.setattr(binding, "check_votes", lambda *_: None)


@pytest.mark.parametrize(("classes", "is_crowd"), [(5, False), (40, False), (5, True)])
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("labels", 4, 2**40),
        ("offsets", 9, -(2**40)),
        ("offsets", -1, 2**40),
        ("offsets", 0, 1),
        ("annotators", 4, 2**40),
    ],
)
def test_bad_values_give_nan_where_the_host_cannot_look(unseen, classes, is_crowd, name, place, value):
    case = with_head(batch(37, classes), 9, 4)
    case = with_confusions(case, 9) if is_crowd else case
    case["labels"][4] = 0
    (case["head"][3] if name == "annotators" else case[name])[place] = value
    loss, d_class, _, d_hidden, *_ = run(**case)
    assert all(np.isnan(x).all() for x in (loss, d_class, d_hidden))


def test_a_bad_q_gives_nan():
    for case in (batch(5, 3), with_confusions(batch(5, 3), 2)):
        assert all(np.isnan(x).any() for x in run(**case, q=np.array(1.5, np.float32)))


@pytest.fixture
def interpreted_jax_triton(monkeypatch):
    """jax-triton cannot be imported without a GPU. This stands in for its one function, on the interpreter."""

    def triton_call(*arguments, kernel, grid, out_shape, zeroed_outputs, **constants):
        arrays = [x for x in arguments if not isinstance(x, int)]
        results = [Result(x.shape, x.dtype.name, place in zeroed_outputs) for place, x in enumerate(out_shape)]

        def run(*values):
            tensors = [to_tensor(np.array(x)) for x in values]
            with np.errstate(all="ignore"):
                return [
                    to_array(x)
                    for x in on_gpu.run(kernel, grid, [*tensors, *arguments[len(arrays) :]], results, **constants)
                ]

        return jax.pure_callback(run, out_shape, *arrays)

    monkeypatch.setitem(sys.modules, "jax_triton", types.SimpleNamespace(triton_call=triton_call))
    with jax.disable_jit():  # the interpreter is not safe on XLA's threads
        yield
    del sys.modules["gcecore.losses.jax_triton"], gcecore.losses.jax_triton


@pytest.mark.parametrize("options", [{}, {"reduction": "none", "upstream": np.linspace(0, 1, 9)}])
def test_the_route_from_jax(interpreted_jax_triton, options):
    crowd = with_confusions(with_head(batch(9, 3, padded=True), 5, 4), 5)
    for case in (batch(9, 20) | options, crowd | options):
        assert_close(jax_driver("triton")(**case), expected(**case))


def test_jax_says_which_extra_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax_triton", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install '.\[jax-triton\]'"):
        gcecore.tgce_loss([[0.0, 1.0]], [[0.0]], [[1]], backend="triton")

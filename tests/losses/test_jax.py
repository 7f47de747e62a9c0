"""The loss under JAX's transformations."""

import ctypes
import shutil
import subprocess
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gcecore
from gcecore.losses import ffi
from gcecore_kernels.cpu.runtime import xla_abi

from .oracle import assert_close, batch, expected

Z, A, LABELS, _ = batch(20, 4, padded=True).values()
backends = pytest.mark.parametrize("backend", ["numba", "reference"])


@pytest.fixture(autouse=True)
def strict():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


def test_one_native_call_and_no_callback():
    text = jax.jit(jax.value_and_grad(gcecore.tgce_loss, (0, 1))).lower(Z, A, LABELS).compile().as_text()
    assert text.count("custom_call_target=") == text.count('custom_call_target="gcecore"') == 1


def test_a_loss_alone_makes_no_gradient():
    text = jax.jit(gcecore.tgce_loss).lower(Z, A, LABELS).as_text()
    assert next(line for line in text.splitlines() if "custom_call" in line).endswith("-> tensor<f32>")


@backends
def test_vmap_and_scan(backend):
    step = jax.value_and_grad(lambda z, a, q: gcecore.tgce_loss(z, a, LABELS, q=q, backend=backend), (0, 1))
    zs, qs = np.stack([Z, 2 * Z, -Z]), np.array([0, 0.2, 1], np.float32)
    mapped = jax.jit(jax.vmap(step, (0, None, 0)))(zs, A, qs)
    scanned = jax.lax.scan(lambda _, x: (None, step(x[0], A, x[1])), None, (zs, qs))[1]
    for results in (mapped, scanned):
        for i, (z, q) in enumerate(zip(zs, qs, strict=True)):
            assert_close([np.asarray(x[i]) for x in jax.tree.leaves(results)], expected(z, A, LABELS, q=float(q)))


def test_gradient_through_vmap_scan_and_checkpoint():
    loss = jax.checkpoint(lambda z: gcecore.tgce_loss(z, A, LABELS))
    for over in (jax.vmap(loss), partial(jax.lax.map, loss)):
        gradient = jax.grad(lambda zs, over=over: over(zs).sum())(np.stack([Z, Z]))
        assert_close([np.asarray(gradient[1])], expected(Z, A, LABELS)[1:2])


def test_a_new_q_or_batch_compiles_nothing(caplog):
    gcecore.tgce_loss(Z, A, LABELS, q=0.1)
    with jax.log_compiles():
        gcecore.tgce_loss(Z + 1, A, LABELS[::-1], q=0.2)
        assert not caplog.records
        gcecore.tgce_loss(Z[:7], A[:7], LABELS[:7])
        assert caplog.records


def test_gradients_by_weights_q_and_threshold():
    weights = np.ones_like(A)
    loss = lambda w, q, c: gcecore.tgce_loss(Z, A, LABELS, weights=w, q=q, threshold=c)  # noqa: E731
    d_weights, d_q, d_threshold = jax.grad(loss, (0, 1, 2))(weights, 0.3, 0.2)
    at = lambda q, c: expected(Z, A, LABELS, q=q, threshold=c)[0]  # noqa: E731
    assert d_weights.sum() == pytest.approx(at(0.3, 0.2), rel=1e-5)
    assert d_q == pytest.approx((at(0.3001, 0.2) - at(0.2999, 0.2)) / 2e-4, rel=1e-4)
    assert d_threshold == pytest.approx((at(0.3, 0.2001) - at(0.3, 0.1999)) / 2e-4, rel=1e-4)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_second_derivatives_are_right_or_an_error(reduction):
    def curvature(backend):
        slope = jax.grad(lambda z: gcecore.tgce_loss(z, A, LABELS, reduction=reduction, backend=backend).sum())
        return jax.grad(lambda z: slope(z)[0, 0])(Z)

    with pytest.raises(NotImplementedError, match="backend='reference'"):
        curvature("numba")
    step = np.zeros(Z.shape)
    step[0, 0] = 1e-5
    up, down = (expected(Z + sign * step, A, LABELS, reduction=reduction)[1] for sign in (1, -1))
    assert_close([np.asarray(curvature("reference"))], [(up - down) / 2e-5], 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"labels": [0, 4, 1]}, "labels must be below"), ({"offsets": [0, 3, 2]}, "offsets must"), ({"q": 2.0}, "q must")],
)
def test_bad_values_under_jit(change, message):
    values = {
        name: jnp.array(x) for name, x in ({"labels": [0, 1, 1], "offsets": [0, 1, 3], "q": 0.3} | change).items()
    }
    step = jax.jit(jax.value_and_grad(gcecore.tgce_loss), static_argnames="backend")
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(step(Z[:2], A[0, :3], **values, backend="numba"))
    loss, gradient = step(Z[:2], A[0, :3], **values, backend="reference")
    assert np.isnan(loss)
    assert np.isnan(gradient).any()


def test_a_q_that_a_jitted_function_closes_over():
    q = jnp.array(0.5)
    loss = jax.jit(lambda z: gcecore.tgce_loss(z, A, LABELS, q=q))(Z)
    np.testing.assert_allclose(loss, expected(Z, A, LABELS, q=0.5)[0], rtol=1e-5)


def test_gce_at_q_zero_is_cross_entropy():
    labels = abs(LABELS[:, 0])
    answer = optax.softmax_cross_entropy_with_integer_labels(Z, labels)
    np.testing.assert_allclose(gcecore.gce_loss(Z, labels, q=0, reduction="none"), answer, rtol=1e-5)


def test_when_xla_refuses_the_handler(monkeypatch):
    monkeypatch.setattr(ffi, "_refusal", lambda: "unsupported API version")
    with pytest.warns(UserWarning, match="slower reference") as warned:
        losses = [gcecore.tgce_loss(Z, A, LABELS) for _ in range(2)]
    assert len(warned) == 1
    np.testing.assert_allclose(losses, expected(Z, A, LABELS)[0], rtol=1e-5)
    with pytest.raises(RuntimeError, match="unsupported API version"):
        gcecore.tgce_loss(Z, A, LABELS, backend="numba")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_structs_match_the_header_that_jaxlib_ships(tmp_path):
    structs = [x for x in vars(xla_abi).values() if isinstance(x, type) and issubclass(x, ctypes.Structure)]
    claims = [f"offsetof({s.__name__}, {name}) == {getattr(s, name).offset}" for s in structs for name, _ in s._fields_]
    claims += [
        f"XLA_FFI_Extension_Metadata == {xla_abi.METADATA_EXTENSION}",
        f"XLA_FFI_Error_Code_INVALID_ARGUMENT == {xla_abi.INVALID_ARGUMENT}",
    ]
    source = tmp_path / "check.cc"
    source.write_text('#include "xla/ffi/api/c_api.h"\n' + "".join(f"static_assert({claim});\n" for claim in claims))
    subprocess.run(["c++", "-std=c++17", "-fsyntax-only", f"-I{jax.ffi.include_dir()}", source], check=True)
    assert len(claims) > 50

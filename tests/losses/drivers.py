"""Every way to call the losses, behind one interface: NumPy in, NumPy out.

A driver returns the loss and the gradients of `(loss * upstream).sum()`. With `head`, which is
(hidden, weight, bias, annotators), it calls the loss with the fused head, and the head's gradients follow. With
`confusions`, which is (shared, bias, diagonal, annotators), it calls the crowd loss, and theirs come last.
"""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gcecore
import gcecore_bindings.torch

from .tensors import through_torch


def call(module, reals, annotators, labels, has_head, has_confusions, **options):
    z, a, *rest = reals
    name, tables = ("crowd_loss", [tuple(rest[-3:])]) if has_confusions else ("tgce_loss", [])
    if has_head:
        return getattr(module, f"linear_{name}")(z, *rest[:3], *tables, annotators, labels, extra_logits=a, **options)
    return getattr(module, name)(z, a, *tables, *[annotators] * has_confusions, labels, **options)


def split(z, a, head, confusions):
    """The reals, the annotators, and which loss they are for."""
    parts = {"has_head": bool(head), "has_confusions": bool(confusions)}
    return (z, a, *head[:3], *confusions[:3]), (confusions or head or [None])[-1], parts


def numpy_driver(backend):
    def run(z, a, labels, upstream=None, head=(), confusions=(), **options):
        if upstream is not None or head:
            pytest.skip("NumPy has no upstream gradient and no head")
        name, tables = ("crowd", (confusions[:3], confusions[3])) if confusions else ("tgce", ())
        loss, gradients = getattr(gcecore, f"{name}_value_and_grad")(z, a, *tables, labels, backend=backend, **options)
        alone = getattr(gcecore, f"{name}_value")(z, a, *tables, labels, backend=backend, **options)
        np.testing.assert_allclose(alone, loss, rtol=1e-6 * bool(confusions))  # its chunks may differ
        return loss, *gradients[:2], *(gradients[2] if confusions else ())

    return run


@contextmanager
def quickly_compiled(is_quick):
    """XLA's optimiser takes longer over the reference than all else. `test_jax.py` leaves it on."""
    jax.config.update("jax_disable_most_optimizations", is_quick)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


def jax_driver(backend):
    def run(z, a, labels, upstream=1.0, head=(), confusions=(), **options):
        reals, annotators, parts = split(z, a, head, confusions)
        with jax.enable_x64(z.dtype == np.float64), quickly_compiled(backend == "reference"):
            loss, pull_back = jax.vjp(
                lambda *reals: call(gcecore, reals, annotators, labels, backend=backend, **parts, **options), *reals
            )
            gradients = pull_back(jnp.broadcast_to(jnp.asarray(upstream, loss.dtype), loss.shape))
            return jax.tree.map(np.asarray, (loss, *gradients))

    return run


def torch_driver(backend, device="cpu", wrap=lambda function: function):
    def loss(*reals, **options):
        return call(gcecore_bindings.torch, reals, backend=backend, **options)

    def run(z, a, labels, upstream=1.0, head=(), confusions=(), **options):
        if backend == "triton" and z.dtype == np.float64:
            pytest.skip("Triton's kernels compute in float32")
        reals, annotators, parts = split(z, a, head, confusions)
        votes = {"annotators": annotators, "labels": labels}
        return through_torch(wrap(loss), reals, upstream, device, **votes, **parts, **options)

    return run


DRIVERS = {
    "numpy-numba": numpy_driver("numba"),
    "numpy-reference": numpy_driver("reference"),
    "jax-numba": jax_driver("numba"),
    "jax-reference": jax_driver("reference"),
    "torch-numba": torch_driver("numba"),
    "torch-reference": torch_driver("reference"),
    "torch-triton": torch_driver("triton"),  # in its interpreter
}

"""The TGCE loss and both gradients: by gcecore, and by the best that each framework can do alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import gcecore
import gcecore_bindings.torch

from .shapes import Batch, Q

Timed = Callable[[], Any]


def jitted(function: Callable[..., Any], *arrays: Any) -> Timed:
    is_double = any(x.dtype == np.float64 for x in jax.tree.leaves(arrays))
    with jax.enable_x64(is_double):
        compiled, arrays = jax.jit(function), jax.device_put(arrays)
    wait = jax.block_until_ready if jax.default_backend() == "cpu" else lambda x: x  # on a GPU, calls queue

    def run() -> Any:
        return wait(compiled(*arrays))

    return jax.enable_x64(True)(run) if is_double else run


def in_jax(loss: Callable[..., Any], batch: Batch, index: Any) -> Timed:
    function = jax.value_and_grad(loss, (0, 1)) if batch.wants_gradient else loss
    return jitted(function, *batch[:3], index, batch.upstream)


def as_tensor(x: Any, device: str = "cpu") -> Any:
    """Integers are int64, as they are in torch programs."""
    if x is None:
        return None
    kind = torch.int64 if x.dtype.kind == "i" else getattr(torch, x.dtype.name)
    return torch.tensor(x.astype(np.float32) if kind == torch.bfloat16 else x, dtype=kind, device=device)


def in_torch(loss: Callable[..., Any], batch: Batch, index: Any, device: str = "cpu") -> Timed:
    tensors = [as_tensor(x, device) for x in (*batch[:3], index, batch.upstream)]
    if not batch.wants_gradient:
        return lambda: loss(*tensors)
    logits = [x.requires_grad_() for x in tensors[:2]]

    def step() -> Any:
        value = loss(*tensors)
        return value.detach(), torch.autograd.grad(value, logits)

    return step


def our_loss(module: Any, z: Any, a: Any, labels: Any, offsets: Any, upstream: Any, **options: Any) -> Any:
    if upstream is None:
        return module.tgce_loss(z, a, labels, offsets=offsets, q=Q, **options)
    return module.tgce_loss(z, a, labels, offsets=offsets, q=Q, reduction="none") @ upstream


def ours_numpy(batch: Batch) -> Timed:
    function = gcecore.tgce_value_and_grad if batch.wants_gradient else gcecore.tgce_value
    return lambda: function(*batch[:3], offsets=batch.offsets, q=Q)


def ours_jax(batch: Batch) -> Timed:
    return in_jax(partial(our_loss, gcecore), batch, batch.offsets)


def ours_torch(batch: Batch, device: str = "cpu", backend: str = "auto") -> Timed:
    return in_torch(partial(our_loss, gcecore_bindings.torch, backend=backend), batch, batch.offsets, device)


def reduced(xp: Any, log_p: Any, trust: Any, labels: Any, classes: int, weights: Any) -> Any:
    c = (1 - classes**-Q) / Q
    losses = c + trust * (-xp.expm1(Q * log_p) / Q - c)
    if labels.ndim == 2:
        return xp.where(labels >= 0, losses, 0).sum() / (labels >= 0).sum()
    return losses.mean() if weights is None else (losses * weights).sum()


def jax_sparse_loss(z: Any, a: Any, labels: Any, items: Any, upstream: Any) -> Any:
    z, a = (x.astype(jnp.promote_types(x.dtype, jnp.float32)) for x in (z, a))
    if items is None:
        log_p = jnp.take_along_axis(jax.nn.log_softmax(z), labels.clip(0), 1, mode="promise_in_bounds")
    else:
        log_p = z[items, labels] - jax.nn.logsumexp(z, axis=1)[items]
    return reduced(jnp, log_p, jax.nn.sigmoid(a), labels, z.shape[1], None if upstream is None else upstream[items])


def torch_sparse_loss(z: Any, a: Any, labels: Any, items: Any, upstream: Any) -> Any:
    z, a = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (z, a))
    if items is None:
        log_p = z.log_softmax(1).gather(1, labels.clip(0))
    else:
        log_p = z.flatten().index_select(0, items * z.shape[1] + labels) - z.logsumexp(1).index_select(0, items)
    return reduced(torch, log_p, a.sigmoid(), labels, z.shape[1], None if upstream is None else upstream[items])


def xla_autodiff(batch: Batch) -> Timed:
    return in_jax(jax_sparse_loss, batch, batch.items)


def xla_by_hand(batch: Batch) -> Timed:
    """The mean's gradient written out, with flat indices and every hint that XLA takes."""

    def value_and_grad(z: Any, a: Any, labels: Any, items: Any) -> Any:
        size, classes = z.shape
        hints: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        index, log_sum = items * classes + labels, jax.nn.logsumexp(z, axis=1)
        log_p = z.ravel().at[index].get(**hints) - log_sum.at[items].get(indices_are_sorted=True, **hints)
        trust, power, c = jax.nn.sigmoid(a), jnp.exp(Q * log_p), (1 - classes**-Q) / Q
        gap, pull = (1 - power) / Q - c, trust * power / len(a)
        pulls = jnp.zeros(size, z.dtype).at[items].add(pull, indices_are_sorted=True, **hints)
        d_class = (jnp.exp(z - log_sum[:, None]) * pulls[:, None]).ravel().at[index].add(-pull, **hints)
        return c + (trust * gap).mean(), (d_class.reshape(z.shape), trust * (1 - trust) * gap / len(a))

    return jitted(value_and_grad, *batch[:3], batch.items)


def torch_eager(batch: Batch, device: str = "cpu") -> Timed:
    return in_torch(torch_sparse_loss, batch, batch.items, device)


def torch_compiled(batch: Batch, device: str = "cpu") -> Timed:
    torch.compiler.reset()
    return in_torch(torch.compile(torch_sparse_loss, fullgraph=True, dynamic=False), batch, batch.items, device)


def copy(batch: Batch) -> Timed:
    """Move the kernel's bytes on all cores: read every input, and write two fresh arrays for the gradients."""
    reals, codes = ([x.ravel().view(np.int16) for x in part if x is not None] for part in (batch[:2], batch[2:4]))
    if not batch.wants_gradient:
        reals, codes = [], reals + codes

    def move() -> Any:
        copies = [torch.from_numpy(np.empty_like(x)).copy_(torch.from_numpy(x)) for x in reals]
        return copies, [torch.from_numpy(x.view(np.int32)).amax() for x in codes]

    return move


def same_results(result: Any, expected: Any, tolerance: float = 2e-3) -> None:
    for got, wanted in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        allowed = 1e-2 if got.dtype.itemsize == 2 else tolerance
        got, wanted = (np.asarray(x.double().cpu() if torch.is_tensor(x) else x, float) for x in (got, wanted))
        assert abs(got - wanted).max() <= allowed * abs(wanted).max()

"""TGCE and both gradients on masks: by gcecore, and by the best that each framework can do alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import gcecore
import gcecore_bindings.torch

from . import loss_contenders as by
from .loss_contenders import Timed
from .shapes import Q

IGNORED = 255


class Masks(NamedTuple):
    z: np.ndarray
    a: np.ndarray
    labels: np.ndarray
    axis: int


class MaskShape(NamedTuple):
    items: tuple[int, ...]  # the batch, and then an image's or a volume's size
    classes: int
    raters: int
    variant: str = ""  # or "channels last", or "shared reliability" for one a rater and image

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.items))} K={self.classes} A={self.raters} {self.variant}".strip()

    def batch(self) -> Masks:
        rng, axis = np.random.default_rng(0), len(self.items) if self.variant == "channels last" else 1

        def shape(columns: int, items: tuple[int, ...] = self.items) -> tuple[int, ...]:
            return (*items[:axis], columns, *items[axis:])

        labels = rng.integers(self.classes, size=shape(self.raters), dtype=np.uint8)
        labels[rng.random(labels.shape, np.float32) < 0.1] = IGNORED
        by_image = (self.items[0], *[1] * len(self.items[1:]))
        a = rng.standard_normal(shape(self.raters, by_image if "shared" in self.variant else self.items), np.float32)
        return Masks(rng.standard_normal(shape(self.classes), np.float32), a, labels, axis)


def reduced(xp: Any, log_p: Any, trust: Any, labels: Any, classes: int) -> Any:
    c, is_vote = (1 - classes**-Q) / Q, labels != IGNORED
    return xp.where(is_vote, c + trust * ((1 - xp.exp(Q * log_p)) / Q - c), 0).sum() / is_vote.sum()


def by_comparing(log_softmax: Any, labels: Any, classes: Any, axis: int) -> Any:
    """Each vote's log p with no gather, whose gradient would be a scatter. A compiler can fuse it."""
    start, rest = (slice(None),) * axis, (None,) * (labels.ndim - axis - 1)
    return ((labels[*start, :, None] == classes[:, *rest]) * log_softmax[*start, None]).sum(axis + 1)


def jax_loss(z: Any, a: Any, labels: Any, axis: int, compares: bool) -> Any:
    log_softmax, classes = jax.nn.log_softmax(z, axis), z.shape[axis]
    if compares:
        log_p = by_comparing(log_softmax, labels, jnp.arange(classes, dtype=labels.dtype), axis)
    else:
        log_p = jnp.take_along_axis(log_softmax, labels.clip(0, classes - 1), axis, mode="promise_in_bounds")
    return reduced(jnp, log_p, jax.nn.sigmoid(a), labels, classes)


def torch_loss(z: Any, a: Any, labels: Any, axis: int, compares: bool) -> Any:
    log_softmax, classes = z.log_softmax(axis), z.shape[axis]
    if compares:
        log_p = by_comparing(log_softmax, labels, torch.arange(classes, dtype=labels.dtype, device=z.device), axis)
    else:
        log_p = log_softmax.gather(axis, labels.clamp(max=classes - 1).long())
    return reduced(torch, log_p, a.sigmoid(), labels, classes)


def in_jax(loss: Callable[..., Any], masks: Masks) -> Timed:
    return by.jitted(jax.value_and_grad(partial(loss, axis=masks.axis), (0, 1)), *masks[:3])


def in_torch(loss: Callable[..., Any], masks: Masks, device: str) -> Timed:
    z, a, labels = (torch.tensor(x, device=device) for x in masks[:3])
    logits = z.requires_grad_(), a.requires_grad_()

    def step() -> Any:
        value = loss(z, a, labels, axis=masks.axis)
        return value.detach(), torch.autograd.grad(value, logits)

    return step


def ours_numpy(masks: Masks) -> Timed:
    return partial(gcecore.tgce_value_and_grad, *masks[:3], q=Q, axis=masks.axis, ignore_index=IGNORED)


def ours_jax(masks: Masks) -> Timed:
    return in_jax(partial(gcecore.tgce_loss, q=Q, ignore_index=IGNORED), masks)


def ours_torch(masks: Masks, device: str = "cpu", backend: str = "auto") -> Timed:
    loss = partial(gcecore_bindings.torch.tgce_loss, q=Q, ignore_index=IGNORED, backend=backend)
    return in_torch(loss, masks, device)


def xla(masks: Masks, _device: str = "", *, compares: bool) -> Timed:
    return in_jax(partial(jax_loss, compares=compares), masks)


def xla_by_hand(masks: Masks, _device: str = "") -> Timed:
    """The gradients written out, with a loop over the raters that XLA can fuse."""
    axis, classes = masks.axis, masks.z.shape[masks.axis]

    def value_and_grad(z: Any, a: Any, labels: Any) -> Any:
        log_softmax, is_vote, trust = jax.nn.log_softmax(z, axis), labels != IGNORED, jax.nn.sigmoid(a)
        log_p = jnp.take_along_axis(log_softmax, labels.clip(0, classes - 1), axis, mode="promise_in_bounds")
        power, c, share = jnp.exp(Q * log_p), (1 - classes**-Q) / Q, is_vote / is_vote.sum()
        gap, pull = ((1 - power) / Q - c) * share, trust * power * share
        proba, k = jnp.exp(log_softmax), jax.lax.broadcasted_iota(labels.dtype, z.shape, axis)
        columns = (jnp.split(x, labels.shape[axis], axis) for x in (pull, labels))
        d_class = sum(pulls * (proba - (said == k)) for pulls, said in zip(*columns, strict=True))
        shared = tuple(at for at in range(a.ndim) if a.shape[at] != labels.shape[at])
        return c + (trust * gap).sum(), (d_class, (trust * (1 - trust) * gap).sum(shared, keepdims=True))

    return by.jitted(value_and_grad, *masks[:3])


def torch_eager(masks: Masks, device: str = "cpu") -> Timed:
    return in_torch(partial(torch_loss, compares=False), masks, device)


def torch_compiled(masks: Masks, device: str = "cpu", *, compares: bool) -> Timed:
    torch.compiler.reset()
    return in_torch(partial(torch.compile(torch_loss, fullgraph=True, dynamic=False), compares=compares), masks, device)


def copy(masks: Masks) -> Timed:
    """Move the kernel's bytes on all cores: read every input, and write two fresh arrays for the gradients."""

    def move() -> Any:
        copies = [torch.from_numpy(np.empty_like(x)).copy_(torch.from_numpy(x)) for x in masks[:2]]
        return copies, torch.from_numpy(masks.labels).amax()

    return move


PEERS: dict[str, Callable[..., Timed]] = {
    "XLA, gather": partial(xla, compares=False),
    "XLA, compare": partial(xla, compares=True),
    "XLA by hand": xla_by_hand,
    "torch.compile, gather": partial(torch_compiled, compares=False),
    "torch.compile, compare": partial(torch_compiled, compares=True),
    "torch eager": torch_eager,
}

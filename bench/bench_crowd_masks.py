"""The crowd loss and its gradients on masks, each of which has one annotator and one reliability."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import gcecore
import gcecore_bindings.torch

from .harness import Row
from .loss_contenders import Timed, jitted, same_results
from .mask_contenders import IGNORED, MaskShape

ANNOTATORS = 50


def batch(shape: MaskShape) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """The reals, and then the annotators and the labels."""
    (z, a, labels, _), rng, classes = shape.batch(), np.random.default_rng(0), shape.classes
    tables = (rng.normal(mean, 0.5, (rows, classes)) for mean, rows in ((0, classes), (0, ANNOTATORS), (2, ANNOTATORS)))
    return (z, a, *(x.astype(np.float32) for x in tables)), (rng.integers(ANNOTATORS, size=a.shape), labels)


def ours(module: Any, z: Any, a: Any, shared: Any, bias: Any, diagonal: Any, annotators: Any, labels: Any) -> Any:
    return module.crowd_loss(z, a, (shared, bias, diagonal), annotators, labels, axis=1, ignore_index=IGNORED)


def by_product(xp: Any, z: Any, a: Any, shared: Any, bias: Any, diagonal: Any, annotators: Any, labels: Any) -> Any:
    """A matrix product gives the chance of every answer, and each vote picks its own."""
    (size, classes), softmax = z.shape[:2], torch.softmax if xp is torch else jax.nn.softmax
    matrices = softmax(shared + bias[:, None] + diagonal[:, None] * xp.eye(classes), 2)[annotators.reshape(size, -1)]
    chances = xp.einsum("bkn,baky->bayn", softmax(z, 1).reshape(size, classes, -1), matrices)
    labels, trust = labels.reshape(*chances.shape[:2], 1, -1), 1 / (1 + xp.exp(-a.reshape(size, -1, 1, 1)))
    if xp is torch:
        chosen = chances.gather(2, labels.clamp(max=classes - 1).long())
    else:
        chosen = (chances * (labels == jnp.arange(classes, dtype=labels.dtype)[:, None])).sum(2, keepdims=True)
    is_vote = labels != IGNORED
    return -xp.where(is_vote, xp.log(trust * chosen + (1 - trust) / classes), 0).sum() / is_vote.sum()


def in_jax(loss: Any, data: Any) -> Timed:
    return jitted(jax.value_and_grad(loss, range(5)), *data[0], *data[1])


def in_torch(loss: Any, data: Any, compiles: bool = False) -> Timed:
    torch.compiler.reset()
    reals, codes = [torch.tensor(x, requires_grad=True) for x in data[0]], list(map(torch.tensor, data[1]))
    loss = torch.compile(loss, fullgraph=True, dynamic=False) if compiles else loss
    return lambda: ((value := loss(*reals, *codes)).detach(), torch.autograd.grad(value, reals))


OURS = {
    "JAX": partial(in_jax, partial(ours, gcecore)),
    "torch": partial(in_torch, partial(ours, gcecore_bindings.torch)),
}
PEERS = {
    "XLA": partial(in_jax, partial(by_product, jnp)),
    "torch.compile": partial(in_torch, partial(by_product, torch), compiles=True),
    "torch eager": partial(in_torch, partial(by_product, torch)),
}
SHAPES = [
    MaskShape(items, classes, raters, "shared reliability")
    for items, classes, raters in (
        ((8, 448, 448), 2, 4),
        ((2, 64, 96, 96), 4, 3),
        ((6, 300, 400), 8, 7),
        ((3, 375, 500), 21, 2),
    )
]
ROWS = [Row("crowd masks", str(x), partial(batch, x), OURS, PEERS, agree=same_results) for x in SHAPES]


def test_crowd_masks(compete: Any) -> None:
    compete()

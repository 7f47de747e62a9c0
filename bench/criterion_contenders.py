"""A step of `CrowdLoss`, forward and backward: beside cross-entropy, and beside the best that torch can do alone.

Every item has as many votes, so a peer can keep them in a plain table, and is spared their weights.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import torch
from torch.nn import functional as F

import gcecore
from gcecore.criterion.core import DEFAULTS
from gcecore_bindings.torch import CrowdLoss

from .crowd_contenders import IN_TORCH, CrowdShape
from .loss_contenders import Timed, as_tensor, jitted

DEFAULT_Q, DEFAULT_SMOOTHING = DEFAULTS["classes"]
TOLERANCE = 1e-2  # by chance, a few annotators look a little like copy-cats, and their votes weigh just under 1


class Step(NamedTuple):
    votes: gcecore.Annotations  # on four times as many items as the batch has, and on at least 2,000
    class_logits: np.ndarray
    rows: np.ndarray


def step_of(shape: CrowdShape) -> Step:
    """Annotators are drawn as in `CrowdShape`, and give the true class in 70% of their votes."""
    rng, items, size = np.random.default_rng(0), max(4 * shape.items, 2_000), shape.annotators
    draws, truth = rng.random(items * shape.votes), rng.integers(shape.classes, size=items).repeat(shape.votes)
    who = np.where(draws < 0.5, (size + 1) ** (2 * draws) - 1, (2 * draws - 1) * size).astype(np.int32)
    labels = np.where(rng.random(len(who)) < 0.7, truth, rng.integers(shape.classes, size=len(who)))
    ids = (np.arange(count) for count in (items, size, shape.classes))
    votes = gcecore.Annotations(np.arange(items + 1) * shape.votes, who, labels, *ids)
    return Step(
        votes, 2 * rng.standard_normal((shape.items, shape.classes), np.float32), rng.permutation(items)[: shape.items]
    )


def _in_torch(loss: Callable[..., Any], step: Step, targets: np.ndarray, tables: list[Any], device: str) -> Timed:
    """As in a training loop that clears the gradients."""
    z, given = as_tensor(step.class_logits, device).requires_grad_(), as_tensor(targets, device)
    leaves = z, *tables

    def run() -> Any:
        for x in leaves:
            x.grad = None
        (value := loss(z, given)).backward()
        return value.data, [x.grad for x in leaves]

    return run


def ours_torch(step: Step, device: str = "cpu", is_frozen: bool = False, **options: Any) -> Timed:
    criterion = CrowdLoss(step.votes, **options).to(device).requires_grad_(not is_frozen)
    return _in_torch(criterion, step, step.rows, [x for x in criterion.parameters() if x.requires_grad], device)


def ours_jax(step: Step) -> Timed:
    def loss(z: Any, params: Any, rows: Any, criterion: Any) -> Any:
        return criterion.with_params(params)(z, rows)

    criterion = gcecore.CrowdLoss(step.votes)
    return jitted(jax.value_and_grad(loss, (0, 1)), step.class_logits, criterion.params, step.rows, criterion)


def cross_entropy(step: Step, device: str = "cpu") -> Timed:
    return _in_torch(F.cross_entropy, step, step.rows % step.votes.n_classes, [], device)


def optax_cross_entropy(step: Step) -> Timed:
    def loss(z: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(z, labels).mean()

    return jitted(jax.value_and_grad(loss), step.class_logits, step.rows % step.votes.n_classes)


def _peer(formula: Callable[..., Any], is_compiled: bool, step: Step, device: str = "cpu") -> Timed:
    votes, start = step.votes, CrowdLoss(step.votes).to(device)
    annotators, labels = (as_tensor(x.reshape(votes.n_items, -1), device) for x in (votes.annotators, votes.labels))
    items = torch.arange(len(step.rows), device=device).repeat_interleave(labels.shape[1])
    tables = getattr(start, "shared", None), start.bias, start.diagonal

    def loss(z: Any, rows: Any) -> Any:
        picked = (x.index_select(0, rows).ravel() for x in (annotators, labels))
        powers = formula(IN_TORCH, z, tables, *picked, items) ** DEFAULT_Q
        return (1 - powers.mean()) / DEFAULT_Q + DEFAULT_SMOOTHING * (z.logsumexp(1).mean() - z.mean())

    torch.compiler.reset()
    function = torch.compile(loss, fullgraph=True, dynamic=False) if is_compiled else loss
    return _in_torch(function, step, step.rows, list(start.parameters()), device)


def peers(shape: CrowdShape) -> dict[str, Callable[..., Timed]]:
    return {
        f"{engine} {name}": partial(_peer, formula, engine == "torch.compile")
        for engine in ("torch eager", "torch.compile")
        for name, formula in shape.formulas().items()
    }

"""`CrowdLoss` as its manual has it, in float64, on whole matrices. The tables and the copy-cats come from gcecore."""

import numpy as np
import torch

from gcecore import Annotations, aggregate

from ..losses.tensors import to_array, to_tensor

LEARNED = "bias", "diagonal", "reliability_weight", "reliability_bias"


def crowd_of(items, classes, in_features=None, seed=0):
    """Ragged votes, some items with none, and a batch with repeated rows and with rows that are no item."""
    rng = np.random.default_rng(seed)
    is_asked = rng.random((items, 12)) < rng.random((items, 1))
    is_right = rng.random((items, 12)) < np.linspace(0.5, 0.95, 12)
    labels = np.where(is_right, rng.integers(classes, size=(items, 1)), rng.integers(classes, size=(items, 12)))
    is_asked[0], is_asked[1] = True, False
    votes = Annotations.from_dense(np.where(is_asked, labels, np.nan), classes=range(classes))
    rows = np.append([0, 1, -100, 0], rng.integers(-1, items, items))
    z, hidden = (2 * rng.standard_normal((len(rows), size), np.float32) for size in (classes, in_features or 0))
    return votes, z, rows, hidden if in_features else None


def moved(criterion):
    """With its tables away from their start, as after some training."""
    for table in criterion.parameters():
        table.data += torch.randn(table.shape, generator=torch.Generator().manual_seed(0)) / 2
    return criterion


def expected_of(votes, tables, z, rows, hidden=None, reduction="mean", upstream=1.0, q=0.3, label_smoothing=0.05):
    """The loss, and its gradients by z, by any hidden, and by the tables."""
    given = {name: np.asarray(x) for name, x in tables.items()} | {"z": z, "hidden": hidden}
    reals = {name: torch.tensor(x.astype(float), requires_grad=True) for name, x in given.items() if x is not None}
    items, slots = np.nonzero(rows[:, None] == votes.items)
    (who, said), z = (torch.tensor(x[slots]).long() for x in (votes.annotators, votes.labels)), reals["z"]
    matrices = (reals.get("shared", 0) + reals["bias"][:, None] + reals["diagonal"].diag_embed()).softmax(2)
    chances = (z.softmax(1)[items] * matrices[who, :, said]).sum(1)
    if hidden is not None:
        logits = reals["hidden"] @ reals["reliability_weight"].T / hidden.shape[1] ** 0.5 + reals["reliability_bias"]
        attending = logits[items, who].sigmoid()
        chances = attending * chances + (1 - attending) / z.shape[1]
    losses = -chances.log() if q == 0 else (1 - chances**q) / q
    losses = losses + label_smoothing * (-z.log_softmax(1)).clamp(max=50).mean(1)[items]
    copies = aggregate(votes).weights
    worth = np.array([copies.get(who, 1.0) for who in votes.annotators.tolist()])
    loss = (
        z.new_zeros(len(z)).index_add(0, torch.tensor(items), losses * torch.tensor(worth[slots]))
        * votes.n_items
        / worth.sum()
    )
    if reduction != "none":
        loss = loss.sum() / (max((rows >= 0).sum(), 1) if reduction == "mean" else 1)
    (loss * torch.tensor(np.array(upstream))).sum().backward()
    return loss.detach().numpy(), *(reals[name].grad.numpy() for name in ("z", "hidden", *LEARNED) if name in reals)


def results_of(criterion, z, rows, hidden=None, upstream=1.0, device="cpu"):
    """The same from a torch `CrowdLoss`."""
    reals = [to_tensor(x, device).requires_grad_() for x in (z, hidden) if x is not None]
    criterion.zero_grad()
    with np.errstate(all="ignore"):  # Triton's interpreter computes both sides of a `where` in NumPy
        loss = criterion(reals[0], to_tensor(rows, device), *reals[1:])
        loss.backward(to_tensor(np.asarray(upstream), device).to(loss.dtype).expand(loss.shape))
    return to_array(loss), *(to_array(x.grad) for x in (*reals, *criterion.parameters()))

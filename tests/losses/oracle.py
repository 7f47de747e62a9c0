"""The independent answers: each formula as printed, in float64, differentiated by torch. No code is gcecore's."""

import numpy as np
import torch


def batch(items, classes, most=6, *, padded=False, scale=2.0, dtype=np.float32, seed=0):
    """Ragged votes with empty items, empty slots and, for CSR, padding past the last offset."""
    rng = np.random.default_rng(seed)
    offsets = None if padded else np.append(0, rng.integers(0, most + 1, items).cumsum())
    shape = (items, most) if padded else (offsets[-1] + 3,)
    labels = np.where(rng.random(shape) < 0.15, -1, rng.integers(0, classes, shape))
    z, a = (scale * rng.normal(size=size) for size in ((items, classes), shape))
    return {"z": z.astype(dtype), "a": a.astype(dtype), "labels": labels, "offsets": offsets}


def with_head(case, annotators, width, *, bias=True, seed=0):
    """A head in place of the case's reliability logits. A few annotators hold most of the votes."""
    rng, dtype = np.random.default_rng(seed), case["z"].dtype
    hidden, weight, biases = (
        rng.normal(size=shape).astype(dtype) for shape in ((len(case["z"]), width), (annotators, width), annotators)
    )
    codes = (annotators * rng.random(case["labels"].shape) ** 4).astype(int)
    return case | {"a": None, "head": ((hidden / width**0.5).astype(dtype), weight, biases if bias else None, codes)}


def with_confusions(case, annotators, *, shared=True, reach=None, seed=0):
    """The tables of the crowd loss: like a real crowd's, or with every entry anywhere up to ±reach."""
    rng, classes = np.random.default_rng(seed), case["z"].shape[1]
    shapes = (classes, classes), (annotators, classes), (annotators, classes)
    if reach is None:
        tables = [rng.normal(mean, 1, shape) for mean, shape in zip((0, 0, np.log(4 * classes)), shapes, strict=True)]
    else:
        tables = [rng.uniform(-reach, reach, shape) for shape in shapes]
    tables = [x.astype(case["z"].dtype) for x in tables]
    codes = case["head"][3] if "head" in case else (annotators * rng.random(case["labels"].shape) ** 4).astype(int)
    return case | {"confusions": (tables[0] if shared else None, *tables[1:], codes)}


def _tgce(log_p, logits, q, log_c):
    g, c = (-log_p, -log_c) if q == 0 else ((1 - (q * log_p).exp()) / q, (1 - np.exp(q * log_c)) / q)
    trust = 1.0 if logits is None else logits.sigmoid()
    return trust * g + (1 - trust) * c


def _crowd(proba, shared, bias, diagonal, annotators, labels, logits, q, log_c):
    voters, places = annotators.unique(return_inverse=True)
    matrices = ((0 if shared is None else shared) + bias[voters, None] + diagonal[voters].diag_embed()).softmax(2)
    chances = (proba * matrices[places, :, labels]).sum(1)
    if logits is not None:
        chances = logits.sigmoid() * chances + (-logits).sigmoid() * np.exp(log_c)
    return -chances.log() if q == 0 else (1 - chances**q) / q


def expected(
    z, a, labels, offsets=None, q=None, reduction="mean", weights=None, threshold=None, upstream=1.0, head=(),
    confusions=(),
):  # fmt: skip
    """The loss, and its gradients by z, a, the head and the confusions. Those last make it the crowd loss."""
    size, classes = z.shape
    counts = np.full(size, labels.shape[1]) if offsets is None else np.diff(offsets)
    slots = np.flatnonzero(labels.ravel()[: counts.sum()] >= 0)
    items, labels = torch.tensor(np.repeat(np.arange(size), counts)[slots]), labels.ravel()[slots].astype(np.int64)
    given = z, a, *head[:3], *confusions[:3]
    reals = [None if x is None else torch.tensor(x.astype(np.float64), requires_grad=True) for x in given]
    z, a = reals[:2]

    logits, log_c = None if a is None else a.flatten()[slots], np.log(threshold or 1 / classes)
    if head:
        hidden, weight, bias = reals[2:5]
        everyone = hidden @ weight.T + (0 if bias is None else bias)
        logits = everyone[items, head[3].ravel()[slots]] + (0 if a is None else logits)
    if confusions:
        annotators = torch.tensor(confusions[3].ravel()[slots].astype(np.int64))
        losses = _crowd(z.softmax(1)[items], *reals[-3:], annotators, labels, logits, q or 0, log_c)
    else:
        losses = _tgce(z.log_softmax(1)[items, labels], logits, 0.3 if q is None else q, log_c)
    losses = losses * (1 if weights is None else torch.tensor(weights.ravel()[slots]))
    loss = torch.zeros(size, dtype=torch.float64).index_add(0, items, losses)
    if reduction != "none":
        loss = loss.sum() / (max(len(slots), 1) if reduction == "mean" else 1)
    (loss * torch.tensor(np.array(upstream))).sum().backward()
    return loss.detach().numpy(), *(None if x is None else x.grad.numpy() for x in reals)


def assert_close(results, answers, tolerance=1e-5, least=0):
    """Each array's largest error is within the tolerance of its largest entry, or of `least`."""
    for result, answer in zip(results, answers, strict=True):
        if answer is None:
            assert result is None
            continue
        assert result.shape == answer.shape
        error = np.abs(result.astype(np.float64) - answer).max(initial=0)
        assert error <= tolerance * np.abs(answer).max(initial=least)

"""Cases with any number of axes, and their answers from the oracle on rows."""

import numpy as np

from .oracle import batch, expected, with_confusions


def grid(items, axis, classes, votes, *, a=None, codes=np.uint8, ignore_index=255, dtype=np.float32):
    """With no classes, it is binary. `a` is the reliabilities' shape."""
    rng, place = np.random.default_rng(0), (-1 if axis is None else axis) % (len(items) + 1)
    shape = (*items[:place], votes, *items[place:])
    labels = rng.integers(classes or 2, size=shape)
    if ignore_index is not None or np.dtype(codes).kind == "i":
        labels[rng.random(shape) < 0.2] = -1 if ignore_index is None else ignore_index
    z = 2 * rng.normal(size=items if classes is None else (*items[:place], classes, *items[place:]))
    arrays = {"z": z.astype(dtype), "a": rng.normal(size=a or shape).astype(dtype), "labels": labels.astype(codes)}
    return arrays | {"axis": axis, "ignore_index": ignore_index, "binary": classes is None}


def with_raters(case, shape, reach=None, shared=True):
    """The crowd loss, with annotators of this shape."""
    classes = 2 if case["binary"] else case["z"].shape[-1 if case["axis"] is None else case["axis"]]
    tables = with_confusions(batch(1, classes, dtype=case["z"].dtype), 5, reach=reach, shared=shared)["confusions"][:3]
    return case | {"confusions": (*tables, np.random.default_rng(0).integers(5, size=shape))}


def lying(case, *names):
    """With these arrays channels last in memory."""
    axis = case["axis"]
    return case | {name: np.moveaxis(np.moveaxis(case[name], axis, -1).copy(), -1, axis) for name in names}


def expected_on_axes(
    z, a, labels, axis, ignore_index, binary, class_weights=None, weights=None, reduction="mean", upstream=1.0,
    head=(), confusions=(), **options,
):  # fmt: skip
    axis = -1 if axis is None else axis
    whole = np.stack([0 * z, z], axis) if binary else z
    items = np.moveaxis(labels, axis, -1).shape[:-1]

    def rows(x, shape=labels.shape):
        return (
            None if x is None else np.moveaxis(np.broadcast_to(x, shape), axis, -1).reshape(np.prod(items), shape[axis])
        )

    def back(gradient, x):
        if x is None:
            return None
        gradient = np.moveaxis(gradient.reshape(*items, gradient.shape[1]), -1, axis)
        shape = (1,) * (gradient.ndim - x.ndim) + x.shape
        return gradient.sum(tuple(np.flatnonzero(np.not_equal(shape, gradient.shape)))).reshape(x.shape)

    votes = rows(np.where(labels.astype(int) == ignore_index, -1, labels.astype(int)))
    worth = (votes >= 0) * (1.0 if class_weights is None else class_weights.astype(float)[votes])
    factors = worth * (1 if weights is None else rows(weights)) / ((reduction == "mean" and worth.sum()) or 1)
    loss, d_class, d_reliability, *others = expected(
        rows(whole, whole.shape), rows(a), votes, weights=factors, reduction=reduction.replace("mean", "sum"),
        upstream=np.ravel(upstream) if np.ndim(upstream) else upstream,
        head=head and (rows(head[0], head[0].shape), *head[1:3], rows(head[3])),
        confusions=confusions and (*confusions[:3], rows(confusions[3])), **options,
    )  # fmt: skip
    if head:
        others[0] = back(others[0], head[0])
    d_class = back(d_class, whole).take(1, axis) if binary else back(d_class, z)
    return loss.reshape(items) if reduction == "none" else loss, d_class, back(d_reliability, a), *others

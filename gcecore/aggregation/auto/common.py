"""Small array operations that several steps share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gcecore_kernels.cpu.em.posterior import update_posterior
from gcecore_kernels.cpu.em.sparse import Sparse

BLOCK = 1 << 15  # numbers


def softmax(scores: np.ndarray) -> np.ndarray:
    """Of each row, as an E step with one vote an item. NumPy's takes several times as long on short rows."""
    proba, places = np.zeros(scores.shape), np.arange(len(scores) + 1)
    update_posterior(proba, Sparse(places, places[:-1].astype(np.int32)), scores, np.zeros(scores.shape[1]))
    return proba


def matrices_of(shared: np.ndarray | None, bias: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """(R, K, K): the chances that `Confusions` stand for, by annotator, true class and answer."""
    size = bias.shape[1]
    logits = (0 if shared is None else shared) + bias[:, None] + diagonal[:, :, None] * np.eye(size)
    return softmax(logits.reshape(-1, size)).reshape(logits.shape)


def summed(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """The sum of a function over blocks of rows. Its temporaries then stay in the cache, and need no fresh memory."""
    size = max(BLOCK // arrays[0][0].size, 1)
    return sum(np.array(function(*(x[at : at + size] for x in arrays))) for at in range(0, len(arrays[0]), size))


def busiest(counts: np.ndarray, most: int) -> np.ndarray:
    """The places of at most `most` of the largest counts above 0. Equal counts are in or out together."""
    return np.flatnonzero(counts > (np.partition(counts, -most - 1)[-most - 1] if len(counts) > most else 0))


def evenly(size: int, most: float) -> np.ndarray:
    """At most so many places, spread evenly, so that sorted items are sampled fairly."""
    return np.linspace(0, size, min(size, max(int(most), 1)), endpoint=False).astype(np.int64)

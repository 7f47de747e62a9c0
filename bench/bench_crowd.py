"""The crowd loss and its five gradients, beside each formula under XLA and torch. Also `confusion_loss`."""

from functools import partial
from typing import Any

import jax
import numpy as np

import gcecore

from . import crowd_contenders as by
from .crowd_contenders import CrowdShape, Votes
from .harness import Row
from .loss_contenders import Timed, jitted, same_results

LARGE = [
    CrowdShape(1_024, 2, 5, 50),
    CrowdShape(100_000, 2, 1, 5),
    CrowdShape(60_000, 2, 5, 900),
    CrowdShape(20_000, 2, 50, 5),
    CrowdShape(20_000, 2, 5, 1_000_000),
    CrowdShape(60_000, 3, 5, 900),
    CrowdShape(50_000, 5, 3, 50),
    CrowdShape(1_024, 10, 5, 100),
    CrowdShape(100_000, 10, 1, 5),
    CrowdShape(20_000, 10, 20, 10_000),
    CrowdShape(10_000, 10, 5, 1_000_000),
    CrowdShape(9_000, 23, 8, 3_000),
    CrowdShape(1_024, 100, 1, 5),
    CrowdShape(2_048, 100, 5, 100_000),
    CrowdShape(3_000, 120, 5, 400),
    CrowdShape(1_024, 1_000, 1, 5),
    CrowdShape(1_024, 1_000, 5, 1_000),
    CrowdShape(1_024, 1_000, 50, 100),
]
SMALL = [
    CrowdShape(32, 2, 3, 20),
    CrowdShape(64, 10, 3, 44),
    CrowdShape(128, 10, 5, 10_000),
    CrowdShape(256, 100, 10, 500),
    CrowdShape(512, 3, 5, 100),
    CrowdShape(32, 1_000, 3, 50),
]
UNUSUAL = [  # no kernel was tuned on these
    CrowdShape(7_001, 4, 9, 333),
    CrowdShape(30_011, 7, 2, 70_001),
    CrowdShape(5_003, 17, 3, 41),
    CrowdShape(2_003, 45, 13, 1_777),
    CrowdShape(1_501, 257, 4, 211),
    CrowdShape(40_009, 6, 4, 500, has_shared=False),
    CrowdShape(3_001, 150, 6, 900, has_shared=False),
]


def crowd_row(table: str, shape: CrowdShape) -> Row:
    ours = {"JAX": by.ours_jax, "NumPy": by.ours_numpy, "torch": by.ours_torch}
    peers = {
        f"{engine} {name}": partial(run, formula)
        for name, formula in shape.formulas().items()
        for engine, run in by.ENGINES.items()
    }
    # In a small batch the framework's own overhead is most of the time, so torch is held to torch's peers.
    rivals = {"torch": tuple(name for name in peers if "torch" in name)} if shape in SMALL else {}
    return Row(table, str(shape), shape.batch, ours, peers, agree=same_results, rivals=rivals)


def with_matrices(votes: Votes) -> tuple[np.ndarray, np.ndarray]:
    z, _, shared, bias, diagonal = votes.reals
    return z, shared + bias[:, None] + diagonal[:, None] * np.eye(len(shared), dtype=np.float32)


def our_confusion(backend: str, votes: Votes) -> Timed:
    def loss(reals: Any, annotators: Any, labels: Any, offsets: Any) -> Any:
        return gcecore.confusion_loss(*reals, annotators, labels, offsets=offsets, backend=backend)

    return jitted(jax.value_and_grad(loss), with_matrices(votes), *votes[1:4])


def xla_confusion(votes: Votes) -> Timed:
    def loss(reals: Any, annotators: Any, labels: Any, items: Any) -> Any:
        return -jax.numpy.log(by.likelihoods_of(by.IN_JAX, *reals, annotators, labels, items)).mean()

    return jitted(jax.value_and_grad(loss), with_matrices(votes), *votes[1:3], votes.items)


def confusion_row(shape: CrowdShape) -> Row:
    ours, others = ({name: partial(our_confusion, kind)} for name, kind in (("JAX", "numba"), ("reference",) * 2))
    return Row("confusion", str(shape), shape.batch, ours, {"XLA": xla_confusion}, others, same_results)


ROWS = [
    *(
        crowd_row(table, shape)
        for table, shapes in (("crowd", LARGE), ("crowd batches", SMALL), ("crowd unusual", UNUSUAL))
        for shape in shapes
    ),
    *(
        confusion_row(CrowdShape(*x))
        for x in ((64, 10, 3, 44), (1_024, 10, 5, 100), (20_000, 10, 5, 100), (2_000, 50, 5, 50))
    ),
]


def test_crowd(compete: Any) -> None:
    compete()

"""`CrowdLoss`, forward and backward: beside cross-entropy in small batches, and beside its formula in large ones."""

from functools import partial
from typing import Any

from . import criterion_contenders as by
from .crowd_contenders import CrowdShape
from .harness import Row
from .loss_contenders import same_results

SMALL = [
    CrowdShape(items, classes, 5, annotators)
    for classes, annotators in ((2, 200), (10, 50), (10, 2_000), (100, 200))
    for items in (32, 128, 512)
]
LARGE = [
    CrowdShape(60_000, 2, 5, 900),
    CrowdShape(20_000, 3, 20, 50),
    CrowdShape(50_000, 5, 3, 300),
    CrowdShape(20_000, 10, 5, 100),
    CrowdShape(10_000, 10, 5, 100_000),
    CrowdShape(9_000, 23, 8, 3_000),
    CrowdShape(3_000, 120, 5, 400),
    CrowdShape(2_048, 1_000, 5, 200),
]


def small_row(shape: CrowdShape) -> Row:
    ours = {"torch": by.ours_torch, "frozen": partial(by.ours_torch, is_frozen=True), "JAX": by.ours_jax}
    peers = {"F.cross_entropy": by.cross_entropy, "optax": by.optax_cross_entropy}
    rivals = {name: ("optax" if name == "JAX" else "F.cross_entropy",) for name in ours}
    return Row("criterion batches", str(shape), partial(by.step_of, shape), ours, peers, rivals=rivals)


def large_row(shape: CrowdShape) -> Row:
    ours, agree = {"torch": by.ours_torch, "JAX": by.ours_jax}, partial(same_results, tolerance=by.TOLERANCE)
    return Row("criterion", str(shape), partial(by.step_of, shape), ours, by.peers(shape), agree=agree)


ROWS = [*map(small_row, SMALL), *map(large_row, LARGE)]


def test_criterion(compete: Any) -> None:
    compete()

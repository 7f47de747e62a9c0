"""From raw id columns to labels, beside crowd-kit, at equal iterations."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from crowdkit import aggregation as crowdkit

import gcecore

from .data import FOLDER, coco_masks, file_of
from .harness import Row
from .kinds import mean_iou
from .simulated import Design

PEERS = {
    "dawid-skene": lambda n: crowdkit.DawidSkene(n, tol=-np.inf),
    "one-coin": lambda n: crowdkit.OneCoinDawidSkene(n, tol=-np.inf),
    "glad": lambda n: crowdkit.GLAD(n, tol=-np.inf),
    "mace": lambda n: crowdkit.MACE(n_restarts=1, n_iter=n, method="em"),
}


def simulated(votes: int) -> pd.DataFrame:
    """Five votes an item, five classes and 2,000 annotators, with text ids in no order."""
    rng = np.random.default_rng(0)
    items, truth = np.arange(votes) // 5, rng.integers(5, size=votes // 5)
    workers = (rng.integers(2_000, size=votes // 5)[items] + 211 * (np.arange(votes) % 5)) % 2_000
    labels = np.where(
        rng.random(votes) < rng.uniform(0.3, 0.9, 2_000)[workers], truth[items], rng.integers(5, size=votes)
    )
    columns = {"task": items, "worker": workers, "label": labels}
    return pd.DataFrame({name: name[0] + pd.Series(x).astype(str) for name, x in columns.items()}).sample(
        frac=1, random_state=0
    )


def real(name: str) -> pd.DataFrame:
    return pd.read_csv(file_of(name, "annotations"), dtype=str, header=0, names=["task", "worker", "label"])


def ours(method: str, iterations: int, frame: pd.DataFrame) -> Any:
    def run() -> pd.Series:
        votes = gcecore.Annotations.from_triples(frame.task, frame.worker, frame.label)
        result = gcecore.aggregate(votes, method, max_iter=iterations, tol=0)
        return pd.Series(result.labels, result.item_ids)

    return run


def theirs(method: str, iterations: int, frame: pd.DataFrame) -> Any:
    return lambda: PEERS[method](iterations).fit_predict(frame)


def mostly_alike(result: pd.Series, expected: pd.Series) -> None:
    assert (result[expected.index].to_numpy() == expected.to_numpy()).mean() > 0.85


def row(method: str, iterations: int, name: str, data: Any) -> Row:
    sides = (
        {side: partial(function, method, iterations)} for side, function in (("gcecore", ours), ("crowd-kit", theirs))
    )
    return Row(
        "aggregation", f"{method}, {name}, {iterations} iterations", data, *sides, agree=mostly_alike, slow_peers=True
    )


def beside_our_dawid_skene(name: str, design: Design) -> Row:
    """From `Annotations`, so that the ratio is of the methods alone."""
    sides = (
        {method: partial(partial, gcecore.aggregate, method=method, max_iter=20, tol=0)}
        for method in ("auto", "dawid-skene")
    )
    return Row("the default", f"{name}, 20 iterations", lambda: design.draw(0)[0], *sides)


def our_masks(frame: pd.DataFrame) -> Any:
    def run() -> pd.Series:
        result = gcecore.aggregate(gcecore.ArrayAnnotations(frame.task, frame.worker, frame.segmentation))
        return pd.Series(result.labels, result.item_ids)

    return run


def masks_alike(result: pd.Series, expected: pd.Series) -> None:
    assert mean_iou(result, expected) > 0.95


def masks_row(peer: Any) -> Row:
    peers = {"crowd-kit": lambda frame: partial(peer().fit_predict, frame)}
    sides = {"gcecore": our_masks}, peers
    return Row(
        "aggregating masks",
        f"seg_coco_crowd, {peer.__name__}",
        lambda: coco_masks()[0],
        *sides,
        agree=masks_alike,
        slow_peers=True,
    )


SEGMENTERS = crowdkit.SegmentationMajorityVote, crowdkit.SegmentationRASA, crowdkit.SegmentationEM
ROWS = [
    *(masks_row(peer) for peer in SEGMENTERS if FOLDER.is_dir()),
    beside_our_dawid_skene("10^6 votes, 5 classes, 2,000 annotators", Design(200_000, 5, 1, 5, 500)),
    beside_our_dawid_skene("10^6 votes, 5 classes, 100,000 annotators", Design(200_000, 5, 1, 5, 10)),
    beside_our_dawid_skene("10^6 votes, 2 classes, 10 annotators", Design(100_000, 2, 1, 10, 100_000)),
    beside_our_dawid_skene("250,000 votes, 20 classes, 5,000 annotators", Design(50_000, 20, 1, 5, 50)),
    Row(
        "the default",
        "10^6 votes from text ids, 20 iterations",
        partial(simulated, 10**6),
        *({method: partial(ours, method, 20)} for method in ("auto", "dawid-skene")),
        agree=mostly_alike,
    ),
    row("dawid-skene", 20, "10^6 votes", partial(simulated, 10**6)),
    row("one-coin", 20, "10^6 votes", partial(simulated, 10**6)),
    row("glad", 5, "10,000 votes", partial(simulated, 10**4)),
    row("mace", 5, "20,000 votes", partial(simulated, 20_000)),
    *(
        row("dawid-skene", 20, name, partial(real, name))
        for name in ("bird", "cf", "music", "rte", "web")
        if FOLDER.is_dir()
    ),
]


def test_aggregation(compete: Any) -> None:
    compete()

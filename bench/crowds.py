"""The default fit on twelve real crowds. Run `python -m bench.crowds [SET...]`."""

import argparse
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

import gcecore
from gcecore import model

from .data import file_of, gold_of
from .learners import LEARNERS
from .report import print_table

SETS = [
    "music", "labelme", "sentiment_polarity", "reuters", "enisear", "mbic_bias", "mbic_opinion", "medrel_cause",
    "medrel_treat", "product_match", "movie_3class", "weather_cf",
]  # fmt: skip


class Crowd(NamedTuple):
    features: np.ndarray  # row n is item n of the votes
    votes: gcecore.Annotations
    test_features: np.ndarray
    test_truth: np.ndarray  # codes


def load(name: str, is_development: bool = False) -> Crowd:
    """The scored items' votes are dropped. For development, they are a third of the training items that have gold."""
    votes, features = (
        pd.read_csv(file_of(name, part), dtype={"item": str, "label": str}) for part in ("annotations", "features")
    )
    gold, features = gold_of(name), features.set_index("item")
    scored = gold[gold.split == "test"].label
    votes = votes[~votes["item"].isin(scored.index)]
    if is_development:
        scored = gold[gold.index.isin(votes["item"])].label.sample(frac=1 / 3, random_state=0)
        votes = votes[~votes["item"].isin(scored.index)]
    (rows, items), classes = pd.factorize(votes["item"]), pd.Index(sorted({*votes.label, *scored}))
    columns = rows, pd.factorize(votes.annotator)[0], classes.get_indexer(votes.label)
    x, x_scored = (features.loc[ids].to_numpy(np.float32) for ids in (items, scored.index))
    coded = gcecore.Annotations.from_triples(*columns, classes=range(len(classes)))
    return Crowd(x, coded, x_scored, classes.get_indexer(scored))


def accuracy_and_nll(proba: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Accuracy in percent, and the true classes' NLL."""
    return 100 * (proba.argmax(1) == truth).mean(), -np.log(proba[np.arange(len(truth)), truth].clip(1e-12)).mean()


def scores(crowd: Crowd, seed: int, peers: list[str]) -> np.ndarray:
    """For the default fit and then each peer: accuracy in percent, the true classes' NLL, and seconds."""
    clock = [time.perf_counter()]
    fitted = model.fit(crowd.features, crowd.votes, progress=False, seed=seed)
    found = [model.predict_proba(fitted, crowd.test_features)]
    for name in peers:
        clock.append(time.perf_counter())
        found.append(LEARNERS[name](crowd.features, crowd.votes, fitted)(crowd.test_features))
    quality = [accuracy_and_nll(proba, crowd.test_truth) for proba in found]
    return np.column_stack([quality, np.diff([*clock, time.perf_counter()])])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.crowds", description="The default fit on real crowds.")
    parser.add_argument("sets", nargs="*", metavar="SET", default=SETS, help=f"of {', '.join(SETS)}; all by default")
    parser.add_argument("--seeds", type=int, default=3, help="how many fits each figure is the mean of")
    parser.add_argument("--development", action="store_true", help="score on training items, to choose defaults by")
    parser.add_argument("--peers", nargs="*", choices=LEARNERS, help="also run these, or all of them")
    arguments, rows = parser.parse_args(), {}
    peers = list(LEARNERS) if arguments.peers == [] else arguments.peers or []
    for name in arguments.sets:
        crowd = load(name, arguments.development)
        if len(crowd.test_truth):
            rows[name] = np.mean([scores(crowd, seed, peers) for seed in range(arguments.seeds)], axis=0)
    means = np.mean(list(rows.values()), axis=0)
    lines = [[name, *(f"{x:.1f}" for x in row[:, 0])] for name, row in rows.items()]
    lines += [[name, *(f"{x:.2f}" for x in row)] for name, row in zip(("mean", "NLL", "seconds"), means.T, strict=True)]
    print_table(["set", "gcecore", *peers], lines)


if __name__ == "__main__":
    main()

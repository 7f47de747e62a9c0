"""Accuracy and calibration of aggregation on real and simulated crowds. Run `python -m bench.accuracy`."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np
from crowdkit.aggregation import DawidSkene
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import gcecore
from gcecore import simulate
from gcecore.aggregation.api import METHODS

from .data import AGGREGATION_SETS, as_frame, votes_and_truth
from .report import print_table
from .simulated import JUDGES, Design, any_design, judges


def accuracy(proba: np.ndarray, truth: np.ndarray) -> float:
    """In percent. A tie among k classes counts 1 / k."""
    tops = proba >= proba.max(1, keepdims=True) - 1e-9
    return 100 * (tops[np.arange(len(truth)), truth] / tops.sum(1)).mean()


def calibration(proba: np.ndarray, truth: np.ndarray) -> tuple[float, int, int]:
    """The expected calibration error over ten bins, and how many labels are over 0.99, and wrongly so."""
    confidence, is_right = proba.max(1), proba.argmax(1) == truth
    error = abs(np.bincount((10 * confidence).astype(int).clip(0, 9), confidence - is_right)).sum() / len(truth)
    return 100 * error, (confidence > 0.99).sum(), (~is_right[confidence > 0.99]).sum()


def coverage(result: gcecore.Aggregation, votes: gcecore.Annotations, truth: np.ndarray) -> float:
    """The share of annotators whose 95% interval holds their true accuracy."""
    grades = gcecore.grade_annotators(result).to_frame().loc[votes.annotator_ids]
    true = np.bincount(votes.annotators, votes.labels == truth[votes.items]) / np.bincount(votes.annotators)
    return ((grades.low <= true) & (true <= grades.high)).mean()


def real_sets() -> None:
    """Every method on the twenty sets."""
    scores, honesty, seconds = [], [], 0.0
    gcecore.aggregate(Design().draw(0)[0])  # compiles
    for name in AGGREGATION_SETS:
        votes, truth = votes_and_truth(name)
        start = time.perf_counter()
        results = [gcecore.aggregate(votes).proba]
        seconds += time.perf_counter() - start
        results += [gcecore.aggregate(votes, method).proba for method in METHODS if method != "auto"]
        results.append(DawidSkene().fit_predict_proba(as_frame(votes)).sort_index().sort_index(axis=1).to_numpy())
        scores.append([accuracy(proba[truth >= 0], truth[truth >= 0]) for proba in results])
        honesty.append([calibration(proba[truth >= 0], truth[truth >= 0]) for proba in (results[0], results[-1])])
        scores[-1].append(honesty[-1][0][0])
    rows = zip([*AGGREGATION_SETS, "mean"], [*scores, np.mean(scores, 0)], strict=True)
    header = ["set", *METHODS, "crowd-kit DS", "auto's calibration error"]
    print_table(header, [[name, *(f"{x:.1f}" for x in row)] for name, row in rows])
    sides = zip(("auto", "crowd-kit DS"), np.sum(honesty, 0), strict=True)
    lines = [
        [name, f"{error / len(scores):.1f}", f"{sure:,.0f}", f"{wrong / sure:.1%}"]
        for name, (error, sure, wrong) in sides
    ]
    print_table(["method", "mean calibration error", "labels over 0.99", "wrong among them"], lines)
    print(f'"auto" took {seconds:.1f} s in all.\n')


def left_out() -> None:
    """The default's scores if each set gets the constants that suit the other nineteen best."""
    sets = [votes_and_truth(name) for name in AGGREGATION_SETS]

    def mean_of(score: Callable[..., float], best: Callable[..., Any], grid: dict[str, tuple[float, ...]]) -> float:
        table = []
        for values in product(*grid.values()):
            with ExitStack() as stack:
                for name, value in zip(grid, values, strict=True):
                    stack.enter_context(patch(f"gcecore.aggregation.auto.{name}", value))
                table.append([score(gcecore.aggregate(x).proba[y >= 0], y[y >= 0]) for x, y in sets])
        scores = np.array(table)
        return np.mean([scores[best(np.delete(scores, i, 1).sum(1)), i] for i in range(len(sets))])

    priors = {"fitting.MAJORITY_ITEMS": (100, 1_000, 10_000), "fitting.LEANING_STRENGTH": (0.3, 1, 3)}
    priors |= {"norms.CLASS_VOTES": (5, 20, 80), "spread.LEAST_STRENGTH": (1, 3, 10)}
    right = mean_of(accuracy, np.argmax, priors)
    links = {"calibration.UNSEEN": (1, 2, 4, 8), "calibration.MOST": (0.5, 0.6, 0.75, 0.9)}
    error = mean_of(lambda *x: calibration(*x)[0], np.argmin, links)
    print(f"Leaving each set out: accuracy {right:.2f}, calibration error {error:.1f}\n")


def _print_gains(crowds: Iterator[tuple[gcecore.Annotations, np.ndarray]]) -> None:
    """Over majority vote."""
    methods = "majority", "auto", "dawid-skene"
    first, *others = np.array(
        [[accuracy(gcecore.aggregate(v, x).proba, truth) for x in methods] for v, truth in crowds]
    ).T
    rows = [
        [name, f"{gain.mean():+.1f}", f"{(gain < -1).sum()}", f"{(gain < -5).sum()}", f"{gain.min():.1f}"]
        for name, gain in zip(methods[1:], others - first, strict=True)
    ]
    print_table(["method", "mean gain", "crowds over 1 point under", "over 5 under", "worst"], rows)


def favourites() -> None:
    """Crowds of many spammers, in which half of all annotators have a favourite answer."""
    grid = enumerate(product((2, 3, 5, 10), (3, 5, 10), (40, 400, 4_000), (0.3, 0.6, 0.8)), 1_000)
    drawn = (
        simulate.large_crowd(4_000, size, each, classes=classes, spammers=spammers, biased=0.5, seed=seed)
        for seed, (classes, each, size, spammers) in grid
    )
    _print_gains((crowd.votes, crowd.truth) for crowd in drawn)


def simulated() -> None:
    """The default beside majority vote on many kinds of crowd, and its honesty on independent annotators."""
    rng, errors, covered = np.random.default_rng(1), [], []

    def crowds(count: int, independent: bool) -> Iterator[tuple[gcecore.Annotations, np.ndarray]]:
        return (any_design(rng, independent).draw(seed) for seed in range(count))

    _print_gains(crowds(1_000, False))
    for votes, truth in crowds(600, True):
        result = gcecore.aggregate(votes)
        errors.append(calibration(result.proba, truth)[0])
        covered.append(coverage(result, votes, truth))
    print(f"Independent annotators: calibration error {np.mean(errors):.1f}, at worst {max(errors):.1f}.", end=" ")
    print(f"Intervals cover {np.mean(covered):.1%}, and under 90% in {(np.array(covered) < 0.9).sum()} crowds.\n")


def with_gold() -> None:
    """Accuracy on the other items, over 100 draws of the gold: the default / logistic regression on the votes."""
    rows = []
    for name, (votes, truth) in {
        "llm_framing": votes_and_truth("llm_framing"),
        **{x: judges(x, 1) for x in JUDGES},
    }.items():
        table, known = np.eye(2)[np.asarray(votes)].reshape(len(truth), -1), np.flatnonzero(truth >= 0)
        row = [name, f"{accuracy(gcecore.aggregate(votes).proba[known], truth[known]):.1f}"]
        for size in (30, 100):
            scores = []
            for seed in range(100):
                gold, rest = np.split(np.random.default_rng(seed).permutation(known), [size])
                result = gcecore.aggregate(
                    votes, gold=dict(zip(votes.item_ids[gold], votes.classes[truth[gold]], strict=True))
                )
                regression = LogisticRegression().fit(table[gold], truth[gold]).predict_proba(table)
                scores.append(
                    [*(accuracy(x[rest], truth[rest]) for x in (result.proba, regression)), result.independent_votes]
                )
            ours, theirs, worth = np.mean(scores, 0)
            row.append(f"{ours:.1f} / {theirs:.1f}")
        rows.append([*row, f"{worth:.1f}"])
    print_table(["six judges", "no gold", "30 gold", "100 gold", "independent votes"], rows)


def confidence_grid() -> None:
    """F1 of Yes. A cell has label 1 and then label 2."""
    sets = [votes_and_truth(f"fashion_mmsys2013_label{n}") for n in (1, 2)]

    def cell(method: str = "confidence", **options: object) -> str:
        pairs = (
            (gcecore.aggregate(votes, method, **options).labels, votes.classes[truth], truth >= 0)
            for votes, truth in sets
        )
        return " / ".join(
            f"{f1_score(gold[known] == 'Yes', labels[known] == 'Yes'):.3f}" for labels, gold, known in pairs
        )

    uses = {"plain": {}, "familiarity": {"familiarity": True}, "correction": {"correction": True}}
    rows = [
        [f"{evaluation}, {'each answer' if per_answer else 'one confidence'}, boost {boost or 'none'}"]
        + [cell(evaluation=evaluation, per_answer=per_answer, boost=boost, **use) for use in uses.values()]
        for evaluation, per_answer, boost in product(("hard", "soft"), (False, True), (None, "exp", 2))
    ]
    print_table(["setting", *uses], [*rows, ["majority vote", cell("majority"), "", ""]])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (real_sets, left_out, simulated, favourites, with_gold, confidence_grid)}
    for name in sys.argv[1:] or parts:
        parts[name]()

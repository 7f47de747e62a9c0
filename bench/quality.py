"""Annotator grades and the relabelling queue, beside their peers. Run `python -m bench.quality`."""

import warnings
from typing import Any

import numpy as np
from cleanlab.multiannotator import get_active_learning_scores
from crowdkit.metrics.data import uncertainty
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gcecore
from gcecore.aggregation.em import hardened

from .data import AGGREGATION_SETS, as_frame, file_of, votes_and_truth
from .report import print_table

LEAST_GOLD_VOTES = 5  # with fewer, an annotator's true accuracy is mostly luck


def rank_correlations(votes: gcecore.Annotations, truth: np.ndarray) -> list[float]:
    """Spearman's correlation with true accuracy: of the grades, and of agreement with majority vote."""

    def mean_of(values: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        totals, counts = (np.bincount(votes.annotators[rows], x, votes.n_annotators) for x in (values[rows], None))
        return totals / counts.clip(1)

    agreement = mean_of(hardened(gcecore.aggregate(votes, "majority").proba)[votes.items, votes.labels])
    has_gold = truth[votes.items] >= 0
    accuracy = mean_of(votes.labels == truth[votes.items], has_gold)
    counted = np.bincount(votes.annotators[has_gold], minlength=votes.n_annotators) >= LEAST_GOLD_VOTES
    ranks = gcecore.grade_annotators(votes).to_frame().index.get_indexer(votes.annotator_ids)
    return [spearmanr(x[counted], accuracy[counted])[0] for x in (-ranks, agreement)]


def wrong_in_first_tenth(priority: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> int:
    has_gold = truth >= 0
    first = np.argsort(-priority[has_gold], kind="stable")[: has_gold.sum() // 10]
    return int((labels != truth)[has_gold][first].sum())


def our_priority(votes: gcecore.Annotations, proba: Any = None) -> np.ndarray:
    return gcecore.relabelling_queue(votes, proba).to_frame().priority[votes.item_ids].to_numpy()


def with_classifier(name: str, votes: gcecore.Annotations, labels: np.ndarray) -> list[np.ndarray]:
    """Our priorities and ActiveLab's, from the same out-of-fold logistic regression."""
    features = gcecore.read_features(file_of(name, "features"))
    x = features.values[features.rows_of(votes.item_ids)]
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1_000))
    proba = cross_val_predict(classifier, x, labels, method="predict_proba")
    table = np.full((votes.n_items, votes.n_annotators), np.nan)
    table[votes.items, votes.annotators] = votes.labels
    return [our_priority(votes, proba), -get_active_learning_scores(table, proba)[0]]


def main() -> None:
    rows = []
    for name in AGGREGATION_SETS:
        votes, truth = votes_and_truth(name)
        labels, majority = (gcecore.aggregate(votes, method).proba.argmax(1) for method in ("auto", "majority"))
        entropy = uncertainty(as_frame(votes), compute_by="task", aggregate=False).sort_index().to_numpy()
        queues = [our_priority(votes), entropy]
        queues += with_classifier(name, votes, majority) if name in ("music", "labelme") else []
        found = [" / ".join(str(wrong_in_first_tenth(queue, x, truth)) for x in (labels, majority)) for queue in queues]
        rows.append([name, *(f"{x:.3f}" for x in rank_correlations(votes, truth)), *found, "", ""][:7])
    header = ["set", "grades", "agreement", "queue", "uncertainty", "queue with classifier", "ActiveLab"]
    print_table(header, rows)
    print("Queues: wrong labels in the first 10%, of `aggregate` / of majority vote.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()

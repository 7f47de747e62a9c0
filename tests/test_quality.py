import numpy as np
import pytest
from crowdkit.metrics.data import alpha_krippendorff
from scipy.stats import spearmanr

from bench.data import as_frame
from gcecore import Annotations, aggregate, grade_annotators, krippendorff_alpha, relabelling_queue
from gcecore.quality.others import verdicts_of


def crowd(accuracy, classes=4, items=1_500, each=4, seed=0):
    """A table in which each item has a few annotators, who err evenly, and the true classes."""
    rng = np.random.default_rng(seed)
    truth, shape = rng.integers(classes, size=(items, 1)), (items, len(accuracy))
    table = np.where(rng.random(shape) < accuracy, truth, (truth + rng.integers(1, classes, shape)) % classes)
    return np.where(rng.random(shape).argsort(1) < each, table, -1), truth[:, 0]


def test_alpha_of_krippendorffs_own_example():
    """Four observers of twelve units, from "Computing Krippendorff's Alpha-Reliability" (2011)."""
    rows = ["12332141 2   ", "12332241 25 3", " 3332342 251 ", "12332441 251 "]
    table = [[None if x == " " else x for x in row[:8] + row[9:]] for row in rows]
    assert krippendorff_alpha(Annotations.from_dense(np.array(table, object).T)) == pytest.approx(0.743, abs=5e-4)


def test_alpha_matches_crowd_kit():
    votes = Annotations.from_dense(crowd(np.full(6, 0.7), items=80)[0])
    assert krippendorff_alpha(votes) == pytest.approx(alpha_krippendorff(as_frame(votes)))


def test_accuracies_and_their_intervals():
    accuracy = np.linspace(0.5, 0.95, 40)
    grades = grade_annotators(Annotations.from_dense(crowd(accuracy)[0]))
    true = accuracy[grades.annotator_ids]
    assert abs(grades.accuracy - true).mean() < 0.04
    assert ((grades.low <= true) & (true <= grades.high)).mean() >= 0.9
    assert (grades.high - grades.low).mean() < 0.3
    assert spearmanr(true, -np.arange(40))[0] > 0.9
    assert not grades.flag.any()


def test_flags_and_confusions():
    table, truth = crowd(np.array([0.25, 0.0, 0.9, 0.9, *[0.85] * 10]))
    table[table[:, 2] >= 0, 2] = 3  # always one answer
    table[(table[:, 3] >= 0) & (truth == 1), 3] = 2
    grades = grade_annotators(Annotations.from_dense(table))
    frame = grades.to_frame().sort_index()
    assert frame.flag.tolist() == ["spammer", "adversary", "spammer", *[""] * 11]
    assert (frame.mistakes[3], frame.mistaken_for[3]) == (1, 2)
    assert grades.confusion(2)[:, :3].sum() == 0
    assert grades.confusion(3, rows=[1]).argmax() == 2
    assert grades.confusion().sum() == (table >= 0).sum()


def test_a_verdict_is_the_posterior_without_that_annotator():
    votes = Annotations.from_dense(crowd(np.linspace(0.5, 0.9, 6), items=60)[0])
    result = aggregate(votes, correlation=0.3).predict(votes)  # the records now hold none of these votes
    verdicts, theirs = verdicts_of(result), votes.annotators == 2
    without = result.predict(votes.select_votes(~theirs)).proba
    np.testing.assert_allclose(verdicts.support[theirs], without[votes.items[theirs], votes.labels[theirs]])


@pytest.mark.parametrize("repeats", ["merge", "keep"])
def test_nobody_is_graded_against_their_own_votes(repeats):
    votes = Annotations.from_dense(crowd(np.full(6, 0.7), items=100)[0])
    alone = [(item, "alone", item % 4) for item in range(100, 150)] * 3
    lucky = (0, "one vote", aggregate(votes).labels[0])
    rows = [*zip(votes.items, votes.annotators, votes.labels, strict=True), *alone, lucky]
    grades = grade_annotators(Annotations.from_triples(*zip(*rows, strict=True), repeats=repeats))
    assert grades.annotator_ids[-2:].tolist() == ["one vote", "alone"]
    assert grades.judged[-2:].tolist() == [1, 0]
    assert np.isnan(grades.accuracy[-1])


def test_a_crowd_that_used_one_class_is_graded():
    grades = grade_annotators(Annotations.from_dense(np.full((6, 3), "ok")))
    assert (grades.judged.tolist(), grades.accuracy.tolist(), grades.flag.tolist()) == ([6] * 3, [1] * 3, [""] * 3)
    assert "by agreement alone" in repr(grades)


def test_gold_judges_an_annotator_who_is_alone():
    votes = Annotations.from_triples(range(20), ["a", "b"] * 10, [0] * 10 + [1] * 10)
    grades = grade_annotators(votes, gold={n: (n >= 10) ^ (n % 2) for n in range(20)})
    assert grades.annotator_ids.tolist() == ["a", "b"]
    assert grades.accuracy[0] > 0.9 > 0.1 > grades.accuracy[1]


@pytest.mark.parametrize("table", [[[0, 0], [0, 0]], [[-1, -1]], [[0, -1], [-1, 1]], [[0, 1], [1, 0]]])
def test_degenerate_crowds(table):
    votes = Annotations.from_dense(table)
    assert len(grade_annotators(votes).to_frame()) == 2
    assert len(relabelling_queue(votes).to_frame()) == len(table)
    assert not krippendorff_alpha(votes) > 0


def test_the_queue_leads_with_wrong_labels_and_lone_votes():
    table, truth = crowd(np.linspace(0.6, 0.9, 12), each=5)
    table[0], table[1] = -1, [truth[1], *[-1] * 11]
    queue = relabelling_queue(Annotations.from_dense(table), gold={2: truth[2]})
    wrong = queue.labels != truth[queue.item_ids]
    assert (queue.item_ids[0], queue.item_ids[-1]) == (0, 2)
    assert 1 in queue.item_ids[:75]
    assert wrong[:150].sum() > 0.5 * wrong.sum()


def test_the_queue_uses_a_classifier():
    table, truth = crowd(np.full(8, 0.7), each=2)
    votes, proba = Annotations.from_dense(table), 0.05 + 0.8 * np.eye(4)[truth]
    errors = [(q.labels != truth[q.item_ids]).mean() for q in (relabelling_queue(votes, p) for p in (None, proba))]
    assert errors[1] < errors[0] / 3
    with pytest.raises(ValueError, match="row of 4 probabilities"):
        relabelling_queue(votes, proba[:, :3])

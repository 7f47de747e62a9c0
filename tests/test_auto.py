"""The default aggregator: its kernels against plain formulas, and its answers on crowds that are easy to get wrong."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import gcecore
from bench.accuracy import accuracy, calibration, coverage
from bench.data import AGGREGATION_SETS, votes_and_truth
from bench.simulated import JUDGES, Design, any_design, judges
from gcecore import Annotations, aggregate, grade_annotators, simulate
from gcecore.aggregation.auto import fitting
from gcecore.aggregation.auto.model import ballots_of


def gain(votes, truth, **options):
    """Over majority vote, in points."""
    return accuracy(aggregate(votes, **options).proba, truth) - accuracy(aggregate(votes, "majority").proba, truth)


def some_gold(truth, size, seed):
    items = np.random.default_rng(seed).choice(np.flatnonzero(truth >= 0), size, replace=False)
    return items, np.setdiff1d(np.flatnonzero(truth >= 0), items)


# The model


@pytest.mark.parametrize("classes", [2, 3, 8, 9, 21])
def test_the_e_step_is_the_model_recounted_without_each_vote(classes, monkeypatch):
    monkeypatch.setattr(fitting, "MOST_LEANING_WORK", 0)
    votes, _ = Design(80, classes, 0.3, 20, 60, "to two teams", spammers=0.3, copy_cats=1).draw(0)
    result = aggregate(votes, correlation=0)
    model, (errors, mistakes, error, skill_strength, class_strength, _) = result.model, result.model.norms
    scores = np.log(model.prior * (np.ones((80, 1)) if model.tilts is None else model.tilts))
    for item, annotator, answer in zip(votes.items, votes.annotators, votes.labels, strict=True):
        rest = (votes.annotators == annotator) & (votes.items != item)
        shown = model.own[votes.items[rest]]
        missed, shown = (shown * (votes.labels[rest, None] != np.arange(classes))).sum(0), shown.sum(0)
        rate, due = (
            (x + skill_strength * error) / (shown.sum() + skill_strength) for x in (missed.sum(), shown @ errors)
        )
        odds = errors / (1 - errors) * rate / (1 - rate) * (1 - due) / due
        miss = (missed + class_strength * odds / (1 + odds)) / (shown + class_strength)
        scores[item] += model.weights[annotator] * np.log(
            np.where(np.arange(classes) == answer, 1 - miss, miss * mistakes[answer])
        )
    ballots = ballots_of(result.crowd, model.rows, model.weights)
    np.testing.assert_allclose(model.scores(result.crowd, ballots, do_votes_stand=False), scores, rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 5, 20, 1_100])
def test_its_annotators_are_the_crowd_loss_s(classes):
    votes, _ = Design(400, classes, 0.3, votes_an_annotator=300, spammers=0.3).draw(0)
    result = aggregate(votes, correlation=0)
    later = result.predict(votes)
    chances = later.model.others(later.crowd, np.arange(400)).chances
    np.testing.assert_allclose(chances, result.confusion[votes.annotators, :, votes.labels], rtol=1e-9)

    logits = np.random.default_rng(0).normal(size=(400, classes))
    proba = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    arrays = logits, None, result.confusion_logits, votes.annotators, votes.labels
    loss = gcecore.crowd_value(*arrays, offsets=votes.offsets, reduction="sum")
    assert loss == pytest.approx(-np.log((proba[votes.items] * chances).sum(1)).sum())


def test_a_leaning_is_learned():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=(600, 1))
    table = np.where(rng.random((600, 5)) < 0.7, truth, rng.integers(4, size=(600, 5)))
    table[:, 0] = np.where(rng.random(600) < 0.5, truth[:, 0], 3)
    expected = np.eye(4) / 2 + [0, 0, 0, 0.5]
    np.testing.assert_allclose(aggregate(Annotations.from_dense(table)).confusion[0], expected, atol=0.1)


def test_memory_is_linear_in_the_classes():
    votes, truth = Design(200, 25_000, votes_an_item=5, spammers=0.3).draw(0)
    assert aggregate(votes).model.norms.mistakes.size == 25_000
    assert gain(votes, truth) > -1


def test_past_the_limit_on_records_the_least_busy_share_one(monkeypatch):
    votes, truth = Design(votes_an_item=5, spammers=0.3).draw(0)
    whole = gain(votes, truth)
    monkeypatch.setattr(fitting, "MOST_NUMBERS", 1_000)
    result = aggregate(votes, history={0: (5, 1)})
    assert result.model.records.size < 1_030
    assert 0 < gain(votes, truth) < whole
    assert grade_annotators(result).judged.sum() == votes.n_votes


# Labels


def designs(count, seed, **options):
    rng = np.random.default_rng(seed)
    return [any_design(rng, **options) for _ in range(count)]


def test_never_worse_than_majority_vote():
    """By more than chance on 3,000 items. docs/aggregation.md says why copy-cats and hard items can be exceptions."""
    crowds = designs(300, 2)
    gains = np.array([gain(*design.draw(seed)) for seed, design in enumerate(crowds)])
    is_plain = np.array([not design.copy_cats and not design.hard_items for design in crowds])
    assert gains[is_plain].min() > -1
    assert (gains < -1).mean() <= 0.02
    assert gains.mean() > 3


def test_reliable_annotators_are_never_overruled_when_unanimous():
    for seed, design in enumerate(designs(100, 3)):
        votes, _ = design._replace(items=600, spammers=0).draw(seed)
        shares = aggregate(votes, "majority")
        assert (aggregate(votes).labels == shares.labels)[shares.confidence == 1].all(), design


def test_an_annotator_who_is_shown_to_be_wrong_is_overruled_when_alone():
    truth = np.arange(300) % 2
    table = np.column_stack([truth, truth, truth, 1 - truth])
    table[:20, :3] = -1
    assert aggregate(Annotations.from_dense(table)).labels.tolist() == truth.tolist()


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("shown", ["in sorted batches", "in batches from a pool", "to two teams"])
def test_who_was_shown_what_is_no_leaning(shown, classes):
    votes, truth = Design(classes=classes, shown=shown, knowing=(0.6, 0.6)).draw(0)
    assert gain(votes, truth) > (2 if shown == "in sorted batches" else -0.3)
    assert not grade_annotators(votes).flag.any()


@pytest.mark.parametrize("each", [1, 2, 50])
def test_with_one_vote_an_item_every_vote_stands(each):
    labels = np.arange(2_000) % 5 == 0
    result = aggregate(
        Annotations.from_triples(range(2_000), np.random.default_rng(0).permutation(2_000) // each, labels)
    )
    assert result.labels.tolist() == labels.tolist()
    assert result.confidence.max() < 0.95  # nothing shows how good they are


def test_a_rare_class_on_which_nobody_disagrees():
    votes, truth = Design(rarest=0.01, votes_an_item=2, votes_an_annotator=2, knowing=(1, 1)).draw(0)
    result = aggregate(votes)
    assert result.labels.tolist() == truth.tolist()
    assert result.confidence.min() > 0.99


def test_rules_that_only_ever_say_one_class():
    fires = np.random.default_rng(0).random((200, 6)) < np.where(
        (np.arange(200) < 40)[:, None] == [1, 1, 1, 0, 0, 0], 0.6, 0.03
    )
    labels = aggregate(Annotations.from_dense(np.where(fires, [["spam"] * 3 + ["ham"] * 3], None))).labels
    assert set(labels[fires[:, :3].any(1) & ~fires[:, 3:].any(1)]) == {"spam"}
    assert set(labels[fires[:, 3:].any(1) & ~fires[:, :3].any(1)]) == {"ham"}


@pytest.mark.parametrize("each", [2, 3, 5])
@pytest.mark.parametrize("seed", range(4))
def test_with_no_agreement_beyond_chance_the_majority_stands(seed, each):
    rng = np.random.default_rng(seed)
    who = rng.random((309, 25)).argsort(1)[:, :each].ravel()
    votes = Annotations.from_triples(np.arange(309).repeat(each), who, rng.choice(3, len(who), p=[0.65, 0.25, 0.1]))
    shares = aggregate(votes, "majority").proba
    assert (shares[np.arange(309), aggregate(votes).labels] == shares.max(1)).mean() > 0.9


def test_with_agreement_below_chance_nobody_is_trusted_over_another():
    """With two classes, the paper's annotators fit their mirror image as well as they do the truth."""
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=2_000)
    votes = gcecore.simulate.paper_votes(rng.beta(2, 2, 2_000), truth)
    assert gain(votes, truth) == 0
    assert aggregate(votes).confidence.mean() < 0.85


@pytest.mark.parametrize("copy_cats", [1, 2])
def test_copy_cats_count_as_one(copy_cats):
    votes, truth = Design(votes_an_item=4, votes_an_annotator=3_000, knowing=(0.5, 0.5), copy_cats=copy_cats).draw(0)
    result = aggregate(votes)
    assert result.weights == pytest.approx(dict.fromkeys([0, 4, 5][: copy_cats + 1], 1 / (copy_cats + 1)), abs=0.01)
    assert result.independent_votes == pytest.approx(4, abs=0.05)
    assert accuracy(result.proba, truth) > accuracy(aggregate(votes, "dawid-skene").proba, truth) + 5


def test_experts_among_spammers_are_no_copy_cats():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=(1_500, 1))
    result = aggregate(Annotations.from_dense(truth ^ (rng.random((1_500, 7)) > [0.97, 0.97, *[0.5] * 5])))
    assert result.weights == {}
    assert accuracy(result.proba, truth[:, 0]) > 96


def test_real_crowds(data):
    scores = []
    for votes, truth in map(votes_and_truth, AGGREGATION_SETS):
        proba = aggregate(votes).proba[truth >= 0]
        scores.append([accuracy(proba, truth[truth >= 0]), calibration(proba, truth[truth >= 0])[0]])
    right, error = np.mean(scores, 0)
    assert right > 81.2
    assert error < 8


# Confidence


def test_twenty_independent_annotators():
    votes, truth = Design(votes_an_item=20, votes_an_annotator=3_000, knowing=(0.4, 0.4)).draw(0)
    result = aggregate(votes)
    assert result.confidence.mean() == pytest.approx(accuracy(result.proba, truth) / 100, abs=0.01)
    assert result.independent_votes == pytest.approx(20)
    assert aggregate(votes, correlation=0.3).independent_votes == pytest.approx(20 / (1 + 19 * 0.3))


def test_independent_annotators_give_honest_confidences_and_intervals():
    errors, covered = [], []
    for seed, design in enumerate(designs(30, 1, independent=True)):
        votes, truth = design.draw(seed)
        result = aggregate(votes)
        errors.append(calibration(result.proba, truth)[0])
        covered.append(coverage(result, votes, truth))
    assert np.mean(errors) < 2
    assert min(covered) >= 0.9


def test_one_positive_in_a_hundred():
    votes, truth = Design(5_000, rarest=0.01, votes_an_annotator=500, knowing=(0.8, 0.98)).draw(0)
    assert aggregate(votes).class_priors[1] == pytest.approx(truth.mean(), abs=0.003)


def test_hard_items_lower_the_confidence():
    votes, _ = Design(votes_an_item=7, knowing=(0.6, 0.9), hard_items=0.3).draw(0)
    result, independent = aggregate(votes), aggregate(votes, correlation=0)
    assert result.independent_votes < 4
    assert result.confidence.mean() < independent.confidence.mean() - 0.03
    assert result.labels.tolist() == independent.labels.tolist()


# Gold


@pytest.mark.parametrize("size", [30, 100])
@pytest.mark.parametrize("kind", JUDGES)
def test_gold_corrects_judges_who_share_mistakes(kind, size):
    votes, truth = judges(kind, 0)
    table, scores = np.eye(2)[np.asarray(votes)].reshape(len(truth), -1), []
    for seed in range(20):
        gold, rest = some_gold(truth, size, seed)
        result = aggregate(votes, gold=dict(zip(gold, truth[gold], strict=True)))
        regression = LogisticRegression().fit(table[gold], truth[gold]).predict_proba(table)
        later = result.predict(votes.select(rest)).proba
        scores.append([accuracy(proba, truth[rest]) for proba in (result.proba[rest], later, regression[rest])])
    ours, later, theirs = np.mean(scores, 0)
    assert min(ours, later) > theirs - (2 if size == 30 else 0.7)
    assert ours > accuracy(aggregate(votes).proba, truth) + 8


@pytest.mark.parametrize("kind", JUDGES)
def test_gold_corrects_their_grades(kind):
    votes, truth = judges(kind, 0)
    result = aggregate(votes, gold={item: truth[item] for item in some_gold(truth, 100, 0)[0]})
    grades, true = grade_annotators(result), (np.asarray(votes) == truth[:, None]).mean(0)
    assert set(grades.annotator_ids[:2]) == {4, 5}
    assert ((grades.low <= true[grades.annotator_ids]) & (true[grades.annotator_ids] <= grades.high)).all()
    assert 1.5 < result.independent_votes < 4


def test_gold_that_holds_only_corrections_turns_no_other_label():
    votes, truth = Design(votes_an_item=5, votes_an_annotator=3_000, knowing=(0.5, 0.7)).draw(0)
    before = aggregate(votes).labels
    wrong = np.flatnonzero(before != truth)[::3]
    after = aggregate(votes, gold=dict(zip(wrong, truth[wrong], strict=True))).labels
    assert np.delete(after == before, wrong).mean() > 0.99


def test_a_random_sample_of_gold_is_used_where_many_items_have_the_same_votes():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1_500)
    votes = Annotations.from_dense(truth[:, None] ^ (rng.random((1_500, 5)) > [0.1, 0.15, 0.1, 0.9, 0.85]))
    for gold in np.arange(300).reshape(10, 30):
        assert (aggregate(votes, gold=dict(zip(gold, truth[gold], strict=True))).labels == truth).mean() > 0.95


def test_gold_of_one_class_does_not_spread_it():
    votes, truth = Design(rarest=0.1, knowing=(0.7, 0.9)).draw(0)
    result = aggregate(votes, gold=dict.fromkeys(np.flatnonzero(truth)[:40], 1))
    assert result.class_priors[1] == pytest.approx(truth.mean(), abs=0.02)


def test_a_large_fit_goes_on_while_a_class_is_growing(monkeypatch):
    crowd = simulate.large_crowd(10_000, 10_000, 10, biased=0.5, seed=2)
    whole = aggregate(crowd.votes)
    monkeypatch.setattr(fitting, "LARGE_VOTES", 1)
    np.testing.assert_array_equal(aggregate(crowd.votes).proba, whole.proba)
    assert aggregate(Design(classes=5).draw(0)[0], tol=0).iterations == fitting.LARGE_ITERATIONS


def test_gold_does_no_harm_where_the_model_is_right():
    votes, truth = Design(classes=5, spammers=0.3).draw(0)
    gold = {item: truth[item] for item in some_gold(truth, 30, 0)[0]}
    assert gain(votes, truth, gold=gold) > gain(votes, truth) - 0.3


@pytest.mark.parametrize(
    ("classes", "votes_an_item", "spammers"), [(5, 10, 0.6), (5, 10, 0.7), (5, 10, 0.8), (3, 5, 0.6)]
)
def test_the_favourite_answer_of_spammers_is_not_taken_for_a_class(classes, votes_an_item, spammers):
    crowd = simulate.large_crowd(
        10_000, 10_000, votes_an_item, classes=classes, features=2, spammers=spammers, biased=0.5
    )
    assert gain(crowd.votes, crowd.truth) > 2

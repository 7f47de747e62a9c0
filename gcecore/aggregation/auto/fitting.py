"""Fitting the default model: look at the votes, run EM, and then decide how sure to be."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.judge import POSTERIORS, Ballots, judge
from gcecore_kernels.cpu.em.records import (
    MISSED,
    MISSES,
    NO_LEANING,
    RUNS,
    SEEN,
    SHOWN,
    TOTALS,
    Norms,
    new_records,
    run_of,
)
from gcecore_kernels.cpu.em.tally import tally

from ..crowd import Crowd
from ..em import Fit, Method, Parameters, class_prior, column_sums, hardened
from ..methods.mace import Mace
from . import assignment, calibration, copies, gold, spread
from .agreement import agreement_of
from .common import busiest, evenly, matrices_of
from .model import Model, ballots_of
from .norms import MOST_CLASSES, Strengths, no_counts, norms_of

# The crowd's matrix and the class priors start from the majority's labels, and are held to them as if by so many
# items. Otherwise, on a small or noisy crowd, EM can give a class another meaning than its annotators do.
MAJORITY_ITEMS = 1_000
# EM can take the guessers' favourite answer for a class. They then look right, so it grows with each iteration. If a
# class has gained this share of all items, a short second fit starts from MACE, which has guessers and no class priors.
DRIFT, SECOND_ITERATIONS = 0.2, 4
LEANING_STRENGTH = 1.0  # votes, for each answer of each annotator
HISTORY_STRENGTH = 10.0  # the most on skill, given a history: whoever keeps one takes annotators to differ

LARGE_VOTES, LARGE_ITERATIONS = 2_000_000, 8  # among so many items, a few are always still moving
MOST_NUMBERS = 1 << 27  # in all the records: 1 GB
MOST_LEANING_WORK = 1 << 30  # annotators x K x K


class Setting(NamedTuple):
    """What stays the same through EM."""

    crowd: Crowd  # with an annotator for each record
    ballots: Ballots
    tilts: np.ndarray | None
    least_votes: int  # on an item, for it to teach anything about its annotators
    lone_labels: np.ndarray  # (K,): the first labels of the items that have fewer
    first_labels: np.ndarray  # (K,): those of all items
    first_matrix: np.ndarray  # the crowd's counts under them
    strengths: Strengths = Strengths()


class Round(NamedTuple):
    """What the annotators share in one iteration."""

    norms: Norms
    prior: np.ndarray
    matrix: np.ndarray  # the crowd's counts. They come out of the pass that makes the records, so serve the next round
    setting: Setting


@dataclass(frozen=True)
class Auto(Method):
    """`correlation` is between the errors of two annotators on one item. By default it is estimated."""

    correlation: float | None = None

    max_iter = 20
    tol = 1e-3

    def __post_init__(self) -> None:
        if self.correlation is not None and not 0 <= self.correlation <= 1:
            raise ValueError(f"correlation must be in [0, 1], not {self.correlation}")

    def fit(
        self, crowd: Crowd, max_iter: int | None = None, tol: float | None = None, classifier: np.ndarray | None = None
    ) -> Fit:
        """A `classifier`'s probabilities are each item's prior, and stand in for the majority's labels."""
        rows, pooled = _with_records(crowd)
        said, counts = pooled.by_answer(pooled.cell_votes), pooled.counts()
        agreement, weights = agreement_of(pooled, counts), copies.vote_weights(pooled, said)[rows]
        ballots = ballots_of(crowd, None if pooled is crowd else rows, weights)
        if classifier is None:
            proba = crowd.majority()
            tilts = assignment.tilts(pooled, agreement, said, counts, proba)
        else:
            proba = np.array(classifier, order="C")
            tilts = proba / class_prior(proba)

        has_witness = classifier is not None or crowd.history.any() or crowd.n_gold >= gold.LEAST_ITEMS
        sign, first_prior = max(agreement.sign, 0) if has_witness else agreement.sign, class_prior(proba)
        del said, counts

        def fit_from(proba: np.ndarray, max_iter: int | None) -> Fit:
            setting, parameters = _begin(pooled, ballots, proba, tilts, least_votes=2 if classifier is None else 1)
            self.expect(crowd, parameters, proba)  # one round with every annotator alike
            parameters = self.maximise(crowd, proba, setting, parameters)
            if sign >= 0:  # otherwise someone is wrong on purpose, or by kind of item, and votes cannot tell who
                setting = setting._replace(strengths=_strengths(pooled, parameters.annotators, proba, pooled.counts()))
            return self.run(crowd, proba, setting, max_iter, tol, parameters)

        def drift(fit: Fit) -> float:
            return (fit.parameters.shared.prior - first_prior).max() if classifier is None else 0

        is_cut_short = max_iter is None and crowd.n_votes >= LARGE_VOTES
        fit = fit_from(proba, LARGE_ITERATIONS if is_cut_short else max_iter)
        if is_cut_short and DRIFT * LARGE_ITERATIONS / self.max_iter < drift(fit) <= DRIFT:  # see where it ends
            setting = fit.parameters.shared.setting
            fit = self.run(crowd, proba, setting, self.max_iter - LARGE_ITERATIONS, tol, fit.parameters)
            fit = fit._replace(iterations=LARGE_ITERATIONS + fit.iterations)
        if drift(fit) > DRIFT:
            labels = hardened(Mace().fit(pooled, self.max_iter).proba)
            fit = fit_from(labels, min(max_iter or self.max_iter, SECOND_ITERATIONS))

        proba, setting = fit.states, fit.parameters.shared.setting
        records, (norms, prior, *_), _ = self.maximise(crowd, proba, setting, fit.parameters)
        model = Model(records, rows, weights, norms, prior, proba, tilts, _skills(records, norms), sign)
        model = replace(model, correlations=self._correlations(crowd, model))
        scores = model.scores(crowd, ballots, do_votes_stand=classifier is None)
        model = replace(model, correction=gold.correction(crowd, scores))
        return fit._replace(parameters=Parameters(records, model), states=model.proba(crowd, scores))

    def maximise(self, crowd: Crowd, proba: np.ndarray, priors: Setting, last: Parameters | None) -> Parameters:
        assert last is not None
        trust, pooled, records = crowd.n_items / (crowd.n_items + MAJORITY_ITEMS), priors.crowd, last.annotators
        norms = norms_of(trust * last.shared.matrix + (1 - trust) * priors.first_matrix, priors.strengths)
        prior = class_prior(trust * (column_sums(proba) + priors.lone_labels)[None] + (1 - trust) * priors.first_labels)
        matrix = _tally(pooled, proba, norms, records)
        if pooled.history.any():
            _add_history(records[:-1], pooled.history, prior, norms)
        return Parameters(records, Round(norms, prior, matrix, priors))

    def expect(self, crowd: Crowd, parameters: Parameters, proba: np.ndarray) -> tuple[float, float]:
        records, (norms, prior, _, setting), _ = parameters
        options = {"own": proba, "tilts": setting.tilts, "known": crowd.known, "least_votes": setting.least_votes}
        return judge(proba, POSTERIORS, setting.ballots, records, norms, prior, **options), 0.0

    def _correlations(self, crowd: Crowd, model: Model) -> np.ndarray:
        """The model comes with those that a factor of 1 gives. Find the factor that suits a sample of items."""
        items = np.flatnonzero(crowd.item_votes > 2)  # with two votes, the other one has nobody to err with
        if self.correlation is not None or not len(items):
            return np.full(len(model.records), self.correlation or 0.0)
        size = max(calibration.SAMPLE / crowd.n_classes, calibration.LEAST_SAMPLE) / crowd.item_votes[items].mean()
        slots, *columns = model.others(crowd, items[evenly(len(items), size)])
        weights = model.weights[crowd.source.annotators[slots]]
        is_original = weights >= 0.9 * weights.max()  # copies are allowed for already
        return model.correlations * calibration.correlation(*(column[is_original] for column in columns))

    def carry(self, fit: Fit, crowd: Crowd, annotators: np.ndarray, votes: np.ndarray) -> Fit:
        model: Model = fit.parameters.shared.for_annotators(annotators)
        scores = model.scores(crowd, ballots_of(crowd, model.rows, model.weights))
        return fit._replace(parameters=Parameters(model.records, model), states=model.proba(crowd, scores))

    def confusions(self, parameters: Parameters) -> np.ndarray:
        return matrices_of(*parameters.shared.confusions())


def _with_records(crowd: Crowd) -> tuple[np.ndarray, Crowd]:
    """Each annotator's row in the records, and the crowd with those as its annotators."""
    votes, size = crowd.source, crowd.n_annotators
    rows, most = np.arange(size, dtype=np.int32), MOST_NUMBERS // (TOTALS + RUNS * crowd.n_classes)
    if size <= most:
        return rows, crowd
    busy = busiest(crowd.annotator_votes, most)
    rows[:], size = len(busy), len(busy) + 1
    rows[busy] = np.arange(len(busy))
    votes = replace(votes, annotators=rows[votes.annotators], annotator_ids=np.arange(size))
    history = np.array([np.bincount(rows, x, size) for x in crowd.history])
    return rows, Crowd.of(votes.select(crowd.labelled), crowd.known, history)


def _begin(
    crowd: Crowd, ballots: Ballots, labels: np.ndarray, tilts: np.ndarray | None, least_votes: int
) -> tuple[Setting, Parameters]:
    """With every annotator alike. `labels` become the first posteriors."""
    first_labels, prior, is_lone = column_sums(labels), class_prior(labels), np.diff(ballots.offsets) < least_votes
    labels[is_lone if crowd.known is None else is_lone & (crowd.known < 0)] = 0
    records = new_records(crowd.n_annotators, crowd.n_classes)
    matrix = _tally(crowd, labels, norms_of(no_counts(crowd.n_classes), Strengths()), records)
    setting = Setting(crowd, ballots, tilts, least_votes, first_labels - column_sums(labels), first_labels, matrix)
    return setting, Parameters(records, Round(norms_of(matrix, Strengths()), prior, matrix, setting))


def _strengths(crowd: Crowd, records: np.ndarray, proba: np.ndarray, counts: np.ndarray) -> Strengths:
    skill, classes = spread.strengths(records, proba, counts)
    if crowd.history.any():
        skill = min(skill, HISTORY_STRENGTH)
    can_lean = 2 < crowd.n_classes <= MOST_CLASSES and crowd.n_annotators * crowd.n_classes**2 <= MOST_LEANING_WORK
    return Strengths(skill, classes, LEANING_STRENGTH if can_lean else NO_LEANING)


def _skills(records: np.ndarray, norms: Norms) -> np.ndarray:
    """0 for a guesser, and 1 for a perfect annotator."""
    misses, seen = records[:, MISSES], records[:, SEEN]
    errors = (misses + norms.skill_strength * norms.error) / (seen + norms.skill_strength)
    return (1 - errors / (1 - 1 / len(norms.errors))).clip(0)


def _tally(crowd: Crowd, proba: np.ndarray, norms: Norms, records: np.ndarray) -> np.ndarray:
    return tally(crowd.by_cell, crowd.first_cells, crowd.answers, proba, norms, records)


def _add_history(records: np.ndarray, history: np.ndarray, prior: np.ndarray, norms: Norms) -> None:
    """Earlier votes, spread over the classes as today's items are."""
    earlier, wrong = history.sum(0), history[1]
    records[:, :TOTALS] += np.column_stack([earlier, wrong, earlier * (prior @ norms.errors)])
    run_of(records, SHOWN)[:] += earlier[:, None] * prior
    run_of(records, MISSED)[:] += wrong[:, None] * prior

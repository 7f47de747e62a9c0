"""The fitted model, and what it makes of a crowd's votes."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gcecore_kernels.cpu.em.judge import CHANCES, SCORES, Ballots, judge
from gcecore_kernels.cpu.em.records import EXPECTED_MISSES, MISSES, RUNS, SEEN, Norms, run_of
from gcecore_kernels.cpu.em.sparse import Sparse, product
from gcecore_kernels.cpu.em.special import TIE, winners
from gcecore_kernels.ops.crowd import Confusions

from ...data.csr import offsets_of, slots_of
from ..crowd import Crowd
from ..em import with_gold
from .calibration import tempered
from .common import softmax
from .gold import Correction

# In log odds. A label that would stand falls only if its annotators' records speak this much against it.
AGAINST = 0.5
STANDING = 0.1  # otherwise it wins, by at least this much


class Others(NamedTuple):
    """For each vote on some items: what the item's other annotators say."""

    slots: np.ndarray  # the vote's place in the crowd
    items: np.ndarray  # its item's place among those asked for
    answers: np.ndarray
    chances: np.ndarray  # (votes, K): its chance in each class
    scores: np.ndarray  # (votes, K): the log posterior without its annotator
    overlaps: np.ndarray  # of the other votes, as `calibration` has it


@dataclass(frozen=True, eq=False)
class Model:
    records: np.ndarray  # a row for each annotator. The last is empty, and stands for anyone new
    rows: np.ndarray  # by annotator. In a very large model, the least busy share one
    weights: np.ndarray  # by annotator: what their vote counts for
    norms: Norms
    prior: np.ndarray
    own: np.ndarray | None  # the posteriors that the records were made of, while the items are the fitted ones
    tilts: np.ndarray | None  # and what multiplies those items' priors
    correlations: np.ndarray  # by row: between that annotator's errors and others'
    agreement: int  # as `Agreement.sign`
    correction: Correction | None = None

    def for_annotators(self, places: np.ndarray) -> Self:
        """The model for other items, whose annotators have these places among the fitted ones, or -1."""

        def taken(values: np.ndarray, new: float) -> np.ndarray:
            return np.where(places >= 0, values[places], new).astype(values.dtype)

        correction = self.correction and self.correction._replace(annotators=taken(self.correction.annotators, 0))
        rows, weights = taken(self.rows, len(self.records) - 1), taken(self.weights, 1)
        return replace(self, rows=rows, weights=weights, own=None, tilts=None, correction=correction)

    def _judge(self, output: int, ballots: Ballots, items: np.ndarray | slice) -> np.ndarray:
        size = len(ballots.answers) if output == CHANCES else len(ballots.offsets) - 1
        out = np.empty((size, len(self.prior)))
        own, tilts = (None if rows is None else rows[items] for rows in (self.own, self.tilts))
        judge(out, output, ballots, self.records, self.norms, self.prior, own=own, tilts=tilts)
        return out

    def worth(self, crowd: Crowd) -> tuple[np.ndarray, np.ndarray]:
        """Each item's votes, with those who vote as one counted once, and their overlap."""
        columns = np.column_stack([self.weights, self.weights * self.correlations[self.rows]])
        votes, correlations = product(crowd.voters, columns).T * crowd.item_votes / np.diff(crowd.votes.offsets).clip(1)
        return votes, _overlaps(votes, correlations)

    def scores(self, crowd: Crowd, ballots: Ballots, do_votes_stand: bool = True) -> np.ndarray:
        """(N, K): log posteriors up to a constant, before anything that gold has shown."""
        scores = self._judge(SCORES, ballots, slice(None))
        if do_votes_stand:
            self._let_stand(crowd, scores)
        return tempered(scores, self.worth(crowd)[1]) if self.correlations.any() else scores

    def _let_stand(self, crowd: Crowd, scores: np.ndarray) -> None:
        """In place. The class priors alone never overrule a unanimous item.

        Nor do they overrule a majority, if the votes agree no more than by chance. If they agree less, nothing does.
        """
        counts, leaders = crowd.counts(), winners(scores)
        most, theirs = (np.take_along_axis(counts, x[:, None], 1)[:, 0] for x in (winners(counts), leaders))
        items = np.flatnonzero((most > theirs + TIE) & ((most > crowd.item_votes - TIE) | (self.agreement <= 0)))
        said = winners(np.where(counts[items] > most[items, None] - TIE, scores[items], -np.inf))
        leaders = leaders[items]
        against = scores[items, leaders] - scores[items, said] - np.log(self.prior[leaders] / self.prior[said])
        if self.tilts is not None:
            against -= np.log(self.tilts[items, leaders] / self.tilts[items, said])
        items, said, leaders = (x[(against < AGAINST) | (self.agreement < 0)] for x in (items, said, leaders))
        scores[items, said] = scores[items, leaders] + STANDING

    def proba(self, crowd: Crowd, scores: np.ndarray) -> np.ndarray:
        """From `scores`, with what gold has shown."""
        if self.correction is not None:
            scale, classes, annotators, *_ = self.correction
            scores = scale * scores + classes + crowd.sums(annotators[crowd.annotators])
        return with_gold(softmax(scores), crowd.known)

    def others(self, crowd: Crowd, items: np.ndarray) -> Others:
        """An item's scores are a sum over its votes, so an annotator's are taken away again."""
        offsets, slots = slots_of(crowd.votes.offsets, items)
        ballots = ballots_of(crowd, self.rows, self.weights, offsets, slots)
        places = np.repeat(np.arange(len(items)), np.diff(offsets))
        weights = np.ones(len(slots)) if ballots.weights is None else ballots.weights
        chances = self._judge(CHANCES, ballots, items)
        theirs = np.column_stack([np.log(chances), np.ones(len(slots)), self.correlations[ballots.annotators]])
        theirs *= weights[:, None]
        votes, correlations = (np.bincount(places, column)[places] for column in theirs[:, -2:].T)
        theirs = _grouped(places * crowd.n_annotators + crowd.source.annotators[slots], theirs)
        scores = self._judge(SCORES, ballots, items)[places] - theirs[:, :-2]
        overlaps = _overlaps(votes - theirs[:, -2], correlations - theirs[:, -1])
        return Others(slots, places, ballots.answers, chances, scores, overlaps)

    def others_proba(self, crowd: Crowd, items: np.ndarray) -> np.ndarray:
        """(votes on these items, K): as `proba`, but without each vote's annotator."""
        others = self.others(crowd, items)
        scores = tempered(others.scores, others.overlaps)
        if self.correction is not None:
            (scale, classes, annotators, *_), votes = self.correction, crowd.source
            added, who = np.zeros(scores.shape), votes.annotators[others.slots]
            added[np.arange(len(who)), others.answers] = annotators[who]
            added = _grouped(others.items, added) - _grouped(others.items * crowd.n_annotators + who, added)
            scores = scale * scores + classes + added
        return with_gold(softmax(scores), None if crowd.known is None else crowd.known[items[others.items]])

    def confusions(self) -> Confusions:
        """The annotators as the crowd loss takes them. With `shared`, rows of zeros are the crowd itself."""
        errors, mistakes, error, skill_strength, class_strength, leaning_strength = self.norms
        records = self.records
        shown, missed, reach, wrong, expected = (run_of(records, run) for run in range(RUNS))
        seen = records[:, SEEN] + skill_strength
        misses, due = (records[:, x] + skill_strength * error for x in (MISSES, EXPECTED_MISSES))
        odds = errors / (1 - errors) * (misses / due * (seen - due) / (seen - misses))[:, None]
        miss = (missed + class_strength * odds / (1 + odds)) / (shown + class_strength)
        bias = np.log((wrong + leaning_strength) / (expected + leaning_strength))
        if len(mistakes) == 1:
            return Confusions(None, bias[self.rows], np.log((1 - miss) / miss / mistakes)[self.rows])
        shared = np.log(mistakes.T + np.diag((1 - errors) / errors))
        diagonal = np.log((1 - miss) / miss * reach) - bias - shared.diagonal()
        return Confusions(shared, bias[self.rows], diagonal[self.rows])


def ballots_of(
    crowd: Crowd,
    rows: np.ndarray | None,
    weights: np.ndarray,
    offsets: np.ndarray | None = None,
    slots: np.ndarray | slice = slice(None),
) -> Ballots:
    """All the crowd's votes, or those in some slots. Without `rows`, an annotator's row is their code."""
    votes, by_vote = crowd.source, None
    annotators = votes.annotators[slots]
    if votes.ties is not None or weights.min(initial=1) < 1:
        by_vote = weights.take(annotators)
        by_vote /= 1 if votes.ties is None else votes.ties[slots]
    annotators = annotators if rows is None else rows.take(annotators)
    return Ballots(crowd.votes.offsets if offsets is None else offsets, annotators, votes.labels[slots], by_vote)


def _overlaps(votes: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """n - 1 times the mean of n votes' correlations, given their sum."""
    return correlations * (1 - 1 / votes.clip(1))


def _grouped(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of the rows that share its key. Mostly, that is itself alone."""
    if (keys[1:] > keys[:-1]).all():
        return values
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    members = Sparse(offsets_of(sizes), np.argsort(groups, kind="stable").astype(np.int32))
    return product(members, values)[groups]

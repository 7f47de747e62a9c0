"""Grading annotators, each against the other annotators of their items alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..aggregation.api import aggregate
from ..aggregation.crowd import check_size
from ..aggregation.result import Aggregation
from ..data.annotations import Annotations
from ..data.ids import Coded, locate, objects, tidy
from .others import Verdicts, verdicts_of

ENOUGH_VOTES = 5  # that can be judged, for a rank among the others
MODEL_DOUBT = 0.25  # the step from support to accuracy rests on a model, so this share of it counts as error
SPAM_LEVEL = 0.2  # of informedness, where a guesser has 0 and a perfect annotator 1


@dataclass(frozen=True, eq=False, repr=False)
class Grades:
    """A line for each annotator, best first. Those with under five judged votes come last."""

    annotator_ids: np.ndarray
    votes: np.ndarray
    judged: np.ndarray  # their votes on items with gold or another annotator
    accuracy: np.ndarray  # NaN if none is judged
    low: np.ndarray  # the ends of its 95% interval
    high: np.ndarray
    flag: np.ndarray  # "spammer", "adversary", "too few votes" or ""
    mistakes: np.ndarray  # the class that they most often miss, or None
    mistaken_for: np.ndarray  # and what they answer in its place
    classes: np.ndarray
    gold: int  # how many items had gold. With none, the grades measure agreement
    _verdicts: Verdicts  # its annotators are lines of this table

    def confusion(self, annotator: Any = None, rows: Any = None) -> np.ndarray:
        """(K, K) counts, by the others' class and then the answer: of one annotator, or of the whole crowd.

        With very many classes, `rows` names the few that are wanted.
        """
        verdicts, size = self._verdicts, len(self.classes)
        rows = self.classes if rows is None else tidy(rows)
        check_size("the confusion matrix", len(rows), size, advice="Name some rows")
        places = locate(rows, self.classes)[verdicts.truth].astype(np.int64)
        if annotator is not None:
            if not (lines := np.flatnonzero(self.annotator_ids == objects([annotator]))).size:
                raise ValueError(f"there is no annotator {annotator!r}")
            places[verdicts.annotators != lines[0]] = -1
        cells = (places * size + verdicts.answers)[places >= 0]
        return np.bincount(cells, minlength=len(rows) * size).reshape(len(rows), size)

    def columns(self) -> dict[str, np.ndarray]:
        names = "votes", "judged", "accuracy", "low", "high", "flag", "mistakes", "mistaken_for"
        return {"annotator": self.annotator_ids} | {name: getattr(self, name) for name in names}

    def to_frame(self) -> Any:
        """A pandas frame by annotator."""
        import pandas as pd

        return pd.DataFrame(self.columns()).set_index("annotator")

    def __repr__(self) -> str:
        spammers, adversaries = (np.count_nonzero(self.flag == name) for name in ("spammer", "adversary"))
        basis = f"with {self.gold:,} gold items" if self.gold else "by agreement alone"
        return f"<Grades of {len(self.flag):,} annotators, {basis}: {spammers:,} spammers, {adversaries:,} adversaries>"


def grade_annotators(votes: Annotations | Aggregation, gold: Mapping[Any, Any] | None = None) -> Grades:
    """Estimate each annotator's accuracy, and flag spammers and adversaries.

    Accuracy is the mean probability that their votes are right, on items that have gold or another annotator.
    With no gold, that measures agreement with the others: a mistake that they all share counts as right.

    Flags rest on a vote's *support*: the probability that the item's other votes give its answer. A spammer's
    answers get clearly less than the crowd's, and little more than guesses would. An adversary's get less than guesses.

    Args:
        votes: the votes, or the result of `aggregate` on them by "auto".
        gold: the true class of some items, by item id.
    """
    result = _as_auto(votes, gold)
    crowd, size = result.crowd, result.crowd.n_annotators
    verdicts = verdicts_of(result)
    who, answers, support, _, if_right, belief = verdicts
    judged, priors = np.bincount(who, minlength=size), result.class_priors
    right, by_luck = if_right.mean() if len(who) else 1.0, (priors**2).sum()
    span = max(right - (1 - right) / max(crowd.n_classes - 1, 1), 1e-6)  # of support, from wrong to right

    score, error = _means(who, support, judged, span)
    accuracy, correction = _means(who, belief, judged)[0], result.model and result.model.correction
    error = np.hypot(error / span, MODEL_DOUBT * (accuracy - score))
    if correction:  # every estimate then rests on one small sample
        error = np.sqrt(error**2 + accuracy * (1 - accuracy) / correction.items)

    # 0 for anyone whose answers ignore the item, whichever classes they favour, and 1 for a perfect annotator.
    gains = (support - priors[answers]) / (span * max(1 - by_luck, 1e-6))
    informed, doubt = _means(who, gains, judged)
    doubt = np.maximum(doubt, np.sqrt(by_luck / max(1 - by_luck, 1e-6) / judged.clip(1)))  # a guesser's own
    is_enough, is_poor = judged >= ENOUGH_VOTES, informed + 1.64 * doubt < gains.sum() / max(len(who), 1) / 2
    flag = np.select(
        [~is_enough, informed + 3 * doubt < 0, is_poor & (informed < SPAM_LEVEL)],
        ["too few votes", "adversary", "spammer"],
        "",
    ).astype(object)

    order = np.lexsort((-accuracy, judged == 0, ~is_enough))
    columns = [
        crowd.annotator_votes.round().astype(np.int64),
        judged,
        *(np.where(judged > 0, (accuracy + z * error).clip(0, 1), np.nan) for z in (0, -1.96, 1.96)),
        flag,
        *Coded(_worst_confusions(verdicts, size, crowd.n_classes), result.classes.astype(object)).decode(),
    ]
    verdicts = verdicts._replace(annotators=np.argsort(order).astype(np.int32)[who])
    values: Any = [column[order] for column in (result.annotator_ids, *columns)] + [result.classes]
    values += [crowd.n_gold, verdicts]
    return Grades(*values)


def _as_auto(votes: Annotations | Aggregation, gold: Mapping[Any, Any] | None) -> Aggregation:
    """Ratings are graded as classes: right or wrong."""
    if isinstance(votes, Annotations):
        votes.refuse_tags("grading")
        return aggregate(replace(votes, kind="classes"), gold=gold)
    if not isinstance(votes, Aggregation):
        raise TypeError(f"votes must be Annotations or an Aggregation, not {type(votes).__name__}")
    if votes.method != "auto" or gold is not None:
        raise ValueError("pass the votes themselves, or a result of the method 'auto' that already has the gold")
    if votes.ratings is None:
        return votes
    crowd, ids = votes.crowd, votes.item_ids[votes.crowd.labelled]
    known = {} if crowd.known is None else dict(zip(ids, Coded(crowd.known, votes.classes).decode(), strict=True))
    return _as_auto(crowd.source, known)


def _means(who: np.ndarray, values: np.ndarray, counts: np.ndarray, span: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Each annotator's mean, with one pseudo-vote at the crowd's, and its standard error."""
    means = (np.bincount(who, values, len(counts)) + values.sum() / max(len(values), 1)) / (counts + 1)
    squares = np.bincount(who, (values - means[who]) ** 2, len(counts))
    return means, np.sqrt(squares + span**2) / (counts + 1)  # a short, even record must not look certain


def _worst_confusions(verdicts: Verdicts, annotators: int, classes: int) -> np.ndarray:
    """(2, R): each annotator's commonest pair of the others' class and another answer, or -1."""
    wrong, shape = verdicts.truth != verdicts.answers, (annotators, classes, classes)
    worst = np.full((2, annotators), -1)
    if wrong.any():
        cells = np.ravel_multi_index(
            (verdicts.annotators[wrong], verdicts.truth[wrong], verdicts.answers[wrong]), shape
        )
        cells, times = np.unique(cells, return_counts=True)
        who, *pair = np.unravel_index(cells[np.argsort(-times, kind="stable")], shape)
        who, first = np.unique(who, return_index=True)
        worst[:, who] = np.array(pair)[:, first]
    return worst

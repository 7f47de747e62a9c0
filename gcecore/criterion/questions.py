"""A `CrowdLoss`'s votes are one question about each item or, with tags, one for each tag."""

from typing import NamedTuple

from ..aggregation import handover
from ..aggregation.by_array import ArrayAggregation
from ..aggregation.by_tag import TagAggregation
from ..aggregation.result import Aggregation
from ..data.annotations import Annotations
from ..data.arrays import ArrayAnnotations
from ..data.ids import some

Votes = Annotations | ArrayAnnotations
Result = Aggregation | TagAggregation | ArrayAggregation


class Question(NamedTuple):
    fitted: Aggregation  # what was learned about the annotators
    is_mirrored: bool  # these three are as in `handover`
    is_blind: bool
    is_sorted: bool


def questions_in(result: Result) -> list[Question]:
    questions = []
    for fitted in [result.fitted] if isinstance(result, ArrayAggregation) else answers_in(result):
        if len(fitted.classes) < 2:
            raise ValueError(f"a loss needs at least two classes, and the votes have [{some(fitted.classes)}]")
        agreement = handover.agreement_in(fitted)
        is_mirrored = handover.is_mirrored(fitted.crowd.source, fitted, agreement)
        is_sorted = handover.is_sorted(fitted, agreement)
        questions.append(Question(fitted, is_mirrored, agreement <= 0 and not is_mirrored, is_sorted))
    return questions


def answers_in(result: Result) -> list[Aggregation]:
    """For each question, with a line for each of the loss's rows."""
    if isinstance(result, TagAggregation):
        return list(result.by_tag.values())
    return [result.regions if isinstance(result, ArrayAggregation) else result]

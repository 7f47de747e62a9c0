"""What the other annotators of an item make of each vote."""

from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.special import winners

from ..aggregation.result import Aggregation

BLOCK_VALUES = 1 << 18


class Verdicts(NamedTuple):
    """One entry for each vote that can be judged: its item has gold, or another annotator."""

    annotators: np.ndarray
    answers: np.ndarray
    support: np.ndarray  # the others' probability of the vote's answer
    truth: np.ndarray  # their likeliest class
    if_right: np.ndarray  # the support that a right answer could expect
    belief: np.ndarray  # the probability that the vote is right, from every vote


def verdicts_of(result: Aggregation) -> Verdicts:
    crowd, offsets = result.crowd, result.crowd.votes.offsets
    if not crowd.n_votes:
        return Verdicts._make(np.zeros((len(Verdicts._fields), 0), np.int32))
    slots = np.arange(0, crowd.n_votes, max(BLOCK_VALUES // crowd.n_classes, 1))
    firsts = np.unique(np.searchsorted(offsets, slots, side="right") - 1)
    parts = (_of_items(result, *ends) for ends in zip(firsts, [*firsts[1:], crowd.n_items], strict=True))
    return Verdicts._make(map(np.concatenate, zip(*parts, strict=True)))


def _of_items(result: Aggregation, first: int, end: int) -> Verdicts:
    assert result.fit
    crowd, offsets = result.crowd, result.crowd.votes.offsets[first : end + 1]
    annotators, answers = (x[offsets[0] : offsets[-1]] for x in (crowd.source.annotators, crowd.source.labels))
    items = np.repeat(np.arange(first, end), np.diff(offsets))
    if result.model is None:  # there is one class
        proba = np.ones((len(items), 1))
    else:
        proba = result.model.others_proba(crowd, np.arange(first, end))

    is_shared = np.bincount(items - first, annotators != annotators[offsets[items - first] - offsets[0]]) > 0
    is_judged = is_shared[items - first] | (crowd.known is not None and crowd.known[items] >= 0)
    support, belief = proba[np.arange(len(items)), answers], result.fit.proba[items, answers]
    columns = annotators, answers, support, winners(proba), np.einsum("vk,vk->v", proba, proba), belief
    return Verdicts._make(column[is_judged] for column in columns)

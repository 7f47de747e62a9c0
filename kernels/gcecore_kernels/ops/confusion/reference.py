"""The likelihood of votes under whole matrices, in plain array operations. It works in logarithms."""

import math
from typing import cast

from ...arrays import Array, Framework
from ...reference import Votes, by_slot, gce, log_softmax, top_and_rest


def rows_in_use(framework: Framework, votes: Votes, *tables: Array) -> tuple[Array, list[Array]]:
    """Each vote's place, and the tables with 0 where there is no vote: a row a slot, if that is fewer."""
    xp, annotators, size = framework.xp, cast(Array, votes.annotators), tables[0].shape[0]
    codes, is_used = xp.reshape(annotators, (-1,)), xp.reshape(votes.is_vote, (-1,))
    if 0 < (codes.shape[0] or 0) < size:  # TensorFlow traces with that length unknown
        tables = tuple([framework.take_rows(table, codes) for table in tables])
        annotators = xp.reshape(framework.arange(codes.shape[0], codes), annotators.shape)
    else:
        is_used = framework.segment_sum(framework.cast(is_used, votes.q.dtype), codes, size) > 0
    return annotators, [xp.where(is_used[(slice(None),) + (None,) * (len(x.shape) - 1)], x, 0.0) for x in tables]


def log_chances_of(framework: Framework, votes: Votes, places: Array, log_confusions: Array) -> Array:
    """For each vote, the log chance of each way that it could come about: from each class, and then unattended."""
    xp, a, classes = framework.xp, votes.reliability_logits, log_confusions.shape[1]
    by_answer = xp.reshape(xp.swapaxes(log_confusions, 1, 2), (-1, classes))
    column = xp.where(votes.is_vote[..., None], framework.take_rows(by_answer, places * classes + votes.labels), 0.0)
    joint = by_slot(framework, votes.log_softmax, votes.is_vote, votes.items) + column
    if a is None:
        return joint
    log_sigmoids = log_softmax(framework, xp.stack([a, xp.zeros_like(a)], axis=-1))
    return xp.concatenate([joint + log_sigmoids[..., :1], log_sigmoids[..., 1:] + votes.log_threshold], axis=-1)


def log_sum_of(framework: Framework, log_chances: Array) -> tuple[Array, Array]:
    """log s, and each chance's share of it. An impossible vote has no shares, and so no gradient."""
    xp = framework.xp
    is_impossible = xp.all(log_chances == -math.inf, axis=-1)
    top, shifted, log_sum = top_and_rest(framework, xp.where(is_impossible[..., None], 0.0, log_chances))
    shares = xp.where(is_impossible[..., None], 0.0, xp.exp(shifted - log_sum[..., None]))
    return xp.where(is_impossible, -math.inf, top + log_sum), shares


def vote_losses(framework: Framework, votes: Votes, places: Array, log_confusions: Array) -> Array:
    """(1 - s^q) / q, where a vote's annotator has the matrix exp(log_confusions[place])."""
    log_s, _ = log_sum_of(framework, log_chances_of(framework, votes, places, log_confusions))
    return gce(framework.xp, log_s, votes.q)


def formula(framework: Framework, votes: Votes, tables: tuple[Array]) -> Array:
    places, [logits] = rows_in_use(framework, votes, *tables)
    return vote_losses(framework, votes, places, log_softmax(framework, logits))

"""The crowd loss in plain array operations. It works in logarithms, on whole matrices."""

import math
from typing import cast

import numpy as np

from ...arrays import NUMPY, Array, Framework
from ...reference import Votes, by_slot, columns, gce, log_softmax, power, softmax_gradient, top_and_rest

Tables = tuple[Array | None, Array, Array]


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


def _log_confusions(framework: Framework, votes: Votes, tables: Tables) -> tuple[Array, Array]:
    places, (bias, diagonal) = rows_in_use(framework, votes, tables[1], tables[2])
    classes = columns(framework, bias)
    logits = bias[:, None, :] if tables[0] is None else bias[:, None, :] + tables[0][None]
    on_diagonal = framework.xp.where(classes[:, :, None] == classes[:, None, :], diagonal[:, :, None], 0.0)
    return places, log_softmax(framework, logits + on_diagonal)


def _log_chances(framework: Framework, votes: Votes, places: Array, log_confusions: Array) -> Array:
    """For each vote, the log chance of each way that it could come about: from each class, and then unattended."""
    xp, a, classes = framework.xp, votes.reliability_logits, log_confusions.shape[1]
    by_answer = xp.reshape(xp.swapaxes(log_confusions, 1, 2), (-1, classes))
    column = xp.where(votes.is_vote[..., None], framework.take_rows(by_answer, places * classes + votes.labels), 0.0)
    joint = by_slot(framework, votes.log_softmax, votes.is_vote, votes.items) + column
    if a is None:
        return joint
    log_sigmoids = log_softmax(framework, xp.stack([a, xp.zeros_like(a)], axis=-1))
    return xp.concatenate([joint + log_sigmoids[..., :1], log_sigmoids[..., 1:] + votes.log_threshold], axis=-1)


def _log_sum(framework: Framework, log_chances: Array) -> tuple[Array, Array]:
    """log s, and each chance's share of it. An impossible vote has no shares, and so no gradient."""
    xp = framework.xp
    is_impossible = xp.all(log_chances == -math.inf, axis=-1)
    top, shifted, log_sum = top_and_rest(framework, xp.where(is_impossible[..., None], 0.0, log_chances))
    shares = xp.where(is_impossible[..., None], 0.0, xp.exp(shifted - log_sum[..., None]))
    return xp.where(is_impossible, -math.inf, top + log_sum), shares


def vote_losses(framework: Framework, votes: Votes, places: Array, log_confusions: Array) -> Array:
    """(1 - s^q) / q, where a vote's annotator has the matrix exp(log_confusions[place])."""
    log_s, _ = _log_sum(framework, _log_chances(framework, votes, places, log_confusions))
    return gce(framework.xp, log_s, votes.q)


def formula(framework: Framework, votes: Votes, tables: Tables) -> Array:
    return vote_losses(framework, votes, *_log_confusions(framework, votes, tables))


def gradients(votes: Votes, tables: Tables, scale: Array) -> tuple[np.ndarray | None, ...]:
    a, (size, classes), d_reliability = votes.reliability_logits, votes.log_softmax.shape, None
    places, log_confusions = _log_confusions(NUMPY, votes, tables)
    log_s, shares = _log_sum(NUMPY, _log_chances(NUMPY, votes, places, log_confusions))
    pulls = np.asarray(shares * (scale * power(np, log_s, votes.q))[..., None])
    pulls, unattended = pulls[..., :classes], pulls[..., -1]
    if a is not None:
        d_reliability = np.asarray(NUMPY.sigmoid(a) * unattended - NUMPY.sigmoid(-a) * pulls.sum(-1))

    d_log_p, d_log_confusions = np.zeros(votes.log_softmax.shape), np.zeros(log_confusions.shape)  # long sums
    if size:
        np.subtract.at(d_log_p, np.indices(votes.labels.shape)[0] if votes.items is None else votes.items, pulls)
        np.subtract.at(d_log_confusions.swapaxes(1, 2), (places, votes.labels), pulls)
    d_logits = softmax_gradient(np.asarray(log_confusions), d_log_confusions)
    rows = np.zeros(len(d_logits), int)
    rows[np.asarray(places)] = votes.annotators
    d_bias, d_diagonal = np.zeros((2, *tables[1].shape))
    np.add.at(d_bias, rows, d_logits.sum(1))
    np.add.at(d_diagonal, rows, d_logits.diagonal(0, 1, 2))
    return d_log_p, d_reliability, None if tables[0] is None else d_logits.sum(0), d_bias, d_diagonal

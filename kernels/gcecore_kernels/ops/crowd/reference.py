"""The crowd loss in plain array operations. It works in logarithms, on whole matrices."""

import numpy as np

from ...arrays import NUMPY, Array, Framework
from ...reference import Votes, columns, log_softmax, power, softmax_gradient
from ..confusion.reference import log_chances_of, log_sum_of, rows_in_use, vote_losses

Tables = tuple[Array | None, Array, Array]


def _logits(framework: Framework, shared: Array | None, bias: Array, diagonal: Array) -> Array:
    classes = columns(framework, bias)
    logits = bias[:, None, :] if shared is None else bias[:, None, :] + shared[None]
    return logits + framework.xp.where(classes[:, :, None] == classes[:, None, :], diagonal[:, :, None], 0.0)


def logits_of(framework: Framework, tables: Tables, annotators: Array) -> Array:
    """(annotators, K, K)."""
    return _logits(framework, tables[0], *[framework.take_rows(table, annotators) for table in tables[1:]])


def _log_confusions(framework: Framework, votes: Votes, tables: Tables) -> tuple[Array, Array]:
    places, rows = rows_in_use(framework, votes, tables[1], tables[2])
    return places, log_softmax(framework, _logits(framework, tables[0], *rows))


def formula(framework: Framework, votes: Votes, tables: Tables) -> Array:
    return vote_losses(framework, votes, *_log_confusions(framework, votes, tables))


def gradients(votes: Votes, tables: Tables, scale: Array) -> tuple[np.ndarray | None, ...]:
    a, (size, classes), d_reliability = votes.reliability_logits, votes.log_softmax.shape, None
    places, log_confusions = _log_confusions(NUMPY, votes, tables)
    log_s, shares = log_sum_of(NUMPY, log_chances_of(NUMPY, votes, places, log_confusions))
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
    return d_log_p, d_reliability, *table_gradients(tables, rows, d_logits)


def table_gradients(tables: Tables, annotators: np.ndarray, d_logits: np.ndarray) -> tuple[np.ndarray | None, ...]:
    """From those by `logits_of` these annotators."""
    d_bias, d_diagonal = np.zeros((2, *tables[1].shape))
    np.add.at(d_bias, annotators, d_logits.sum(1))
    np.add.at(d_diagonal, annotators, d_logits.diagonal(0, 1, 2))
    return None if tables[0] is None else d_logits.sum(0), d_bias, d_diagonal

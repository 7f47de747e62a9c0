"""TGCE in plain array operations."""

import numpy as np

from ...arrays import NUMPY, Array, Framework
from ...reference import Votes, gce, power


def _terms(framework: Framework, votes: Votes) -> tuple[Array, Array, Array, Array]:
    """log p[y], g, c, and g - c as one expm1."""
    xp, q, log_c = framework.xp, votes.q, votes.log_threshold
    if votes.items is None:
        log_p = framework.take_along_rows(votes.log_softmax, votes.labels)
    else:
        log_p = (
            votes.log_softmax[votes.items, votes.labels] if votes.log_softmax.shape[0] else xp.sum(votes.log_softmax)
        )
    log_p = xp.where(votes.is_vote, log_p, 0.0)
    agrees = log_p > log_c
    high, low = xp.where(agrees, log_p, log_c), xp.where(agrees, log_c, log_p)
    gap = power(xp, high, q) * gce(xp, low - high, q)
    return log_p, gce(xp, log_p, q), gce(xp, log_c, q), xp.where(agrees, -gap, gap)


def formula(framework: Framework, votes: Votes, _: None) -> Array:
    """λ g + (1 - λ) c."""
    where, a, (_log_p, g, c, g_less_c) = framework.xp.where, votes.reliability_logits, _terms(framework, votes)
    if a is None:
        return g
    # g + (1 - λ) (c - g) or c + λ (g - c): whichever has no cancellation, in its gradients too.
    from_g = (g_less_c < 0) & (a > 0)
    return where(from_g, g, c) + framework.sigmoid(where(from_g, -a, a)) * where(from_g, -g_less_c, g_less_c)


def gradients(votes: Votes, _: None, scale: Array) -> tuple[np.ndarray, np.ndarray | None]:
    a, (log_p, _g, _c, g_less_c), d_reliability = votes.reliability_logits, _terms(NUMPY, votes), None
    if a is not None:
        scale = scale * NUMPY.sigmoid(a)
        d_reliability = np.asarray(scale * NUMPY.sigmoid(-a) * g_less_c)
    d_log_p = np.zeros_like(votes.log_softmax)
    if size := len(d_log_p):
        items = np.arange(size)[:, None] if votes.items is None else votes.items
        np.subtract.at(d_log_p, (items, votes.labels), scale * power(np, log_p, votes.q))
    return d_log_p, d_reliability

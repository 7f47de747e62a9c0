"""Tokens are judged one by one, so their BIO tags may not join up: I-LOC can come to follow O, or B-PER."""

import re

import numpy as np

from gcecore_kernels.cpu.em.special import winners

from ..data.arrays import Runs

BREAK = -100.0  # the log chance of such a step. Only gold is surer


def repairs(classes: np.ndarray, items: list[Runs], proba: np.ndarray) -> dict[int, np.ndarray]:
    """By item whose tags do not join up: the likeliest codes that do. `proba` is by region."""
    names = [str(x) for x in classes.tolist()]
    if not names or not all(re.fullmatch("O|[BI]-.+", x) for x in names) or any(len(x.shape) > 1 for x in items):
        return {}
    # By the tag before, or in the last row none, and then the tag.
    breaks = np.array([[tag[0] == "I" and before[2:] != tag[2:] for tag in names] for before in [*names, "O"]])
    tags = winners(proba)[np.concatenate([runs.regions for runs in items])]
    owners = np.arange(len(items)).repeat([len(runs.regions) for runs in items])
    is_broken = breaks[np.where(np.diff(owners, prepend=-1), -1, np.roll(tags, 1)), tags]
    if is_broken.sum() > np.char.startswith(names, "B")[tags].sum():  # in IOB1, spans do start with I
        return {}
    logs = np.log(proba.clip(1e-300))
    return {
        item: _best_path(items[item].spread(logs), BREAK * breaks) for item in np.unique(owners[is_broken]).tolist()
    }


def _best_path(logs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Viterbi's."""
    scores, choices = steps[-1] + logs[0], []
    for row in logs[1:]:
        paths = scores[:, None] + steps[:-1]
        choices.append(paths.argmax(0))
        scores = paths.max(0) + row
    path = [scores.argmax()]
    for choice in reversed(choices):
        path.append(choice[path[-1]])
    return np.array(path[::-1])

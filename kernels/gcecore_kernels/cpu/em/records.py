"""The hierarchical annotator model, whose *record* of an annotator is O(K) numbers.

Shown class k, an annotator misses it with chance m[k], and then answers y in proportion to
mistakes[y, k] * leaning[y]. Each is their own count, shrunk toward what the crowd leads one to expect:

    odds(typical[k]) = odds(the crowd's error on k) * (their misses / expected) / (their hits / expected)
    m[k]             = (missed[k] + class_strength * typical[k]) / (shown[k] + class_strength)
    leaning[y]       = (wrong[y] + leaning_strength) / (expected[y] + leaning_strength)

`tally.py` is the M step, which makes the records, and `judge.py` the E step.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.memory import Pointer
from .sparse import as_reals

# A record is three totals over the classes,
SEEN, MISSES, EXPECTED_MISSES, TOTALS = range(4)
# and then five runs of K. REACH[k] is the sum over y of mistakes[y, k] * leaning[y].
SHOWN, MISSED, REACH, WRONG, EXPECTED, RUNS = range(6)

NO_LEANING = 1e30  # as its strength. Records then take O(K) time to make, and not O(K²)


class Norms(NamedTuple):
    """What the crowd does, and how firmly each annotator is held to it. Strengths are in votes."""

    errors: np.ndarray  # (K,): the chance of missing each class
    # (K, K), by answer and true class: the chance of that answer on a miss, with 0 on the diagonal.
    # Or one row that serves every answer, with NO_LEANING.
    mistakes: np.ndarray
    error: float  # over all classes
    skill_strength: float
    class_strength: float
    leaning_strength: float

    def packed(self) -> tuple[np.ndarray, ...]:
        return as_reals(self.errors), as_reals(self.mistakes), np.array(self[2:], float)


ERROR, SKILL_STRENGTH, CLASS_STRENGTH, LEANING_STRENGTH = range(4)


def run_of(records: np.ndarray, run: int) -> np.ndarray:
    """An (R, K) view of one run of every record."""
    width = (records.shape[1] - TOTALS) // RUNS
    return records[:, TOTALS + run * width :][:, :width]


def new_records(annotators: int, classes: int) -> np.ndarray:
    """Room for theirs, and then that of someone with no votes, who is taken to be like the crowd."""
    records = np.zeros((annotators + 1, TOTALS + RUNS * classes))
    run_of(records, REACH)[-1] = 1
    return records


@inline
def run_at(record: Pointer, run: int, width: int) -> Pointer:
    return record + (TOTALS + run * width)

"""What does the crowd as a whole do? Each annotator is shrunk toward that."""

from typing import NamedTuple

import numpy as np

from gcecore_kernels.cpu.em.records import NO_LEANING, Norms

from ..em import column_sums, starting_accuracy

CROWD_VOTES = 3  # pseudo-votes that hold the crowd's accuracy to `starting_accuracy`
CLASS_VOTES = 20  # and its accuracy on one class to that, and its mistakes to even ones
# Left alone, a rare class fills up with the hard items of all the others. So its votes are made up to this share
# of the average class's, at the crowd's accuracy. Not with two classes, where the labels come to no harm.
RARE = 0.6
MOST_CLASSES = 1_024  # past this, mistakes are taken to be even, and all answers share one row of counts


class Strengths(NamedTuple):
    """As in `Norms`. By default no record can move an annotator from the crowd."""

    skill: float = 1e12
    classes: float = 1e12
    leaning: float = NO_LEANING


def no_counts(classes: int) -> np.ndarray:
    """A crowd's counts are its votes by answer and true class, and then a row of its misses of each class."""
    return np.zeros((classes + 1 if classes <= MOST_CLASSES else 2, classes))


def norms_of(counts: np.ndarray, strengths: Strengths) -> Norms:
    size, votes, misses = counts.shape[1], column_sums(counts[:-1]), counts[-1]
    error = (misses.sum() + CROWD_VOTES * (1 - starting_accuracy(size))) / (votes.sum() + CROWD_VOTES)
    added = CLASS_VOTES + (RARE * votes.mean() - votes).clip(0) * (size > 2)
    if size > MOST_CLASSES:
        mistakes = np.full((1, size), 1 / (size - 1))
    else:
        mistakes = (counts[:-1] + CLASS_VOTES / (size - 1)) / (misses + CLASS_VOTES)
        np.fill_diagonal(mistakes, 0)
    return Norms((misses + added * error) / (votes + added), mistakes, error, *strengths)

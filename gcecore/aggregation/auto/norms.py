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


class Strengths(NamedTuple):
    """As in `Norms`. By default no record can move an annotator from the crowd."""

    skill: float = 1e12
    classes: float = 1e12
    leaning: float = NO_LEANING


def norms_of(matrix: np.ndarray, strengths: Strengths) -> Norms:
    """From the crowd's counts by answer and true class, which it uses up."""
    size, votes = len(matrix), column_sums(matrix)
    np.fill_diagonal(matrix, 0)
    misses = column_sums(matrix)
    error = (misses.sum() + CROWD_VOTES * (1 - starting_accuracy(size))) / (votes.sum() + CROWD_VOTES)
    added = CLASS_VOTES + (RARE * votes.mean() - votes).clip(0) * (size > 2)
    matrix += CLASS_VOTES / (size - 1)
    matrix /= misses + CLASS_VOTES
    np.fill_diagonal(matrix, 0)
    return Norms((misses + added * error) / (votes + added), matrix, error, *strengths)

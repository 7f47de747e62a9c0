"""Votes in the form that the EM passes take."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gcecore_kernels.cpu.em.posterior import SHARES, SUMS, update_posterior
from gcecore_kernels.cpu.em.sparse import Sparse, product, transpose

from ..data.annotations import Annotations
from ..data.csr import offsets_of
from ..data.ids import encode

MAX_ENTRIES = 1 << 29  # in one array of float64: 4 GiB


def check_size(what: str, *shape: int, advice: str) -> None:
    if (entries := int(np.prod(shape, dtype=object))) > MAX_ENTRIES:
        raise ValueError(
            f"{what}, {' x '.join(f'{size:,}' for size in shape)}, would need {8 * entries / 1e9:,.1f} GB. "
            f"The limit is {8 * MAX_ENTRIES / 1e9:.1f} GB. {advice}"
        )


def _cells_of(votes: Annotations) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each vote's cell, and each cell's annotator, answer, familiarity and number of ties."""
    columns = votes.labels, votes.familiarity, votes.ties
    sizes = [votes.n_annotators, *(1 if column is None else int(column.max(initial=0)) + 1 for column in columns)]
    keys: Any = votes.annotators.astype(np.int32 if math.prod(sizes) < 2**31 else np.int64)
    for column, size in zip(columns, sizes[1:], strict=True):
        if column is not None:
            keys *= size
            keys += column
    cells, keys = encode(keys)
    return cells, [column.astype(np.int32) for column in np.unravel_index(keys, sizes)]


@dataclass(frozen=True, eq=False)
class Crowd:
    """Votes by *cell*: an annotator with an answer that they gave. Only cells with votes exist."""

    source: Annotations
    votes: Sparse  # items by cells
    annotators: np.ndarray  # by cell, in order
    answers: np.ndarray  # by cell
    familiarity: np.ndarray  # by cell: cells are split by it where votes have one
    parts: np.ndarray | None  # by cell: how much of a vote each is, where tied answers share one. Cells split by it too
    labelled: np.ndarray  # which of the original items are here: those with a vote or gold
    known: np.ndarray | None  # by item: its gold class, or -1
    history: np.ndarray  # (2, R): how many earlier votes of each annotator were right, and how many wrong

    @classmethod
    def of(cls, votes: Annotations, known: np.ndarray | None = None, history: np.ndarray | None = None) -> Self:
        cells, (annotators, answers, familiarity, ties) = _cells_of(votes)
        size, parts = votes.n_annotators, None if votes.ties is None else 1 / ties
        history = np.zeros((2, size)) if history is None else history
        offsets, labelled = (
            votes.offsets,
            (votes.offsets[1:] > votes.offsets[:-1]) | (known is not None and known >= 0),
        )
        if not labelled.all():
            offsets, known = offsets[np.append(True, labelled)], None if known is None else known[labelled]
        return cls(votes, Sparse(offsets, cells), annotators, answers, familiarity, parts, labelled, known, history)

    @property
    def n_annotators(self) -> int:
        return self.source.n_annotators

    @property
    def n_classes(self) -> int:
        return self.source.n_classes

    @property
    def n_votes(self) -> int:
        return len(self.votes.columns)

    @property
    def n_items(self) -> int:
        return self.votes.rows

    @property
    def n_gold(self) -> int:
        return 0 if self.known is None else int(np.count_nonzero(self.known >= 0))

    @cached_property
    def item_votes(self) -> np.ndarray:
        return np.diff(self.votes.offsets).astype(float) if self.parts is None else product(self.votes, self.parts)

    def in_part(self, values: np.ndarray) -> np.ndarray:
        """Scale each cell's value, or row, by the part of a vote that it stands for."""
        return values if self.parts is None else (values.T * self.parts).T

    @cached_property
    def by_cell(self) -> Sparse:
        return transpose(self.votes, len(self.answers))

    @cached_property
    def cell_votes(self) -> np.ndarray:
        return self.in_part(np.diff(self.by_cell.offsets).astype(float))

    @cached_property
    def annotator_votes(self) -> np.ndarray:
        return self.by_annotator(self.cell_votes)

    @cached_property
    def first_cells(self) -> np.ndarray:
        """By annotator, and then the number of cells."""
        return offsets_of(np.bincount(self.annotators, minlength=self.n_annotators))

    @property
    def voters(self) -> Sparse:
        """Items by annotators."""
        return Sparse(self.votes.offsets, self.source.annotators)

    @cached_property
    def by_voter(self) -> Sparse:
        """Annotators by items."""
        return Sparse(self.by_cell.offsets[self.first_cells], self.by_cell.columns)

    @cached_property
    def _cells_by_annotator(self) -> Sparse:
        return Sparse(self.first_cells, np.arange(len(self.answers), dtype=np.int32))

    def by_annotator(self, values: np.ndarray) -> np.ndarray:
        """Sum values, or rows, over each annotator's cells."""
        return product(self._cells_by_annotator, values)

    def by_answer(self, values: np.ndarray) -> np.ndarray:
        """Lay values, or rows, out by annotator and answer: (R, K, ...)."""
        shape = self.n_annotators, self.n_classes, *values.shape[1:]
        if len(values) == shape[0] * shape[1] and self.source.familiarity is None and self.parts is None:  # all exist
            return values.reshape(shape)
        return product(self._cells_by_answer, values).reshape(shape)

    @cached_property
    def places(self) -> np.ndarray:
        """Each cell's place among the R x K."""
        return self.annotators.astype(np.int64) * self.n_classes + self.answers

    @cached_property
    def _cells_by_answer(self) -> Sparse:
        offsets = offsets_of(np.bincount(self.places, minlength=self.n_annotators * self.n_classes))
        return Sparse(offsets, self._cells_by_annotator.columns)

    def tally(self, proba: np.ndarray) -> np.ndarray:
        """For each cell, the sum of its items' rows."""
        return self.in_part(product(self.by_cell, proba))

    def agreement(self, proba: np.ndarray) -> np.ndarray:
        """For each cell, the sum over its items of the probability of its answer."""
        return self.in_part(product(self.by_cell, proba, self.answers))

    def weigh(
        self, proba: np.ndarray, weights: np.ndarray, prior: np.ndarray | None = None, **options: Any
    ) -> tuple[float, float]:
        """The E step. Each cell has a row of weights, or one weight that goes to its own answer."""
        prior = np.zeros(proba.shape[1]) if prior is None else prior
        answers = self.answers if weights.ndim == 1 else None
        options = {"answers": answers, "known": self.known, **options}
        return update_posterior(proba, self.votes, self.in_part(weights), prior, **options)

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """(N, K): the weight of each item's votes for each class."""
        sums = np.zeros((self.n_items, self.n_classes))
        self.weigh(sums, weights, link=SUMS, known=None)
        return sums

    def counts(self) -> np.ndarray:
        """(N, K): each item's votes for each class."""
        return self.sums(np.ones(len(self.answers)))

    def majority(self) -> np.ndarray:
        """(N, K): 1 for each item's gold or commonest class, in equal parts where several tie."""
        labels = np.zeros((self.n_items, self.n_classes))
        self.weigh(labels, np.full(len(self.answers), 1e4))
        return labels

    def shares(self) -> np.ndarray:
        """(N, K): each class's share of each item's votes, or its gold."""
        shares = np.zeros((self.n_items, self.n_classes))
        self.weigh(shares, np.ones(len(self.answers)), link=SHARES)
        return shares

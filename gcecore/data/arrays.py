"""`ArrayAnnotations`: votes in which an answer is a whole mask, or a label for each token."""

import copy
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from .annotations import Annotations
from .answers import spelt_as
from .csr import offsets_of
from .ids import Coded, encode, is_missing, locate, objects, some


class Runs(NamedTuple):
    """An item's places, in C order, as runs that each lie in one region."""

    shape: tuple[int, ...]
    lengths: np.ndarray
    regions: np.ndarray

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From a value, or a row, for each region to one for each place."""
        return values[self.regions].repeat(self.lengths, 0).reshape(*self.shape, *values.shape[1:])


class ArrayAnnotations:
    """From three columns with a row for each answer, as in `Annotations.from_triples`. An item's arrays share a shape.

    The places of an item that got the same votes are one *region*. `regions` holds their votes, as ordinary
    `Annotations`, so memory grows with the disagreement and not with the pixels.

    Args:
        arrays: each of whole numbers, of booleans or of text. One string is split at its spaces.
            A negative number, NaN or None is no vote at that place. A row with no array at all is left out.
        ignore_index: one more number that is no vote, such as 255.
        options: `classes`, `abstain` and `repeats`, as in `Annotations.from_triples`.

    >>> votes = ArrayAnnotations(["x", "x"], ["al", "bo"], ["O O B-LOC O", "O O B-ORG O"])
    >>> votes, votes.sizes.tolist()
    (<ArrayAnnotations: 1 items of 4 places, by 2 annotators, in 3 classes>, [3, 1])
    """

    def __init__(
        self, items: Any, annotators: Any, arrays: Iterable[Any], *, ignore_index: int | None = None, **options: Any
    ) -> None:
        items, annotators, arrays = encode(items), encode(annotators), list(arrays)
        if len(lengths := {len(items.codes), len(annotators.codes), len(arrays)}) > 1:
            raise ValueError(f"the columns must be equally long, but their lengths are {lengths}")
        is_given = np.array([isinstance(x, Sized) or not is_missing(x) for x in arrays], bool)
        if not is_given.any():
            raise ValueError("there are no answers")
        for name, column in (("item", items), ("annotator", annotators)):
            if (is_lost := is_given & (column.codes < 0)).any():
                raise ValueError(f"answer {is_lost.argmax() + 1:,} has no {name}")
        items, annotators = items.take(is_given).compact(), annotators.take(is_given)
        answers, words = _as_numbers(compress(arrays, is_given))
        self.item_ids, self.ignore_index, self.runs = items.values, ignore_index, list[Runs]()
        order, size, columns = np.lexsort((annotators.codes, items.codes)), 0, []
        for item, rows in zip(items.values, np.split(order, np.bincount(items.codes).cumsum()[:-1]), strict=True):
            given = [answers[row] for row in rows]
            if len(shapes := {x.shape for x in given}) > 1 or not given[0].ndim:
                raise ValueError(f"the answers on item {item!r} must be arrays of one shape, not {some(shapes)}")
            runs, patterns = _regions_of(given, size)
            regions = np.arange(size, size := size + len(patterns), dtype=np.int32)
            self.runs.append(runs)
            columns.append(
                (regions.repeat(len(rows)), np.tile(annotators.codes[rows], len(patterns)), patterns.ravel())
            )
        regions, who, said = map(np.concatenate, zip(*columns, strict=True))
        labels = self._as_labels(said) if words is None else Coded(said, words)
        self.regions = Annotations.from_triples(
            Coded(regions, np.arange(size)), Coded(who, annotators.values), labels, kind="classes", **options
        )

    def _as_labels(self, values: np.ndarray) -> Coded:
        if values.dtype == bool:
            return Coded(values.astype(np.int32), np.array([False, True]))
        coded = encode(values)
        numbers = coded.values.tolist()
        if fractions := [x for x in numbers if x % 1]:
            raise ValueError(f"an array must hold classes, not {some(fractions)}: apply a threshold first")
        return coded.keep([x >= 0 and x != self.ignore_index for x in numbers])

    @property
    def classes(self) -> np.ndarray:
        return self.regions.classes

    @property
    def annotator_ids(self) -> np.ndarray:
        return self.regions.annotator_ids

    @property
    def sizes(self) -> np.ndarray:
        """Each region's number of places."""
        lengths, regions = map(np.concatenate, zip(*(runs[1:] for runs in self.runs), strict=True))
        return np.bincount(regions, lengths, self.regions.n_items).astype(np.int64)

    @property
    def owners(self) -> np.ndarray:
        """Each region's item, as its place in `item_ids`."""
        owners, regions = np.zeros(self.regions.n_items, np.int64), [runs.regions for runs in self.runs]
        owners[np.concatenate(regions)] = np.arange(len(regions)).repeat([len(x) for x in regions])
        return owners

    def places_of(self, item_ids: Any) -> np.ndarray:
        if ((places := locate(self.item_ids, item_ids)) < 0).any():
            raise KeyError(f"{some(objects(item_ids)[places < 0])} is not among the items {some(self.item_ids)}")
        return places

    def with_gold(self, gold: Mapping[Any, Any] | None) -> tuple[Self, dict[int, Any]]:
        """The same votes, with regions split where gold arrays differ inside them, and the regions' gold."""
        other, sources, known = copy.copy(self), [np.arange(self.regions.n_items)], dict[int, Any]()
        pairs = [] if gold is None else [(item, x) for item, x in gold.items() if x is not None]
        if not pairs:
            return self, known
        other.runs, size = list(self.runs), self.regions.n_items
        for place, (item, answer) in zip(self.places_of([item for item, _ in pairs]), pairs, strict=True):
            ([array], words), runs = _as_numbers([answer]), self.runs[place]
            if array.shape != runs.shape:
                raise ValueError(f"the gold of item {item!r} must have shape {runs.shape}, not {array.shape}")
            labels = self._as_labels(array.ravel()) if words is None else Coded(array.ravel(), words)
            old = runs.regions.repeat(runs.lengths).reshape(runs.shape)
            other.runs[place], patterns = _regions_of([old, labels.codes.reshape(runs.shape)], size)
            names = spelt_as(self.classes, Coded(patterns[:, 1], labels.values)).decode()
            known |= zip(range(size, size := size + len(patterns)), names.tolist(), strict=True)
            sources.append(patterns[:, 0])
        other.regions = replace(self.regions.select(np.concatenate(sources)), item_ids=np.arange(size))
        return other, known

    def __len__(self) -> int:
        return len(self.item_ids)

    def __repr__(self) -> str:
        return (
            f"<ArrayAnnotations: {len(self):,} items of {self.sizes.sum():,} places, by "
            f"{len(self.annotator_ids):,} annotators, in {len(self.classes):,} classes>"
        )


def _as_numbers(arrays: Iterable[Any]) -> tuple[list[np.ndarray], np.ndarray | None]:
    """If any holds text, all become codes, and their words come too."""
    found = [objects(x.split()) if isinstance(x, str) else np.asarray(x) for x in arrays]
    found = [x if x.size else x.astype(bool) for x in found]  # an empty list has no type of its own
    if all(x.dtype.kind in "biuf" for x in found):
        return found, None
    codes, words = encode(np.concatenate([x.ravel().astype(object) for x in found]))
    is_vote = [not (is_missing(x) or (isinstance(x, Real) and x < 0)) for x in words.tolist()]
    codes, words = Coded(codes, words).keep(is_vote)
    ends = offsets_of(np.array([x.size for x in found])).tolist()
    return [codes[start:end].reshape(x.shape) for x, start, end in zip(found, ends, ends[1:], strict=False)], words


def _regions_of(arrays: list[np.ndarray], first: int) -> tuple[Runs, np.ndarray]:
    """The regions are numbered from `first`. Each has a row, with its value in every array."""
    flat = [x.ravel() for x in arrays]
    is_start = np.zeros(flat[0].size, bool)
    is_start[:1] = True
    for x in flat:
        is_start[1:] |= x[1:] != x[:-1]
    starts = np.flatnonzero(is_start)
    rows = np.ascontiguousarray(np.array([x[starts] for x in flat]).T)
    keys = pa.Array.from_buffers(pa.binary(rows.itemsize * len(flat)), len(rows), [None, pa.py_buffer(rows)])
    coded = keys.dictionary_encode()
    regions, patterns = coded.indices.to_numpy(), np.empty((len(coded.dictionary), len(flat)), rows.dtype)
    patterns[regions] = rows
    return Runs(arrays[0].shape, np.diff(starts, append=flat[0].size), regions + first), patterns

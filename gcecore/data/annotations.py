"""`Annotations`: who gave which label to which item."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self, cast, get_args

import numpy as np

from gcecore_kernels.values import check_offsets

from . import csr, scales, sklearn_calls
from .answers import ABSTENTIONS, as_classes, as_familiarity, spelt_as
from .frames import find_triples
from .ids import Coded, encode, is_missing, locate, objects, some, tidy
from .tags import are_tags, as_tag_sets, unlisted, with_blanks

MAX_CELLS = 1 << 28  # in a dense table

Kind = Literal["classes", "tags", "ratings"]


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """A crowd's votes, immutable and sparse: memory grows with the votes, never with items x annotators.

    The votes on item n, its Ψn, are `offsets[n]:offsets[n + 1]` of `annotators` and `labels`. Those hold
    codes, and `item_ids`, `annotator_ids` and `classes` hold the user's own value for each code.

    >>> votes = Annotations.from_triples(["x", "x", "y"], ["al", "bo", "bo"], ["cat", "dog", "dog"])
    >>> votes.offsets.tolist(), votes.labels.tolist(), votes.classes.tolist()
    ([0, 2, 3], [0, 1, 1], ['cat', 'dog'])
    """

    offsets: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    item_ids: np.ndarray
    annotator_ids: np.ndarray
    classes: np.ndarray
    familiarity: np.ndarray | None = None  # for each vote: 1 to 7, or 0 where it was not given
    set_aside: Mapping[str, int] = field(default_factory=dict)  # how many answers are no vote, by reason
    respelled: Mapping[Any, Any] = field(default_factory=dict)  # labels that a reader merged into others
    ties: np.ndarray | None = None  # for each vote: how many of its annotator's answers share it. None for all 1
    in_row_order: bool = False  # whether the items were put in the order of some rows of features
    kind: Kind = "classes"  # for ratings, `classes` go from low to high. For tags, they are the tuples that were chosen
    tags: np.ndarray | None = None

    def __post_init__(self) -> None:
        """Kernels index by these codes, so they are checked once here and then locked."""
        for name, dtype, least, most in (
            ("offsets", np.int64, 0, 2**62),
            ("annotators", np.int32, 0, self.n_annotators - 1),
            ("labels", np.int32, 0, self.n_classes - 1),
            ("familiarity", np.int8, 0, 7),
            ("ties", np.int32, 1, 2**31 - 1),
        ):
            if getattr(self, name) is None and name in ("familiarity", "ties"):
                continue
            codes, size = (np.asarray(getattr(self, name)), self.n_items + 1 if name == "offsets" else self.n_votes)
            if codes.shape != (size,) or (size and codes.dtype.kind not in "iu"):
                raise ValueError(f"{name} must be {size:,} integers, not {codes.dtype} of shape {codes.shape}")
            if size and not least <= codes.min() <= codes.max() <= most:
                raise ValueError(f"{name} must be from {least} to {most}, not {codes.min()} to {codes.max()}")
            self._lock(name, np.ascontiguousarray(codes, dtype))
        check_offsets(self.offsets, self.n_votes)
        if self.offsets[-1] != self.n_votes:
            raise ValueError(f"offsets end at {self.offsets[-1]}, before the {self.n_votes} votes do")
        for name in ("item_ids", "annotator_ids", "classes"):
            values = getattr(self, name)
            self._lock(name, values if isinstance(values, np.ndarray) else tidy(values))

    def _lock(self, name: str, array: np.ndarray) -> None:
        array.flags.writeable = False
        object.__setattr__(self, name, array)

    @classmethod
    def from_triples(
        cls,
        items: Any,
        annotators: Any,
        labels: Any,
        *,
        familiarity: Any = None,
        classes: Iterable[Any] | None = None,
        abstain: Iterable[Any] = ABSTENTIONS,
        repeats: Literal["merge", "keep"] = "merge",
        kind: Kind | None = None,
    ) -> Self:
        """From three columns with a row for each answer. Ids and labels are of any hashable type.

        Args:
            familiarity: a fourth column, of each annotator's own rating from 1 to 7.
            classes: every class, in the order wanted. By default, those that were voted for.
            abstain: answers that are no vote, as are None, NaN and empty text. Their items stay listed.
            repeats: "merge" counts an annotator's most frequent answer on an item once. Answers that tie
                share that vote. "keep" counts every row, for real re-ratings.
            kind: "classes", "tags" or "ratings". By default, lists and cells such as A|B are tags, and anything else
                is a class. With tags, `classes` names the tags, and a blank answer says no to all.
        """
        if kind is not None and kind not in get_args(Kind):
            raise ValueError(f"kind must be 'classes', 'tags' or 'ratings', not {kind!r}")
        if repeats not in ("merge", "keep"):
            raise ValueError(f"repeats must be 'merge' or 'keep', not {repeats!r}")
        classes = scales.order_in(labels) if kind == "ratings" and classes is None else classes
        items, annotators, answers = encode(items), encode(annotators), encode(labels)
        familiarity = None if familiarity is None else as_familiarity(familiarity)
        sizes = [
            len(column) for column in (items.codes, annotators.codes, answers.codes, familiarity) if column is not None
        ]
        if len(set(sizes)) > 1:
            raise ValueError(f"the columns must be equally long, but their lengths are {sizes}")
        for name, column in (("item", items), ("annotator", annotators)):
            if column.codes.min(initial=0) < 0 and (lost := (column.codes < 0) & (answers.codes >= 0)).any():
                row = int(lost.argmax())
                label = some(answers.values[answers.codes[[row]]])
                raise ValueError(f"answer {row + 1:,}, with the label {label}, has no {name}")

        classes, tags = None if classes is None else tidy(classes), None
        kind = kind or ("tags" if are_tags(answers.values, classes) else "classes")
        if kind == "tags":
            answers = with_blanks(answers, (items.codes >= 0) & (annotators.codes >= 0))
            labels, tags = as_tag_sets(answers, classes, abstain)
        else:
            labels = as_classes(answers := unlisted(answers), classes, abstain)
            labels = scales.in_order(labels, classes is not None) if kind == "ratings" else labels
        table = csr.build(items, annotators, labels, familiarity, repeats == "keep")
        answered, voted = (int(np.count_nonzero(column.codes >= 0)) for column in (answers, labels))
        repeated = voted - _whole_votes(table.labels, table.ties)
        counts = {"blank": sizes[0] - answered, "abstaining": answered - voted, "repeated": repeated}
        set_aside = {reason: count for reason, count in counts.items() if count}
        ids = items.values, annotators.values, labels.values
        return cls(*table[:3], *ids, table.familiarity, set_aside, ties=table.ties, kind=kind, tags=tags)

    @classmethod
    def from_frame(cls, frame: Any, **options: Any) -> Self:
        """From a pandas, Polars or Arrow frame: long, with a row for each answer, or wide, with one for each item.

        Spaces round text are dropped, and labels that differ only in case or spacing are one class.

        Args:
            item, annotator, label: name the columns, where they have no usual name.
            wide: take every column but the item's as an annotator, whatever it holds.
            classes, abstain, repeats, kind: as in `from_triples`.
        """
        found = find_triples(frame, **options)
        votes = cls.from_triples(*found.columns, **found.options)
        return replace(votes, set_aside={**votes.set_aside, **found.set_aside}, respelled=found.respelled)

    @classmethod
    def from_dense(cls, table: Any, **options: Any) -> Self:
        """From an (N, R) table, in which a negative number, NaN or None is no vote.

        `set_aside` and the summary count the negative ones, in case they were meant as a class.
        With `kind="ratings"` they are ratings like any other.
        Rows and columns keep their order. Their ids are a pandas frame's own, or else their positions.
        The options are those of `from_triples`.
        """
        cells = np.asarray(table) if hasattr(table, "__array__") else np.array(table, object)
        if cells.ndim != 2:
            raise ValueError(f"the table must have shape (items, annotators), not {cells.shape}")
        is_numeric = cells.dtype.kind in "biuf"  # then the empty cells of a large table need never be listed
        lowest = _lowest_vote(options)
        rows, columns = np.nonzero(cells >= lowest if is_numeric else np.ones(cells.shape, bool))
        negative = int(np.count_nonzero(cells < lowest)) if is_numeric else 0
        votes = cls._from_cells(cells.shape, rows, columns, cells[rows, columns], options, negative)
        if not hasattr(table, "iloc"):
            return votes
        for name, index in (("item", table.index), ("annotator", table.columns)):
            if index.has_duplicates:
                raise ValueError(f"the table lists the {name} {some(index[index.duplicated()])} more than once")
        return replace(votes, item_ids=table.index.to_numpy(copy=True), annotator_ids=table.columns.to_numpy(copy=True))

    @classmethod
    def from_sparse(cls, matrix: Any, **options: Any) -> Self:
        """From an (N, R) SciPy sparse matrix. Every stored entry is a vote, a stored 0 too, unless negative or NaN."""
        cells = matrix.tocoo()
        return cls._from_cells(cells.shape, cells.row, cells.col, cells.data, options)

    @classmethod
    def _from_cells(
        cls, shape: Any, rows: np.ndarray, columns: np.ndarray, cells: np.ndarray, options: Any, negative: int = 0
    ) -> Self:
        answers, lowest = encode(cells), _lowest_vote(options)
        labels = answers.keep([not (isinstance(x, Real) and x < lowest) for x in answers.values.tolist()])
        voted = labels.codes >= 0
        negative += int(np.count_nonzero(answers.codes[~voted] >= 0))
        items, annotators = (
            Coded(codes[voted].astype(np.int32), np.arange(size))
            for codes, size in zip((rows, columns), shape, strict=True)
        )
        votes = cls.from_triples(items, annotators, labels.take(voted), **options)
        return replace(votes, set_aside={**votes.set_aside, "negative": negative}) if negative else votes

    @property
    def n_items(self) -> int:
        return len(self.item_ids)

    @property
    def n_annotators(self) -> int:
        return len(self.annotator_ids)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    @property
    def n_votes(self) -> int:
        return len(self.labels)

    @property
    def items(self) -> np.ndarray:
        """Each vote's item code."""
        return np.repeat(np.arange(self.n_items, dtype=np.int32), np.diff(self.offsets))

    def select(self, items: Any) -> Self:
        """The items at these positions, in this slice or under this mask. Annotators and classes keep their codes."""
        if isinstance(items, slice):
            items = np.arange(*items.indices(self.n_items))
        items = np.atleast_1d(items)
        item_ids = self.item_ids[items if items.size else slice(0)]  # NumPy checks the positions
        items = np.flatnonzero(items) if items.dtype == bool else items.astype(np.int64) % max(self.n_items, 1)
        offsets, slots = csr.slots_of(self.offsets, items)
        return self._with(offsets, slots, item_ids)

    def select_votes(self, mask: np.ndarray) -> Self:
        """The votes under a mask. Every item, annotator and class keeps its code."""
        return self._with(csr.offsets_of(mask)[self.offsets], mask, self.item_ids)

    def _with(self, offsets: np.ndarray, slots: np.ndarray, item_ids: np.ndarray) -> Self:
        familiarity, ties = (None if column is None else column[slots] for column in (self.familiarity, self.ties))
        votes = self.annotators[slots], self.labels[slots]
        ids = item_ids, self.annotator_ids, self.classes
        kept: Any = {"in_row_order": self.goes_with_rows, "kind": self.kind, "tags": self.tags}
        return type(self)(offsets, *votes, *ids, familiarity, ties=ties, **kept)

    def for_rows(self, item_ids: Any) -> Self:
        """The items with these ids, such as a frame's index, to be paired by position with rows in that order."""
        places = locate(self.item_ids, item_ids)
        if (places < 0).any():
            raise ValueError(f"the votes have no item {some(objects(item_ids)[places < 0])}")
        return replace(self.select(places), in_row_order=True)

    @cached_property
    def goes_with_rows(self) -> bool:
        """Whether these items, or those that they were selected from, are row numbers or came from `for_rows`."""
        ids, rows = self.item_ids, np.arange(self.n_items)
        if self.in_row_order or ids.dtype != object:
            return self.in_row_order or np.array_equal(ids, rows)
        return all(str(item) == str(row) for row, item in enumerate(ids))

    def with_classes(self, classes: Iterable[Any]) -> Self:
        """The same votes, coded by these classes, which must include every one that has a vote.

        As in a file, a label matches a class that differs from it only in case or spacing.
        """
        self.refuse_tags("with_classes")
        classes = tidy(classes)
        if self.kind == "classes" and classes.tolist() == self.classes.tolist():
            return replace(self, classes=classes)
        labels = as_classes(spelt_as(classes, Coded(self.labels, self.classes).compact()), classes, abstain=())
        labels = scales.in_order(labels, are_named=True) if self.kind == "ratings" else labels
        return replace(self, labels=labels.codes, classes=labels.values)

    def with_tags(self, tags: Iterable[Any]) -> Self:
        """The same votes as tags: these, which must include every one that was chosen."""
        labels, named = as_tag_sets(Coded(self.labels, self.classes).compact(), tags, abstain=())
        return replace(self, labels=labels.codes, classes=labels.values, kind="tags", tags=named)

    def place_of_tag(self, tag: Any) -> int:
        if self.tags is None:
            raise ValueError("these votes are not tags. To read them as tags, pass --kind tags (kind=...)")
        [place] = locate(self.tags, spelt_as(self.tags, encode([tag])))
        if place < 0:
            raise ValueError(f"{tag!r} is not among the tags {some(self.tags, 20)}")
        return int(place)

    def for_tag(self, tag: Any) -> Self:
        """One tag's yes-or-no question, whose classes are False and True."""
        place, tags = self.place_of_tag(tag), cast(np.ndarray, self.tags)
        has = np.array([tags[place] in chosen for chosen in self.classes], np.int32)
        return replace(self, labels=has[self.labels], classes=np.array([False, True]), kind="classes", tags=None)

    def refuse_tags(self, what: str) -> None:
        if self.tags is not None:
            raise ValueError(
                f"{what} takes one question, and these votes have the tags {some(self.tags)}. "
                "Pick one with --tag NAME (votes.for_tag), or read each set of tags as a class with --kind classes"
            )

    def with_annotators(self, annotator_ids: Iterable[Any]) -> Self:
        """The same votes, with these annotators first and in this order, so that their codes match other votes'.

        Anyone else keeps their id, and gets a later code.
        """
        known = tidy(annotator_ids)
        if len(set(known.tolist())) < len(known):
            raise ValueError("annotator_ids lists an annotator more than once")
        codes = locate(known, self.annotator_ids)
        others = self.annotator_ids[codes < 0]
        codes[codes < 0] = len(known) + np.arange(len(others))
        ids = tidy([*known.tolist(), *others.tolist()])
        return replace(self, annotators=codes[self.annotators], annotator_ids=ids)

    def gold_codes(self, gold: Mapping[Any, Any] | None) -> np.ndarray | None:
        """From {item id: class} to a class code for each item, or -1. A missing class is no gold."""
        pairs = [] if gold is None else [pair for pair in gold.items() if not is_missing(pair[1])]
        if not pairs:
            return None
        ids, labels = map(objects, zip(*pairs, strict=True))
        items, classes = locate(self.item_ids, ids), locate(self.classes, spelt_as(self.classes, encode(labels)))
        if (items < 0).any():
            raise ValueError(f"there is gold for the items {some(ids[items < 0])}, which are not among the votes")
        if (classes < 0).any():
            raise ValueError(
                f"the gold labels {some(dict.fromkeys(labels[classes < 0]))} are not among the classes "
                f"{some(self.classes, 20)}. If nobody chose them, name every class when reading the votes"
            )
        codes = np.full(self.n_items, -1, np.int32)
        codes[items] = classes
        return codes

    def split(self, fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """The rest of the items, and a random fraction of them."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"fraction must be in [0, 1], not {fraction}")
        held = np.random.default_rng(seed).permutation(self.n_items) < round(fraction * self.n_items)
        return self.select(~held), self.select(held)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_items, self.n_annotators

    def __getitem__(self, items: Any) -> Self:
        """`select`, in the forms that scikit-learn's splitters use."""
        is_all_columns = isinstance(items, tuple) and len(items) == 2 and items[1] in (..., slice(None))
        if isinstance(items, tuple) and not is_all_columns:
            raise IndexError("votes are selected by item alone")
        return self.select(items[0] if is_all_columns else items)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """The (N, R) table of class codes, with -1 for no vote. Of repeated votes, it holds the last."""
        if (other := sklearn_calls.stand_in(self)) is not None:
            return other
        self.refuse_tags("a table of class codes")
        if self.n_items * self.n_annotators > MAX_CELLS:
            raise ValueError(
                f"a table of {self.n_items:,} x {self.n_annotators:,} is past the limit of {MAX_CELLS:,} cells"
            )
        table = np.full(self.shape, -1, dtype or np.int32)
        table[self.items, self.annotators] = self.labels
        return table

    def __len__(self) -> int:
        return self.n_items

    def __repr__(self) -> str:
        return f"<Annotations: {self.summary()}>"

    def summary(self) -> str:
        """What was read, and what was set aside."""
        text = (
            f"{_whole_votes(self.labels, self.ties):,} votes on {self.n_items:,} items "
            f"by {self.n_annotators:,} annotators, "
        )
        if self.tags is not None:
            text += f"with {len(self.tags):,} tags"
        elif self.kind == "ratings" and self.n_classes:
            text += f"as ratings from {self.classes[0]} to {self.classes[-1]}"
        else:
            text += f"in {self.n_classes:,} classes"
        aside = ", ".join(f"{count:,} {reason}" for reason, count in self.set_aside.items())
        merged = ", ".join(f"{old!r} as {new!r}" for old, new in list(self.respelled.items())[:10])
        text += (f"; set aside: {aside}" if aside else "") + (f"; read {merged}" if merged else "")
        if self.kind == "classes" and scales.looks_like_one(self.classes, self.offsets, self.labels):
            text += "; if these labels are a scale, read them with --kind ratings (kind='ratings')"
        return text


def check_annotations(votes: object) -> None:
    if not isinstance(votes, Annotations):
        raise TypeError(
            f"votes must be Annotations, not {type(votes).__name__}: see Annotations.from_frame and from_dense"
        )


def _lowest_vote(options: Mapping[str, Any]) -> float:
    return -np.inf if options.get("kind") == "ratings" else 0


def _whole_votes(labels: np.ndarray, ties: np.ndarray | None) -> int:
    return len(labels) if ties is None else round((1 / ties).sum())

from collections import Counter
from dataclasses import FrozenInstanceError, replace
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from gcecore import Annotations
from gcecore.data import text
from gcecore.data.ids import encode, locate


def triples(votes):
    columns = votes.item_ids[votes.items], votes.annotator_ids[votes.annotators], votes.classes[votes.labels]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def rows_of(values):
    return st.lists(values, min_size=1, max_size=4, unique=True).map(st.sampled_from)


ANY_ID = st.one_of(st.integers(), st.text(min_size=1), st.tuples(st.integers()), st.floats(0.1, 0.9))
ROWS = st.tuples(rows_of(ANY_ID), rows_of(ANY_ID), rows_of(ANY_ID)).flatmap(
    lambda ids: st.lists(st.tuples(*ids), min_size=1)
)


@given(ROWS, st.randoms())
def test_values_come_back_as_given_in_any_row_order(rows, random):
    votes = Annotations.from_triples(*zip(*rows, strict=True), repeats="keep")
    assert Counter(map(repr, triples(votes))) == Counter(map(repr, rows))
    random.shuffle(rows)
    assert triples(Annotations.from_triples(*zip(*rows, strict=True), repeats="keep")) == triples(votes)


@given(ROWS)
def test_repeats_leave_each_annotators_most_frequent_answers(rows):
    counts = Counter(rows)
    most = {row for row, n in counts.items() if n == max(m for other, m in counts.items() if other[:2] == row[:2])}
    votes = Annotations.from_triples(*zip(*rows, strict=True))
    assert Counter(triples(votes)) == Counter(most)
    tied = Counter(row[:2] for row in most)
    assert votes.set_aside.get("repeated", 0) == len(rows) - len(tied)
    ties = [1] * votes.n_votes if votes.ties is None else votes.ties.tolist()
    assert ties == [tied[row[:2]] for row in triples(votes)]


@pytest.mark.parametrize("table", [[[-1, 1], [-1, None]], np.array([[-1, 1], [-1, np.nan]])])
def test_negative_cells_are_counted(table):
    assert Annotations.from_dense(table).summary().endswith("in 1 classes; set aside: 2 negative")


@pytest.mark.parametrize(
    ("column", "classes"),
    [
        ([5, None, -1, 5], [-1, 5]),
        (np.array([5, np.nan, -1, 5]), [-1, 5]),
        (np.array([5, np.nan, -1, 5], np.float16), [-1, 5]),
        ([True, None, False, True], [False, True]),
        (["b", "", "a", "b"], ["a", "b"]),
        (["NA", float("nan"), "0", "NA"], ["0", "NA"]),
        (np.array(["img10", "Not sure", "img2", "img10"]), ["img2", "img10"]),
        (pd.Series(["b", None, "a", "b"]), ["a", "b"]),
        (pd.Series(["b", pd.NA, "a", "b"], dtype=object), ["a", "b"]),
        (pd.Series(["b", None, "a", "b"], dtype="category"), ["a", "b"]),
        (pd.Series([2**62 + 1, None, 2**62, 2**62 + 1], dtype="Int64"), [2**62, 2**62 + 1]),
        (pd.Series([True, None, False, True], dtype="boolean"), [False, True]),
        (pa.chunked_array([["b", None], ["a", "b"]]), ["a", "b"]),
    ],
)
def test_column_types(column, classes):
    votes = Annotations.from_triples(range(4), ["w"] * 4, column)
    assert votes.classes.tolist() == classes
    assert (votes.offsets.tolist(), votes.labels.tolist()) == ([0, 1, 1, 2, 3], [1, 0, 1])


@pytest.mark.parametrize(
    "ids", [np.array([127, -128] * 50, np.int8), np.array([2**64 - 1, 2**64 - 2], np.uint64), np.array([10**15, 7])]
)
def test_extreme_integer_ids(ids):
    votes = Annotations.from_triples(ids, ids, ids)
    assert triples(votes) == [(x, x, x) for x in sorted(set(ids.tolist()))]


def test_dense_and_sparse_tables():
    wanted = [(0, 0, 0), (0, 2, 1), (2, 0, 1)]
    table = np.array([[0, -1, 1], [-1, -1, -1], [1, -1, -1]])
    sparse = scipy.sparse.coo_array(([0, 1, 1], ([0, 0, 2], [0, 2, 0])), (3, 3))
    for votes in (
        Annotations.from_dense(table),
        Annotations.from_dense(np.where(table < 0, np.nan, table)),
        Annotations.from_dense([[0, None, 1], [None, -1, np.nan], [1, None, None]]),
        Annotations.from_sparse(sparse.tocsr()),
    ):
        assert (triples(votes), votes.n_items, votes.n_annotators) == (wanted, 3, 3)
    frame = pd.DataFrame({"zoe": ["cat", None], "al": ["dog", "cat"]}, index=["y", "x"])
    assert triples(Annotations.from_dense(frame)) == [("y", "zoe", "cat"), ("y", "al", "dog"), ("x", "al", "cat")]


def test_a_huge_sparse_table_is_never_made_dense():
    votes = Annotations.from_sparse(scipy.sparse.coo_array(([3], ([5], [999_999])), (10**6, 10**6)))
    assert triples(votes) == [(5, 999_999, 3)]


def test_named_classes_and_familiarity():
    votes = Annotations.from_triples(
        "xxy", "baa", ["no", "unsure", "NotSure"], classes=["yes", "no", "unsure"], familiarity=[7, None, 2]
    )
    assert (votes.labels.tolist(), votes.familiarity.tolist()) == ([2, 1], [0, 7])
    assert votes.summary() == "2 votes on 2 items by 2 annotators, in 3 classes; set aside: 1 abstaining"


def test_select_and_split():
    votes = Annotations.from_triples("xxyzzz", "abcabc", [0, 1, 2, 2, 1, 0], familiarity=range(1, 7))
    picked = votes.select([-1, 0])
    assert triples(picked) == triples(votes)[3:] + triples(votes)[:2]
    assert picked.familiarity.tolist() == [4, 5, 6, 1, 2]
    assert triples(votes.select(slice(1, 2))) == triples(votes.select([False, True, False])) == [("y", "c", 2)]
    assert len(votes.select([])) == 0
    assert triples(votes.select_votes(votes.labels == 2)) == [("y", "c", 2), ("z", "a", 2)]
    rest, held = votes.split(1 / 3)
    assert (len(held), sorted(triples(rest) + triples(held))) == (1, triples(votes))
    with pytest.raises(IndexError):
        votes.select([3])


def test_immutable_and_apart_from_its_inputs():
    codes = np.array([0, 1], np.int32)
    votes = Annotations.from_triples(codes, codes, codes)
    codes[0] = 1
    assert triples(votes) == [(0, 0, 0), (1, 1, 1)]
    with pytest.raises(ValueError, match="read-only"):
        votes.labels[0] = 9
    with pytest.raises(FrozenInstanceError):
        votes.labels = codes
    with pytest.raises(ValueError, match="annotators must be from 0 to 1"):
        replace(votes, annotators=np.array([0, 2]))


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (([1, 2], [1], [1, 2]), {}, "equally long"),
        (([1, None], [1, 2], "ab"), {}, "answer 2, with the label 'b', has no item"),
        (([1, 2], ["", "w"], "ab"), {}, "answer 1, with the label 'a', has no annotator"),
        (([1, 2], [1, 2], "ab"), {"classes": "ac"}, "labels 'b' are not among"),
        (([1, 2], [1, 2], "ab"), {"classes": "aab"}, "must be distinct"),
        (([1, 2], [1, 2], "ab"), {"familiarity": [1, 8]}, "from 1 to 7"),
        (([1, 2], [1, 2], "ab"), {"repeats": "last"}, "repeats must be"),
    ],
)
def test_bad_input(columns, options, message):
    with pytest.raises(ValueError, match=message):
        Annotations.from_triples(*columns, **options)


def test_numbers_match_their_text_and_nothing_else():
    assert locate(np.array(["007", "7", "x"], object), [7, "007", 8, None]).tolist() == [1, 0, -1, -1]


@given(
    st.lists(st.text("ab\0é", max_size=30) | st.text("ab", max_size=3), min_size=1),
    st.sampled_from(["", "a long prefix"]),
)
def test_long_columns_of_text_are_coded_as_short_ones_are(words, prefix):
    words = [prefix + word for word in words * 2]
    for kind in (pa.string(), pa.large_string()):
        column = pa.chunked_array(
            [pa.array(["skipped", *words], kind)[1:], pa.array([], kind), pa.array(words[::-1], kind)]
        )
        with mock.patch.object(text, "LONG_COLUMN", 0):
            coded = encode(column)
        assert coded.values.tolist() == sorted(set(words) - {""}, key=lambda word: (len(word.encode()), word))
        assert coded.decode().tolist() == [word or None for word in words + words[::-1]]


def test_the_table_of_ids_grows():
    numbers = np.random.default_rng(0).integers(100_000, size=text.LONG_COLUMN)
    for form in ("w{}", "https://example.org/images/{}.png"):
        coded = encode([form.format(number) for number in numbers])
        np.testing.assert_array_equal(coded.codes, np.unique(numbers, return_inverse=True)[1])

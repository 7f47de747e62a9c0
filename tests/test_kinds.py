"""Reading and aggregating tags, ratings, masks and tokens."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bench import kinds
from bench.data import coco_masks, file_of, gold_of
from gcecore import (
    Annotations,
    ArrayAnnotations,
    aggregate,
    grade_annotators,
    krippendorff_alpha,
    model,
    read_annotations,
    relabelling_queue,
)  # fmt: skip
from gcecore_bindings.cli import main

ITEMS, ANNOTATORS = "xxxyyyzzz", "abcabcabc"
LISTS = [["A", "B"], ["B", "A"], ["A"], ["B"], ["B"], ["B", "C"], [], [], ["C"]]


def frame_of(labels):
    return {"item": list(ITEMS), "annotator": list(ANNOTATORS), "label": labels}


@pytest.mark.parametrize(
    "labels",
    [
        LISTS,
        [set(x) for x in LISTS],
        pa.array(LISTS),
        ["|".join(x) for x in LISTS],
        ["A|B", " b | a ", "A|", "B", "B|B", "B|C", None, "", "C"],
    ],
)
def test_lists_and_bars_are_tags(labels):
    votes = Annotations.from_frame(frame_of(labels))
    assert votes.summary().startswith("9 votes on 3 items by 3 annotators, with 3 tags")
    assert votes.for_tag("b").labels.tolist() == [1, 1, 0, 1, 1, 1, 0, 0, 0]
    assert aggregate(votes).labels.tolist() == [["A", "B"], ["B"], []]
    assert aggregate(votes[1:], "majority").proba == pytest.approx(np.array([[0, 3, 1], [0, 0, 1]]) / 3)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["pet|cat", "pet|dog", "wild|fox"] * 3, {}),
        (["this|that", "other", "other"] * 3, {}),
        (["A|B", "A", "B"] * 3, {"kind": "classes"}),
        (["A|B", "A", "B"] * 3, {"classes": ["A", "B", "A|B"]}),
    ],
)
def test_a_bar_can_be_part_of_a_class(labels, options):
    assert set(Annotations.from_frame(frame_of(labels), **options).classes) == set(labels)


def test_lists_of_one_choice_are_classes():
    votes = Annotations.from_frame(frame_of([["cat"], ["dog"], ["cat"]] * 3))
    assert (votes.kind, votes.classes.tolist()) == ("classes", ["cat", "dog"])
    with pytest.raises(ValueError, match=r"\['A', 'B'\] has several choices"):
        Annotations.from_frame(frame_of(LISTS), kind="classes")


@pytest.mark.parametrize("label", [["O", "B-X", "O"], [0, 1, 0], np.eye(2), "O B-X O"])
def test_tokens_and_masks_are_not_taken_for_tags_or_classes(label):
    with pytest.raises((TypeError, ValueError), match="ArrayAnnotations"):
        Annotations.from_frame(frame_of([label] * 9))


def test_named_tags_abstentions_and_items_with_no_vote():
    labels = [*LISTS[:6], "not sure", ["unsure"], "Not Sure"]
    votes = Annotations.from_frame(frame_of(labels), classes=["D", "C", "B", "A"])
    result = aggregate(votes)
    assert (votes.set_aside, result.labels.tolist()) == ({"abstaining": 3}, [["B", "A"], ["B"], None])
    assert list(result.to_frame()) == ["label", "confidence", "p(D)", "p(C)", "p(B)", "p(A)"]
    assert result.predict(Annotations.from_triples("uu", "ab", ["A", "A"])).labels.tolist() == [["A"]]
    with pytest.raises(ValueError, match="'C' are not among"):
        Annotations.from_frame(frame_of(LISTS), classes=["A", "B"])


def test_gold_names_all_of_an_items_tags_or_answers_for_some():
    votes = Annotations.from_frame(frame_of(LISTS))
    assert aggregate(votes, "majority", {"x": "C", "y": {"A": True}, "z": None}).labels.tolist() == [
        ["C"],
        ["A", "B"],
        [],
    ]
    assert aggregate(votes, gold={"x": []}).labels[0] == []
    with pytest.raises(ValueError, match="gold tags 'E' are not among"):
        aggregate(votes, gold={"x": ["E"]})


@pytest.mark.parametrize(
    "function",
    [krippendorff_alpha, grade_annotators, relabelling_queue, np.asarray, lambda x: model.fit(np.eye(3), x)],
)
def test_what_takes_one_question_refuses_tags(function):
    with pytest.raises(ValueError, match="Pick one with --tag NAME"):
        function(Annotations.from_frame(frame_of(LISTS)))


def test_each_tag_has_its_own_prevalence():
    _, truth, votes = kinds.tagged((0.05, 0.3), (0.0, 0.03), 5, seed=0)
    assert aggregate(votes).prevalence == pytest.approx(truth[:4_000].mean(0), rel=0.05)


@pytest.mark.parametrize(
    ("labels", "classes", "values"),
    [
        (["high", "Low", "medium"], None, [2, 0, 1]),
        (["-2", "2", "\u22121"], None, [-2, 2, -1]),
        (["10 - best", "1 - worst", "4"], None, [10, 1, 4]),
        (["Agree", "Strongly_disagree", "neutral"], None, [2, 0, 1]),
        (["gold", "tin", "silver"], ["tin", "bronze", "silver", "gold"], [3, 0, 2]),
    ],
)
def test_ratings_keep_their_order(labels, classes, values):
    frame = frame_of([label for label in labels for _ in range(3)])
    assert ("--kind ratings" in Annotations.from_frame(frame).summary()) == (classes is None)
    result = aggregate(Annotations.from_frame(frame, kind="ratings", classes=classes))
    assert result.labels.tolist() == labels
    assert result.ratings.values == pytest.approx(values, abs=0.05)


def test_an_ordered_column_gives_its_order_and_equal_numbers_are_one_rating():
    labels = pd.Categorical(["tin", "gold", "tin"] * 3, ["tin", "silver", "gold"], ordered=True)
    frame = pd.DataFrame(frame_of(labels))
    for votes in (
        Annotations.from_frame(frame, kind="ratings"),
        Annotations.from_triples(ITEMS, ANNOTATORS, labels, kind="ratings"),
    ):
        assert votes.classes.tolist() == ["tin", "silver", "gold"]
    assert Annotations.from_triples("xxx", "abc", ["1,5", "+3", "15E-1"], kind="ratings").labels.tolist() == [0, 1, 0]


@pytest.mark.parametrize("labels", [["tin", "gold", "tin"], ["1,000", "5", "5"], ["2k", "5", "5"]])
def test_ratings_that_have_no_known_order_are_refused(labels):
    with pytest.raises(ValueError, match="from low to high with --classes"):
        Annotations.from_frame(frame_of(labels * 3), kind="ratings")


def test_codes_are_a_scale_only_if_mistakes_stay_near():
    rng = np.random.default_rng(0)
    truth = rng.integers(6, size=(300, 1))
    near, anywhere = (
        (truth + rng.integers(-1, 2, (300, 3))).clip(0, 5),
        np.where(rng.random((300, 3)) < 0.7, truth, rng.integers(6, size=(300, 3))),
    )
    assert ["--kind ratings" in Annotations.from_dense(x).summary() for x in (near, anywhere)] == [True, False]
    assert Annotations.from_dense(near - 2, kind="ratings").classes.tolist() == [-2, -1, 0, 1, 2, 3]


def rated(items, annotators, each, offset, is_sorted=False):
    rng = np.random.default_rng(0)
    truth, offsets = np.sort(rng.normal(10, 3, items)), rng.normal(0, offset, annotators)
    offsets, noise = offsets - offsets.mean(), np.exp(rng.normal(0, 0.5, annotators))
    who = rng.random((items, annotators)).argsort(1)[:, :each]
    if is_sorted:
        who = (np.arange(items) * (annotators // each) // items)[:, None] * each + np.arange(each)
    said = (truth[:, None] + offsets[who] + noise[who] * rng.normal(size=who.shape)).round().astype(int)
    votes = Annotations.from_triples(np.arange(items).repeat(each), who.ravel(), said.ravel(), kind="ratings")
    return votes, truth, said.mean(1), offsets, noise


def test_offsets_noise_and_errors_are_those_of_the_simulation():
    votes, truth, means, offsets, noise = rated(2_000, 20, 4, offset=1.5)
    found = aggregate(votes).ratings
    assert found.offsets == pytest.approx(offsets, abs=0.25)
    assert found.noise == pytest.approx(np.hypot(noise, 12**-0.5), rel=0.25)
    assert np.std(found.values - truth) < 0.6 * np.std(means - truth)
    assert np.std((found.values - truth) / found.errors) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("each", "is_sorted"), [(3, True), (2, False), (1, False)])
def test_ratings_are_no_worse_than_the_mean_on_awkward_crowds(each, is_sorted):
    votes, truth, means, *_ = rated(600, 30, each, offset=0, is_sorted=is_sorted)
    assert np.std(aggregate(votes).ratings.values - truth) < np.std(means - truth) + 1e-9


def test_ratings_with_gold_gaps_and_a_new_batch():
    table = np.array([[1, 2, np.nan], [3, 4, 3], [np.nan] * 3, [4, 5, 4], [2, 3, 2]])
    result = aggregate(Annotations.from_dense(table, kind="ratings"), gold={0: 5})
    assert (result.ratings.values[0], result.ratings.errors[0], result.labels[2]) == (5, 0, None)
    assert np.isnan(result.to_frame().value[2])
    assert grade_annotators(result).gold == 1
    result = aggregate(Annotations.from_dense(table, kind="ratings"))
    new = result.predict(Annotations.from_triples([0, 1, 2], [0, 1, 9], [3, 3, 3])).ratings
    assert new.values[0] > new.values[2] > new.values[1]
    assert new.errors[2] > new.errors[0]
    assert aggregate(Annotations.from_dense([[3, 3]], kind="ratings")).ratings.values.tolist() == [3]


@pytest.mark.parametrize(
    ("level", "alpha"), [("nominal", 0.743), ("ordinal", 0.815), ("interval", 0.849), (None, 0.849)]
)
def test_alpha_is_that_of_krippendorffs_own_example(level, alpha):
    """Computing Krippendorff's Alpha-Reliability, 2011."""
    rows = "123321412...", "1233224125.3", ".3332342251.", "12332441251."
    table = [[np.nan if x == "." else int(x) for x in row] for row in rows]
    assert krippendorff_alpha(Annotations.from_dense(np.transpose(table), kind="ratings"), level) == pytest.approx(
        alpha, abs=5e-4
    )


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(frame_of(["|".join(x) for x in LISTS])).to_csv("tags.csv", index=False)
    pd.DataFrame(frame_of(["low"] * 3 + ["high"] * 3 + ["medium"] * 3)).to_csv("ratings.csv", index=False)
    (tmp_path / "gold.csv").write_text("item,label\nz,A|c\n")

    def output(line):
        assert main([*line.split(), "-o", "out.csv"]) == 0
        return pd.read_csv("out.csv", keep_default_na=False)

    assert output("aggregate tags.csv").label.tolist() == ["A|B", "B", ""]
    assert output("aggregate tags.csv --gold gold.csv").label.tolist() == ["A|B", "B", "A|C"]
    assert output("aggregate tags.csv --tag A --gold gold.csv").label.tolist() == [True, False, True]
    assert output("aggregate ratings.csv --kind ratings").value.tolist() == pytest.approx([0, 2, 1], abs=0.05)
    assert main(["report", "ratings.csv", "--kind", "ratings", "-o", "page.html"]) == 0
    assert "alpha, ordinal" in (tmp_path / "page.html").read_text()
    assert main(["report", "tags.csv", "-o", "page.html"]) == 1
    assert "--tag NAME" in capsys.readouterr().err


@given(arrays(np.int8, array_shapes(min_dims=2, max_dims=4, max_side=4), elements=st.integers(-1, 2)))
def test_arrays_are_their_places_one_by_one(stack):
    """Majority vote on the regions is that on every place."""
    size = len(stack)
    votes = ArrayAnnotations([0] * size + [1] * size, [*range(size)] * 2, [*stack, *stack[:, ::-1]], classes=[0, 1, 2])
    result, counts = aggregate(votes, "majority"), (stack[..., None] == np.arange(3)).sum(0)
    has_votes = counts.any(-1)
    assert result.proba_of(0)[has_votes] == pytest.approx(counts[has_votes] / counts[has_votes].sum(-1, keepdims=True))
    np.testing.assert_equal(result.labels[1][::-1], np.where(has_votes, 2 - counts[..., ::-1].argmax(-1), -1))


def discs(rng, raters):
    y, x = np.mgrid[:48, :48]
    depths = [rng.uniform(8, 14) - np.hypot(y - rng.uniform(18, 30), x - rng.uniform(18, 30)) for _ in range(12)]
    rows = [
        (i, r, (d + rng.normal(0, s, d.shape) > 0).astype(np.uint8))
        for i, d in enumerate(depths)
        for r, s in enumerate(raters)
    ]
    return rows, {i: d > 0 for i, d in enumerate(depths)}


def test_masks_follow_their_better_raters_and_keep_their_type():
    rows, truth = discs(np.random.default_rng(0), (0.5, 0.5, 9, 9, 9))
    for _, _, mask in rows[:5]:
        mask[0] = 255
    votes = ArrayAnnotations(*zip(*rows, strict=True), ignore_index=255)
    majority, auto = (aggregate(votes, method).labels for method in ("majority", "auto"))
    assert auto[0].dtype == np.uint8
    assert (auto[0][0] == 255).all()
    ious = [kinds.mean_iou([x == 1 for x in labels], truth) for labels in (majority, auto)]
    assert ious[1] > ious[0] + 0.03
    gold = np.eye(48, dtype=np.uint8)
    np.testing.assert_equal(aggregate(votes, gold={3: gold}).labels[3], gold)


def test_missing_and_empty_answers():
    labels = aggregate(ArrayAnnotations("xxxyyz", "abcaba", [[1, 2], None, [1, 2], [], [], np.nan])).labels
    assert [(x.dtype.kind, x.tolist()) for x in labels] == [("i", [1, 2]), ("i", [])]


def test_bio_tags_join_up_unless_the_scheme_is_iob1():
    votes = ArrayAnnotations(
        "uuuuvv",
        "abcdab",
        [["O", "B-X"], ["B-X", "I-X"], ["B-X", "I-X"], ["O", "O"], "B-X", "B-X"],
        classes=["B-X", "I-X", "O"],
    )
    result = aggregate(votes, "majority")
    assert result.proba_of("u").tolist() == [[0.5, 0, 0.5], [0.25, 0.5, 0.25]]
    assert result.labels[0].tolist() == ["B-X", "I-X"]
    assert aggregate(ArrayAnnotations("uu", "ab", ["O I-X O"] * 2)).labels[0].tolist() == ["O", "I-X", "O"]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([np.zeros((2, 3)), np.zeros((3, 2))], r"item 'x' must be arrays of one shape, not .*\(3, 2\)"),
        ([np.full(3, 0.3), np.zeros(3)], "apply a threshold"),
        (["O O"], "equally long"),
    ],
)
def test_bad_arrays(answers, message):
    with pytest.raises(ValueError, match=message):
        ArrayAnnotations("xx", "ab", answers)


@pytest.mark.usefixtures("data")
def test_real_crowds_of_each_kind():
    frame, gold = coco_masks()
    result = aggregate(ArrayAnnotations(frame.task, frame.worker, frame.segmentation))
    assert kinds.mean_iou(dict(zip(result.item_ids, result.labels, strict=True)), gold) > 0.867

    frame = pd.read_csv(file_of("seq_conll_ner", "annotations"), dtype=str, keep_default_na=False)
    result = aggregate(ArrayAnnotations(frame["item"], frame.annotator, frame.label))
    assert kinds.span_f1(result.labels, gold_of("seq_conll_ner").label[result.item_ids]) > 74

    result = aggregate(read_annotations(file_of("movie_ratings", "annotations"), kind="ratings"))
    errors = result.ratings.values - gold_of("movie_ratings").label[result.item_ids].astype(float)
    assert np.sqrt(np.mean(errors**2)) < 0.51
    assert len(read_annotations(file_of("ml_medrel", "annotations")).tags) == 14

import gzip
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gcecore import Annotations, read_annotations, read_features

from .test_annotations import triples

CLEAN = "item,annotator,label\n007,ann,cat\n007,NA,None\n1234567890123456789,ann,cat\n"
VOTES = [("007", "NA", "None"), ("007", "ann", "cat"), ("1234567890123456789", "ann", "cat")]


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeffPets, 2024\n\n" + CLEAN,
        "Pets;;\n;;\n" + CLEAN.replace(",", ";") + ";;\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("item,annotator,label", "Task ID,WorkerId,ANSWER"),
        CLEAN.replace("label", "label,comment").replace("None", 'None,"a, ""b""\nc"'),
        "label,id,worker,task\ncat,1,ann,007\nNone,2,NA,007\ncat,3,ann,1234567890123456789\n",
    ],
)
def test_long_files_as_people_save_them(save, text):
    votes = read_annotations(save(text))
    assert (triples(votes), votes.n_items, votes.set_aside) == (VOTES, 2, {})


def test_formats_and_frames(save, tmp_path):
    frame = pd.DataFrame(VOTES, columns=["task", "worker", "label"])
    lines = frame.to_json(orient="records", lines=True)
    files = {"a.csv.gz": CLEAN, "a.jsonl": lines, "a.jsonl.gz": lines, "a.json": frame.to_json(orient="records")}
    for name, content in (files | {"a.parquet": frame.to_parquet(), "a.parquet.gz": frame.to_parquet()}).items():
        assert triples(read_annotations(save(content, name))) == VOTES
    categorical = pl.from_pandas(frame).cast({"label": pl.Categorical})
    for table in (
        frame,
        frame.astype("category"),
        frame.set_index("task"),
        pl.from_pandas(frame),
        categorical,
        pa.table(frame),
    ):
        assert triples(Annotations.from_frame(table)) == VOTES
    assert triples(Annotations.from_triples(*categorical.get_columns())) == VOTES


def test_named_columns(save):
    path = save(CLEAN.replace("item,annotator,label", "pic,who,what"))
    assert triples(read_annotations(path, item="pic", annotator="WHO", label="what")) == VOTES


@pytest.mark.parametrize("header", ["item,ann,bo,cy", ",ann,bo,cy", "Picture,ann,bo,cy,,"])
def test_wide_files(save, header):
    votes = read_annotations(save(f"{header}\nx,1.0,1,\ny,0,,1\nz,,0\nnone,,,\n"))
    assert triples(votes) == [
        ("x", "bo", "1"),
        ("x", "ann", "1"),
        ("y", "cy", "1"),
        ("y", "ann", "0"),
        ("z", "bo", "0"),
    ]
    assert votes.item_ids.tolist() == ["x", "y", "z", "none"]


def test_a_full_wide_table_with_minus_one_is_ambiguous(save):
    path = save("item,a,b\nx,0,-1\ny,1,1\nz,-1,0\n")
    with pytest.raises(ValueError, match="--abstain=-1"):
        read_annotations(path)
    assert read_annotations(path, abstain=[-1]).n_votes == 4
    assert read_annotations(path, classes=[-1, 0, 1]).labels.tolist() == [1, 0, 2, 2, 0, 1]


def test_spellings_blanks_abstentions_and_repeats(save):
    path = save("item,worker,label\n1,a,Hip Hop\n1,b,hiphop\n2,a,Hip Hop\n2,a,Hip Hop\n2,b,pop\n3,a,\n3,b,Not Sure\n")
    assert read_annotations(path).summary() == (
        "4 votes on 3 items by 2 annotators, in 2 classes; set aside: 1 blank, 1 abstaining, 1 repeated; "
        "read 'hiphop' as 'Hip Hop'"
    )
    assert read_annotations(path, classes=["Hip Hop", "hiphop", "POP"]).labels.tolist() == [0, 1, 0, 2]
    with pytest.warns(UserWarning, match="'A', 'a' differ only in case"):
        Annotations.from_triples([1, 2], [1, 2], "aA")


def test_accents_stored_either_way_are_one_class(save):
    assert read_annotations(save("item,worker,label\n1,a,caf\u00e9\n1,b,cafe\u0301\n")).n_classes == 1


def test_mturk(save):
    header = "HITId,Title,WorkerId,AssignmentStatus,Input.url,Answer.pet,Approve,Reject\n"  # its rows lack the last two
    votes = read_annotations(save(header + "H1,t,W1,Approved,u,cat\nH1,t,W2,Rejected,u,eel\nH2,t,W1,Submitted,v,dog\n"))
    assert triples(votes) == [("H1", "W1", "cat"), ("H2", "W1", "dog")]
    assert votes.summary() == "2 votes on 2 items by 1 annotators, in 2 classes; set aside: 1 rejected"


def test_toloka(save):
    header = "INPUT:a\tINPUT:b\tOUTPUT:pet\tGOLDEN:pet\tASSIGNMENT:worker_id\tASSIGNMENT:status\n"
    path = save(
        header + "u\t1\tcat\tdog\tw\tAPPROVED\nu\t2\tdog\t\tw\tSUBMITTED\nu\t2\tcat\t\tv\tREJECTED\n\t\t\t\t\t\n",
        "a.tsv",
    )
    assert triples(read_annotations(path)) == [("u | 1", "w", "cat"), ("u | 2", "w", "dog")]


def test_label_studio(save):
    def answer(who, *choices, name="pet", **more):
        return {"completed_by": who, "result": [{"from_name": name, "value": {"choices": choices}}], **more}

    tasks = [
        {"id": 1, "data": {"url": "u"}, "annotations": [answer(5, "cat"), answer({"id": 6}, "dog")]},
        {"id": 2, "data": {"url": "v"}, "annotations": [answer(5, "cat", was_cancelled=True)]},
        {"id": 3, "data": {"url": "w"}, "annotations": [], "predictions": [answer(9, "eel")]},
    ]
    votes = read_annotations(save(json.dumps(tasks), "a.json"))
    assert (triples(votes), votes.n_items) == ([(1, 5, "cat"), (1, 6, "dog")], 3)
    tasks[2]["annotations"] = [answer(5, "big", "old", name="looks")]
    path = save(json.dumps(tasks), "a.json")
    assert triples(read_annotations(path, label="pet", item="url")) == [("u", 5, "cat"), ("u", 6, "dog")]
    with pytest.raises(ValueError, match="'looks', 'pet'"):
        read_annotations(path)
    assert triples(read_annotations(path, label="looks")) == [(1, 5, ()), (1, 6, ()), (3, 5, ("big", "old"))]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings(save, encoding):
    path = save(CLEAN.replace("cat", "café").encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_annotations(path)
    assert read_annotations(path, encoding=encoding).classes.tolist() == ["café", "None"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("item,worker,label\n", "no rows"),
        ("item,worker,label\n\n", "no rows"),
        ("pic,who,what\n1,a,x\n1,b,y\n", "'pic', 'who', 'what'. Pass --item NAME and --annotator NAME"),
        ("pic,who,what\n1,a,x\n2,b,y\n", "holds other values"),
        ("item,a,b,gold\n1,x,x,x\n", "'gold' does not sound like an annotator"),
        ("item,worker,label,answer\n1,a,x,y\n", "both 'label' and 'answer'.*--label NAME"),
        ("item,worker,what\n1,a,x\n", "usual name for the label"),
        ("item,worker,label,label\n1,a,x,y\n", "more than one column is named 'label'"),
        ("item,worker,label\n1,a,x\n2,a,x\n3,Doe, J,x\n", "line 4 has the value 'x' past the header's 3"),
        ("item,worker,label\n1,a,x\n\n2,a\n3,a,x\n", "line 4 has only 2 of the header's 3 columns"),
        ("Title\nitem,worker,label\n1,a,x\n2,b,x\n2,a", "line 5 has only 2"),
        ("item,a,b,c\n1,x,x\n2,x,y,y\n3,x", "line 4 has only 2"),
        ('item,worker,label\n1,a,x\n2,"a,x\n3,a,x\n', "line 3 has only 2"),
        ('item,worker,label\n1,a,x\n2,a,"x\n3,a,x\n', "quote left open"),
        pytest.param(
            "item,worker,label\n" + "".join(f"{i},a,remark {i}\n" for i in range(200)), "free text", id="free text"
        ),
        ("item,worker,label\n1,a,x\n,b,y\n", "answer 2, with the label 'y', has no item"),
        ("HITId,WorkerId,Answer.a,Answer.b\n1,a,x,y\n", "2 answer columns.*--label NAME"),
    ],
)
def test_unclear_votes(save, text, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_annotations(save(text))


FEATURES = "item,size,kind,n\nimg10,1.5,b,1200\nimg2,-2e-3,a,4\n"


@pytest.mark.parametrize(
    "text",
    [
        FEATURES,
        FEATURES.replace(",", ";").replace(".", ","),
        FEATURES.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        FEATURES.replace("1200", '"1,200"'),
        "Sizes\n" + FEATURES.replace(",", " , ").replace("b", "B").replace("\n", "\r\n,,,\r\n"),
        FEATURES.replace("item", ""),
    ],
)
def test_features_as_people_save_them(save, text):
    features = read_features(save(text))
    assert features.values.tolist() == [[1.5, 0, 1, 1200], [-0.002, 1, 0, 4]]
    assert features.rows_of(["img2", "img10"]).tolist() == [1, 0]


def test_features_like_a_models(save):
    like = read_features(save(FEATURES)).columns
    features = read_features(save("N,extra,Kind,id,size\n7,?,A,x,1\n8,?,new,y,2\n"), like=like)
    assert features.values.tolist() == [[1, 1, 0, 7], [2, 0, 0, 8]]
    with pytest.raises(ValueError, match="no column 'kind', 'n'"):
        read_features(save("item,size\nx,1\n"), like=like)


def test_features_from_a_frame_or_an_array(tmp_path):
    features = read_features(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}, index=["p", "q"]))
    assert (features.values.tolist(), features.item_ids.tolist()) == ([[1, 1, 0], [2, 0, 1]], ["p", "q"])
    np.save(tmp_path / "a.npy", np.eye(3))
    features = read_features(tmp_path / "a.npy")
    assert isinstance(features.values.base, np.memmap)
    assert features.rows_of(["2", "0"]).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,a\nx,1\ny,inf\n", "feature 'a' of item 'y' is inf"),
        ("item,a\nx,1\ny,2\nz,3o\n", "feature 'a' of item 'z' is '3o', which is not a number"),
        ("item;a\nx;1,234\ny;5\n", "could mark decimals or thousands"),
        ("item,a\nx,1\nx,2\n", "more than one row of features for the items 'x'"),
        ("item,a\nx,1\n,2\n", "row 2 of the features has no item id"),
        ("a,b\n1,2\n", "--features-item NAME"),
        ("item,path\n" + "".join(f"{i},f{i}.jpg\n" for i in range(30)), "--drop path"),
    ],
)
def test_unclear_features(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_features(save(text)).take(slice(None))


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "#N/A", "NaN", "?", "null"])
def test_a_missing_feature_value(save, gap):
    features = read_features(save(f"item;size;region\nx;1,5;NA\ny;{gap};EU\nz;{gap};NA\n"))
    np.testing.assert_array_equal(features.take(slice(None)), [[1.5, 0, 1], [np.nan, 1, 0], [np.nan, 0, 1]])
    again = read_features(save(f"item;size;region\nx;{gap};NA\n"), like=features.columns)
    np.testing.assert_array_equal(again.values, [[np.nan, 0, 1]])

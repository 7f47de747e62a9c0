import csv
import io
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from gcecore import simulate
from gcecore_bindings.cli import main, page


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        try:
            code = main(line.split())
        except SystemExit as end:
            code = end.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


def save(name, header, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows([header.split(), *rows])


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def test_help_loads_nothing_heavy(python):
    program = "import sys; from gcecore_bindings.cli import parse; parse(['demo']); print('numpy' in sys.modules)"
    assert python(program).strip() == "False"


def test_aggregate(run, python, tmp_path):
    save(
        "votes.csv",
        "task worker answer",
        [("007", "a", "NA"), ("007", "b", "NA"), ("x", "a", ""), ("y", "a", "NA"), ("z", "b", "cat")],
    )
    save("gold.csv", "item label", [("y", " Cat")])
    printed = run("aggregate votes.csv --gold gold.csv")
    assert [row[:2] for row in rows_of(printed.out)] == [
        ["item", "label"],
        ["x", ""],
        ["y", "cat"],
        ["z", "cat"],
        ["007", "NA"],
    ]
    assert [row[2] for row in rows_of(printed.out)[:3]] == ["confidence", "", "1.0"]
    assert printed.err == "Read 4 votes on 4 items by 2 annotators, in 2 classes; set aside: 1 blank\n"
    program = "import sys; from gcecore_bindings.cli import main; main(sys.argv[1:]); print('jax' in sys.modules)"
    assert python(program, "aggregate", tmp_path / "votes.csv", "-o", tmp_path / "out.csv").strip() == "False"


def test_formulas_stay_text_and_ordinary_values_stay_as_they_are(run):
    plain, formulas = (["-1", "+1", "-2.5e3", "-", "++", "a=b", 'say "hi", é'], ["=1+1", "@sum(A1)", "-1+cmd|x", "+a"])
    save("votes.csv", "item annotator label", [(value, "a", value) for value in plain + formulas])
    found = {tuple(row[:2]) for row in rows_of(run("aggregate votes.csv --method majority").out)[1:]}
    assert found == {(value, value) for value in plain + [f"'{value}" for value in formulas]}


def test_train_predict_and_report(run, tmp_path):
    x, truth = simulate.paper_line(400)
    votes, names = simulate.paper_votes(x[:, 0], truth), np.array(["up", "down", "flat"])
    save(
        "votes.csv",
        "item annotator label",
        zip(map("img{}".format, votes.items), votes.annotators, names[votes.labels], strict=True),
    )
    save("features.csv", "kind item x", [("ab"[n % 2], f"img{n}", x[n, 0]) for n in reversed(range(400))])
    assert "crowd with q = 0.5" in run("train votes.csv --features features.csv -o model --q 0.5 --held-out 0").err
    save("new.csv", "item x extra kind", [(f"new{n}", x[n, 0], "?", "a") for n in range(400)])
    run("predict model --features new.csv -o labels.csv")
    header, *rows = rows_of((tmp_path / "labels.csv").read_text())
    assert (header, rows[3][0]) == (["item", "label", "confidence"], "new3")
    assert np.mean([row[1] for row in rows] == names[truth]) > 0.93
    run("report votes.csv -o page.html --model model --features features.csv --queue queue.csv --annotators who.csv")
    assert len(rows_of((tmp_path / "queue.csv").read_text())) == 401
    assert [row[0] for row in rows_of((tmp_path / "who.csv").read_text())[1::4]] == ["0", "4"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("aggregate missing.csv", 1, "missing.csv: No such file"),
        ("aggregate votes.csv --method best -o out", 1, "method must be one of"),
        ("aggregate votes.csv -o votes.csv", 2, "it is the votes file too"),
        ("aggregate votes.csv -o no/out", 2, "its folder does not exist"),
        ("aggregate votes.csv --gold votes.csv -o out", 1, "item 'x' has two gold labels"),
        ("train votes.csv --features inf.csv -o out", 1, "feature 'size' of item 'y' is inf"),
        ("train votes.csv --features few.csv -o out", 1, "no features for the items 'y'"),
        ("predict votes.csv --features few.csv -o out", 1, "is not a gcecore model"),
        ("report votes.csv -o out --model out2", 1, "--model and --features go together"),
    ],
)
def test_errors_are_one_line_and_write_nothing(run, tmp_path, line, status, message):
    save("votes.csv", "item annotator label", ["xa0", "xb1", "ya1"])
    save("inf.csv", "item size", [("x", 1), ("y", "inf")])
    save("few.csv", "item size", [("x", 1)])
    (tmp_path / "out").write_text("before")
    *earlier, last = run(line, status).err.splitlines()
    assert all(text.startswith("Read ") for text in earlier)
    assert re.match(f"gcecore: error: .*{message}", last)
    assert (tmp_path / "out").read_text() == "before"


def test_the_report_stays_small(run, tmp_path):
    votes = simulate.large_crowd(20_000, 50_000, classes=40, features=2).votes
    save("votes.csv", "item annotator label", zip(votes.items, votes.annotators, votes.labels, strict=True))
    run("report votes.csv -o page.html")
    text = (tmp_path / "page.html").read_text()
    assert len(text) < 200_000
    assert text.count('class="bar"') == page.ANNOTATORS


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_ids_and_labels_as_text(run, tmp_path):
    item, who, label = "<img src=x>", "</table><script>document.write(6*7)</script>", '"><b>cat'
    save(
        "<i>.csv",
        "item annotator label",
        [(item, who, label), (item, "b", "dog"), ("y", who, label), ("y", "b", label)],
    )
    run("report <i>.csv -o page.html")
    quiet = "gpu quic background-networking component-update sync".split()  # noqa: SIM905
    flags = ["--headless", "--no-first-run", f"--user-data-dir={tmp_path}/profile", *(f"--disable-{x}" for x in quiet)]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    shown = subprocess.run(
        ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert not re.search("<(img|script|b|i)>|<img ", shown)
    assert "&lt;img src=x&gt;" in shown
    assert "&lt;script&gt;document.write(6*7)" in shown


def test_the_demo_beats_majority_vote(run):
    lines = {
        line[:42].strip(): [float(x) for x in re.findall(r"([\d.]+)%", line)] for line in run("demo").out.splitlines()
    }
    assert lines["gcecore"][0] > lines["majority vote"][0] + 5
    assert lines["gcecore"][1] > lines["a network trained on majority vote"][1]
    assert all(abs(np.subtract(*lines[f"annotator {n}"])) < 5 for n in range(1, 6))

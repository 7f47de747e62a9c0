"""The report's HTML. It has no script, loads nothing, and shows a bounded number of rows."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files

import numpy as np

import gcecore
from gcecore.quality.alpha import level_of
from gcecore.quality.grades import Grades
from gcecore.quality.queue import Queue

ANNOTATORS = 200  # the best half of these, and the worst
ITEMS = 200
CLASSES = 12  # the commonest
HEATMAPS = 6
LONGEST_TEXT = 80


def _text(value: object) -> str:
    """The user's own value, kept from reordering what is around it."""
    text = "" if value is None else str(value)
    return f"<bdi>{escape(text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + '…')}</bdi>"


def _percent(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0%}"


def _row(cells: Iterable[object], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>\n"


def _table(name: str, header: str, rows: Iterable[str]) -> str:
    head = _row(header.split(", "), "th")
    return f'<div class="scroll"><table id="{name}"><thead>{head}</thead><tbody>{"".join(rows)}</tbody></table></div>'


def _summary(votes: gcecore.Annotations, result: gcecore.Aggregation, grades: Grades) -> str:
    alpha = gcecore.krippendorff_alpha(votes)
    facts = {
        "Krippendorff's alpha" + f", {level_of(votes)}" * (votes.kind == "ratings"): "none"
        if np.isnan(alpha)
        else f"{alpha:.2f}",
        "independent votes an item": "" if (worth := result.independent_votes) is None else f"{worth:.1f}",
        "labels under 70% sure": f"{np.count_nonzero(result.confidence < 0.7):,}",
        "items with no label": f"{np.count_nonzero(np.isnan(result.confidence)):,}",
        "spammers": f"{np.count_nonzero(grades.flag == 'spammer'):,}",
        "adversaries": f"{np.count_nonzero(grades.flag == 'adversary'):,}",
    }
    cards = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in facts.items() if value)
    return f"<p>{escape(votes.summary()[:2_000])}.</p><dl>{cards}</dl>"


def _annotator(grades: Grades, line: int) -> str:
    accuracy, low, high, flag = (x[line] for x in (grades.accuracy, grades.low, grades.high, grades.flag))
    interval = confusion = ""
    if grades.judged[line]:
        bar = f'<span class="bar"><i style="left:{low:.0%};right:{1 - high:.0%}"></i></span>'
        interval = f"{bar}{100 * low:.0f} to {high:.0%}"
    if grades.mistakes[line] is not None:
        confusion = f"{_text(grades.mistakes[line])} → {_text(grades.mistaken_for[line])}"
    flag = f"<mark>{flag}</mark>" if flag in ("spammer", "adversary") else flag
    name, votes = _text(grades.annotator_ids[line]), f"{grades.votes[line]:,}"
    return _row([f"{line + 1:,}", name, votes, _percent(accuracy), interval, confusion, flag])


def _annotators(grades: Grades) -> str:
    size, lines, note = len(grades.flag), np.arange(len(grades.flag)), ""
    if size > ANNOTATORS:
        ranked, half = max(int((grades.flag != "too few votes").sum()), ANNOTATORS), ANNOTATORS // 2
        lines = np.r_[:half, ranked - half : ranked]
        note = f" These are the best and worst {half} of {size:,}: <code>--annotators FILE</code> writes them all."
    header = "Rank, Annotator, Votes, Accuracy, 95% interval, Commonest mistake, Flag"
    basis = (
        f", and against {grades.gold:,} gold items"
        if grades.gold
        else ". There is no gold, so a grade measures agreement: a mistake that the others share counts as right"
    )
    return (
        f"<h2>Annotators</h2><p>Each is graded against the other votes on their items{basis}. A spammer does little "
        f"better than guessing, and an adversary does worse.{note}</p>"
    ) + _table("annotators", header, (_annotator(grades, line) for line in lines.tolist()))


def _heatmap(title: str, counts: np.ndarray, totals: np.ndarray, classes: np.ndarray) -> str:
    rows = [_row(["", *map(_text, classes)], "th")]
    for name, row, total in zip(classes, counts, totals, strict=True):
        cells = (
            f'<td style="--share:{count / total:.2f}" title="{count:,} of {total:,}">{100 * count / total:.0f}</td>'
            if count
            else "<td></td>"
            for count in row
        )
        rows.append(f"<tr><th>{_text(name)}</th>{''.join(cells)}</tr>\n")
    return f'<figure><figcaption>{title}</figcaption><table class="heat">{"".join(rows)}</table></figure>'


def _confusions(grades: Grades, priors: np.ndarray) -> str:
    shown = np.sort(np.argsort(-priors, kind="stable")[:CLASSES])
    errors = np.nan_to_num(grades.judged * (1 - grades.accuracy))
    worst = [line for line in np.argsort(-errors, kind="stable")[: HEATMAPS - 1] if errors[line]]
    maps = []
    for title, who in [("Everyone", None), *((_text(x), x) for x in grades.annotator_ids[worst])]:
        counts = grades.confusion(who, grades.classes[shown])
        maps.append(_heatmap(title, counts[:, shown], counts.sum(1), grades.classes[shown]))
    note = f" These are the {CLASSES} commonest of {len(priors):,} classes." if len(priors) > CLASSES else ""
    return (
        "<h2>Confusions</h2><p>For the whole crowd, and for those with the most wrong votes. A row is the class "
        f"that the others chose, and shows the percentage of each answer.{note}</p>"
        f'<div class="maps">{"".join(maps)}</div>'
    )


def _queue(queue: Queue) -> str:
    lines = zip(*(column[:ITEMS] for column in queue.columns().values()), strict=True)
    rows = (
        _row([rank, _text(item), f"{votes:,}", _percent(confidence), _text(label)])
        for rank, (item, label, confidence, votes, _) in enumerate(lines, 1)
    )
    size = len(queue.item_ids)
    note = f" These are the first {ITEMS} of {size:,}: <code>--queue FILE</code> writes them all." * (size > ITEMS)
    return f"<h2>Relabelling queue</h2><p>Where another vote would help most.{note}</p>" + _table(
        "queue", "Rank, Item, Votes, Confidence, Label", rows
    )


def render(name: str, votes: gcecore.Annotations, result: gcecore.Aggregation, grades: Grades, queue: Queue) -> str:
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    parts = (
        _summary(votes, result, grades),
        _annotators(grades),
        _confusions(grades, result.class_priors),
        _queue(queue),
    )
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Votes in {escape(name)}</title>
<style>{style}</style>
<h1>Votes in {_text(name)}</h1>
{"".join(parts)}
</html>
"""

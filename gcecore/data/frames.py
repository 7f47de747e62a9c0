"""Finding the votes in a long or a wide table."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from .answers import ABSTENTIONS, spelling
from .columns import Columns, TextColumns, check_rows, columns_of, find_column, plain_name, which_column
from .exports import Export, recognise
from .ids import Coded, encode, encode_trimmed, objects, some, tidy
from .scales import order_in
from .tags import are_tags

MAX_CLASSES = 25_000  # unless they are named

_NOT_ANNOTATORS = {
    "label",
    "answer",
    "gold",
    "golden",
    "truth",
    "groundtruth",
    "truelabel",
    "goldlabel",
    "majority",
    "consensus",
}
_MAYBE_NO_VOTE = {"-1", "-1.0", "na", "n/a", "nan", "null", "none", "-", "?"}
_SPANS = re.compile(r"(O|[BI]-\S+)( (O|[BI]-\S+)){2,}")


class Triples(NamedTuple):
    columns: tuple[Coded, Coded, Coded]  # the arguments of `Annotations.from_triples`
    options: dict[str, Any]
    set_aside: dict[str, int]
    respelled: dict[Any, Any]


def find_triples(
    frame: Any,
    *,
    item: str | None = None,
    annotator: str | None = None,
    label: str | None = None,
    wide: bool = False,
    **options: Any,
) -> Triples:
    """The options are those of `Annotations.from_frame`."""
    columns = frame if isinstance(frame, TextColumns) else columns_of(frame)
    if hasattr(frame, "iloc") and any(frame.index.names):
        columns = columns_of(frame.reset_index())
    columns, item, annotator, label, rejected = recognise(Export(columns, item, annotator, label))
    names = list(columns)
    item, annotator = (find_column(names, "item", item), None if wide else find_column(names, "annotator", annotator))
    if annotator is None:
        if label is not None or len(names) < 2:
            raise which_column("no column has a usual name for the annotator", names, "annotator")
        check_rows(columns, ())
        items, annotators, answers = _melt(columns, names[0] if item is None else item, wide, options)
    else:
        label = find_column(names, "label", label)
        if item is None or label is None:
            roles = [role for role, name in (("item", item), ("label", label)) if name is None]
            raise which_column(f"no column has a usual name for the {' or '.join(roles)}", names, *roles)
        if len({item, annotator, label}) < 3:
            raise which_column(
                "the item, annotator and label must be three columns", names, "item", "annotator", "label"
            )
        check_rows(columns, (item, annotator, label))
        with ThreadPoolExecutor() as threads:  # Arrow hashes without the GIL
            items, annotators, answers = threads.map(encode_trimmed, (columns[x] for x in (item, annotator, label)))
        if options.get("kind") == "ratings" and options.get("classes") is None:
            options["classes"] = order_in(columns[label])
        rows: Any = (items.codes >= 0) | (annotators.codes >= 0) | (answers.codes >= 0)
        rows = rows if rejected is None else rows & ~rejected
        rows = slice(None) if rows.all() else rows
        items, annotators, answers = items.take(rows), annotators.take(rows), answers.take(rows)
        if rejected is not None:
            annotators, answers = annotators.compact(), answers.compact()
        if familiarity := find_column(names, "familiarity", None):
            options.setdefault("familiarity", encode_trimmed(columns[familiarity]).take(rows))

    if options.get("kind") is None:
        options["kind"] = "tags" if are_tags(answers.values, options.get("classes")) else "classes"
    if options.get("classes") is None:
        _check_labels(answers, options["kind"])
    answers, respelled = _one_spelling(answers, options)
    rejections = {"rejected": int(rejected.sum())} if rejected is not None and rejected.any() else {}
    return Triples((items, annotators, answers), options, rejections, respelled)


def _check_labels(answers: Coded, kind: str) -> None:
    distinct = len(answers.values) if kind == "classes" else 0
    if spans := [x for x in answers.values[-100:].tolist() if isinstance(x, str) and _SPANS.fullmatch(x)]:
        raise ValueError(
            f"the label {spans[0][:40]!r} has a tag for each token. Give the item, annotator and label columns to "
            "gcecore.ArrayAnnotations"
        )
    if distinct > MAX_CLASSES or distinct > max(100, 0.8 * np.count_nonzero(answers.codes >= 0)):
        raise ValueError(
            f"there are {distinct:,} different labels, such as {some([str(x)[:40] for x in answers.values[-2:]])}: "
            f"that is free text, or past the limit of {MAX_CLASSES:,} classes. Name the right column with "
            "--label NAME (label=...), or list the classes with --classes (classes=...)"
        )
    if broken := [x for x in answers.values.tolist() if isinstance(x, str) and "\n" in x]:
        raise ValueError(f"the label {broken[0][:40]!r} runs over several lines. Is a quote left open?")


def _one_spelling(answers: Coded, options: dict[str, Any]) -> tuple[Coded, dict[Any, Any]]:
    """Labels that differ only in case or spacing take the commonest spelling, or that of a named class."""
    named = [] if options.get("classes") is None else list(options["classes"])
    values = answers.values.tolist()
    keys = [spelling(value) for value in values]
    if len(set(keys)) == len(keys) and not named:
        return answers, {}
    counts = np.bincount(answers.codes + 1, minlength=len(values) + 1)[1:]
    best = {keys[i]: values[i] for i in np.argsort(counts, kind="stable")} | {spelling(name): name for name in named}
    merged = [value if value in named else best[key] for value, key in zip(values, keys, strict=True)]
    respelled = {old: new for old, new in zip(values, merged, strict=True) if str(old) != str(new)}
    return answers.recode(*encode(merged)), respelled


def _melt(columns: Columns, item: str, is_declared: bool, options: dict[str, Any]) -> tuple[Coded, Coded, Coded]:
    """A wide table's items, annotators and answers. Its empty cells are never held all at once."""
    items = encode_trimmed(columns[item])
    cells = {}
    for name in columns.keys() - {item}:
        coded = encode_trimmed(columns[name])
        rows = np.flatnonzero(coded.codes >= 0)
        if len(rows) or not re.fullmatch(r"(column \d+)?", name):
            cells[name] = rows, coded.take(rows)
    annotators = encode(list(cells))
    everything = encode(objects(value for _, coded in cells.values() for value in coded.values.tolist()))
    starts = np.cumsum([0, *(len(coded.values) for _, coded in cells.values())])
    places = [start + coded.codes for start, (_, coded) in zip(starts, cells.values(), strict=False)]
    answers = Coded(everything.codes[np.concatenate([np.zeros(0, int), *places])], tidy(everything.values))
    annotators = annotators.take(np.repeat(np.arange(len(cells)), [len(part) for part in places]))
    listed = int(np.count_nonzero(items.codes >= 0))
    if not is_declared and (doubt := _why_not_wide(listed > len(items.values), annotators, answers)):
        problem = f"no column has a usual name for the annotator, and this is no wide table, as {doubt}"
        raise ValueError(f"{which_column(problem, list(columns), 'item', 'annotator', 'label')}, or --wide (wide=True)")
    unclear = [value for value in answers.values.tolist() if str(value).casefold() in _MAYBE_NO_VOTE]
    unclear = [] if options.get("kind") == "ratings" else unclear  # -1 is one, and a word there is refused
    is_full = len(answers.codes) == listed * len(cells)
    if (
        unclear
        and is_full
        and len(answers.values) > 2
        and options.get("classes") is None
        and options.get("abstain", ABSTENTIONS) is ABSTENTIONS
    ):
        raise ValueError(
            f"no cell of this wide table is blank, so {unclear[0]!r} could be a class or mean no vote. "
            f"Pass --abstain={unclear[0]} (abstain=...) if it is no vote, "
            f"or list every class with --classes (classes=...)"
        )
    return (items.take(np.concatenate([np.zeros(0, int), *(rows for rows, _ in cells.values())])), annotators, answers)


def _why_not_wide(items_repeat: bool, annotators: Coded, answers: Coded) -> str | None:
    if items_repeat:
        return "an item has several rows"
    if len(annotators.values) < 2:
        return "only one column holds answers"
    if named := [name for name in annotators.values if plain_name(name) in _NOT_ANNOTATORS]:
        return f"{named[0]!r} does not sound like an annotator"
    if set(annotators.values) <= set(answers.values):
        return "its first row holds answers, not names"
    kinds = encode([spelling(value) for value in answers.values.tolist()]).codes[answers.codes].astype(np.int64)
    pairs = np.unique(kinds * len(annotators.values) + annotators.codes)
    is_shared = np.bincount(pairs // len(annotators.values))[kinds] > 1
    shared, given = (np.bincount(annotators.codes, weights, len(annotators.values)) for weights in (is_shared, None))
    if (apart := (2 * shared < given) & ((given > 2) | ~is_shared.any())).any():
        return f"{annotators.values[apart][0]!r} holds other values than the rest"
    return None

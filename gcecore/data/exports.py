"""The exports of labelling platforms, reduced to ordinary columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .columns import Columns, which_column
from .ids import encode_trimmed, objects, some


class Export(NamedTuple):
    """A table, with the names of its columns as far as they are known."""

    columns: Columns
    item: str | None
    annotator: str | None
    label: str | None
    rejected: np.ndarray | None = None  # by row


def recognise(table: Export) -> Export:
    """Fill in what a platform's own column names say. What the user has named stands."""
    names = {name.casefold(): name for name in table.columns}
    if {"hitid", "workerid"} <= names.keys() and any(name.startswith("answer.") for name in names):
        return _assignments(table, names["hitid"], names["workerid"], "answer.", names.get("assignmentstatus"))
    if "assignment:worker_id" in names:
        item = table.item or names.get("assignment:task_id")
        if not item:
            table, item = _with_joined_inputs(table)
        return _assignments(table, item, names["assignment:worker_id"], "output:", names.get("assignment:status"))
    if {"id", "annotations"} <= table.columns.keys() and any(
        isinstance(x, list) for x in table.columns["annotations"][:1]
    ):
        return _label_studio(table)
    return table


def _assignments(table: Export, item: str, annotator: str, answers: str, status: str | None) -> Export:
    """MTurk and Toloka: a row for each assignment."""
    label = table.label
    if label is None:
        found = [name for name in table.columns if name.casefold().startswith(answers)]
        if len(found) != 1:
            raise which_column(f"the export has {len(found)} answer columns", found or list(table.columns), "label")
        label = found[0]
    rejected = None
    if status:
        coded = encode_trimmed(table.columns[status])
        rejected = coded.keep([str(value).casefold() == "rejected" for value in coded.values]).codes >= 0
    return Export(table.columns, table.item or item, table.annotator or annotator, label, rejected)


def _with_joined_inputs(table: Export) -> tuple[Export, str]:
    """A Toloka task with no id is known by its inputs."""
    inputs = [name for name in table.columns if name.casefold().startswith("input:")]
    if not inputs:
        raise which_column("the export has no task id and no inputs", list(table.columns), "item")
    if len(inputs) == 1:
        return table, inputs[0]
    parts = (np.append(coded.values, "")[coded.codes] for coded in (encode_trimmed(table.columns[x]) for x in inputs))
    joined = objects(" | ".join(map(str, row)) if any(row) else None for row in zip(*parts, strict=True))
    return table._replace(columns=table.columns | {"INPUT": joined}), "INPUT"


def _choices(annotation: Any) -> dict[str, list[Any]]:
    """What was chosen in each of an annotation's Choices controls."""
    results = [] if annotation.get("was_cancelled") else annotation.get("result") or []
    return {x.get("from_name", ""): x["value"]["choices"] for x in results if "choices" in x.get("value", {})}


def _label_studio(table: Export) -> Export:
    """A row for each task, with its annotations inside. Predictions are not votes."""
    columns = table.columns
    ids = columns["id"] if table.item in (None, "id") else [data.get(table.item) for data in columns["data"]]
    tasks = [(task, annotations or []) for task, annotations in zip(ids, columns["annotations"], strict=True)]
    controls = sorted({name for _, annotations in tasks for x in annotations for name in _choices(x)})
    if (table.label not in controls) if table.label else len(controls) != 1:
        raise ValueError(
            f"the export's Choices controls are [{some(controls)}]. Name one with --label NAME (label=...)"
        )

    def rows() -> Iterator[tuple[Any, Any, Any]]:
        for task, annotations in tasks:
            if not annotations:
                yield task, None, None
            for annotation in annotations:
                who, chosen = (annotation.get("completed_by"), _choices(annotation).get(table.label or controls[0]))
                who = who.get("id", who.get("email")) if isinstance(who, dict) else who
                yield task, None if annotation.get("was_cancelled") else who, chosen

    names = "item", "annotator", "label"
    return Export(dict(zip(names, map(objects, zip(*rows(), strict=True)), strict=True)), *names)

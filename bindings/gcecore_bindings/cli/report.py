"""`gcecore report`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import gcecore
from gcecore.files import replacing

from .inputs import features, tell, votes_and_gold
from .page import render
from .spreadsheet import figures, write_csv


def _predictions(arguments: Namespace, votes: gcecore.Annotations) -> tuple[gcecore.Annotations, np.ndarray]:
    from gcecore import model  # loads JAX

    fitted = model.load(arguments.model)
    items = features(arguments, fitted.columns)
    return votes.with_classes(fitted.classes), model.predict_proba(fitted, items)[items.rows_of(votes.item_ids)]


def _write(table: Any, path: str | None, *fractions: str) -> None:
    if path is not None:
        columns = table.columns()
        write_csv(columns | {name: figures(columns[name]) for name in fractions}, path)


def run(arguments: Namespace) -> None:
    if (arguments.model is None) != (arguments.features is None):
        raise ValueError("--model and --features go together")
    votes, gold = votes_and_gold(arguments)
    votes.refuse_tags("the report")
    votes, proba = (votes, None) if arguments.model is None else _predictions(arguments, votes)
    result = gcecore.aggregate(votes, gold=gold)
    grades = gcecore.grade_annotators(result)
    queue = gcecore.relabelling_queue(votes, proba, gold=gold, result=result)
    page = render(Path(arguments.votes).name, votes, result, grades, queue)
    _write(grades, arguments.annotators, "accuracy", "low", "high")
    _write(queue, arguments.queue, "confidence", "priority")
    with replacing(arguments.output) as file:
        file.write(page.encode())
    tell(f"Wrote {arguments.output}")

"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import sys
from contextlib import nullcontext

import numpy as np

from gcecore.files import replacing

_ROWS = 1 << 16  # at a time

# A spreadsheet runs a cell that starts so as a formula, unless it is a plain number or only signs.
_FORMULA = re.compile(r"(?![-+]+\Z|[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?%?\Z)(\s*[-=+@]|[\t\r])")


def _cells(column: np.ndarray) -> list[object]:
    if column.dtype.kind in "OU":
        return ["'" + x if isinstance(x, str) and _FORMULA.match(x) else x for x in column.tolist()]
    return column.tolist()


def figures(values: np.ndarray) -> np.ndarray:
    """Six decimals, and a blank for NaN."""
    return np.where(np.isnan(values), None, values.round(6)) if np.isnan(values).any() else values.round(6)  # type: ignore[call-overload]


def write_csv(columns: dict[str, np.ndarray], path: str | None) -> None:
    """To standard output if there is no path. Text that would run as a formula gets an apostrophe in front."""
    with nullcontext(sys.stdout.buffer) if path is None else replacing(path) as file:
        file.write(",".join(columns).encode() + b"\n")
        for start in range(0, len(next(iter(columns.values()))), _ROWS):
            text, parts = (io.StringIO(), (_cells(column[start : start + _ROWS]) for column in columns.values()))
            csv.writer(text, lineterminator="\n").writerows(zip(*parts, strict=True))
            file.write(text.getvalue().encode())


def write_labels(
    items: np.ndarray, labels: np.ndarray, confidence: np.ndarray, path: str | None, **more: np.ndarray
) -> None:
    numbers = {name: figures(column) for name, column in ({"confidence": confidence} | more).items()}
    write_csv({"item": items, "label": labels} | numbers, path)

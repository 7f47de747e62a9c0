"""Named columns, and which of them is which."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .ids import some

Columns = dict[str, Any]  # of anything that `encode` takes

# The usual names of each kind of column. The second group counts only if none of the first is there.
_USUAL_NAMES = {
    "item": ("item task", "example sample instance object question image document doc file id"),
    "annotator": ("annotator worker", "rater coder judge labeler labeller observer performer user"),
    "label": ("label answer", "vote response annotation rating choice class category"),
    "familiarity": ("familiarity",),
}


class ShortRow(NamedTuple):
    line: int
    cells: int
    is_unfinished: bool  # the file ends inside it


class TextColumns(Columns):
    """Columns from delimited text, with the first row of each kind that has fewer cells than the header."""

    short_rows: Sequence[ShortRow] = ()


def check_rows(columns: Columns, needed: Iterable[str]) -> None:
    """People leave out a row's last blanks, so a short row is refused only if it lacks a column that is needed.

    When none is, as in a wide table, it is refused if the file ends inside it.
    """
    names, needed = list(columns), set(needed)
    for line, cells, is_unfinished in getattr(columns, "short_rows", ()):
        if needed & set(names[cells:]) or (is_unfinished and not needed):
            raise ValueError(
                f"line {line:,} has only {cells} of the header's {len(names)} columns. "
                "Is the file cut short, or a quote left open?"
            )


def columns_of(frame: Any) -> Columns:
    """The columns of a pandas, Polars or Arrow frame, or of a dict."""
    if isinstance(frame, dict) or hasattr(frame, "iloc"):
        pairs = list(frame.items())
    else:
        table = pa.table(frame)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    pairs = [(str(name).strip(), column) for name, column in pairs]
    names = [name for name, _ in pairs]
    if len(set(names)) < len(names):
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise ValueError(f"more than one column is named {some(sorted(repeated))}")
        pairs = [(name or f"column {place + 1}", column) for place, (name, column) in enumerate(pairs)]
    return dict(pairs)


def plain_name(name: str) -> str:
    """Worker ID, worker_id and WorkerId are all "worker"."""
    return re.sub(r"(?<=.)(id|name)$", "", re.sub(r"[\W_]", "", name.casefold()))


def find_column(names: Sequence[str], role: str, given: str | None) -> str | None:
    """The column that was named for a role, or else the one with a usual name for it."""
    if given is not None:
        groups = [[name for name in names if same(name) == same(given)] for same in (str, str.casefold)]
    else:
        groups = [[name for name in names if plain_name(name) in group.split()] for group in _USUAL_NAMES[role]]
    found = next((group for group in groups if group), [])
    if len(found) > 1:
        raise which_column(f"both {found[0]!r} and {found[1]!r} could be the {role} column", names, role)
    if given is not None and not found:
        raise which_column(f"there is no column {given!r}", names, role)
    return found[0] if found else None


def which_column(problem: str, names: Sequence[str], *roles: str) -> ValueError:
    options = " and ".join(f"--{role} NAME" for role in roles)
    return ValueError(f"{problem}. The columns are {some(names, 50)}. Pass {options} (in Python, {roles[0]}=...)")

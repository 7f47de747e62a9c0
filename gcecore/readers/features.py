"""Features from a table or a NumPy file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..data.answers import spelling
from ..data.columns import Columns, check_rows, columns_of, find_column, which_column
from ..data.features import Column, Features, as_features
from ..data.ids import encode, encode_trimmed, some
from ..data.text import is_text
from .tables import read_columns, reading

MAX_LEVELS = 1_000
GAPS = "na", "n/a", "#n/a", "null", "none", "?"  # in a column of numbers, these are missing values, as a blank is

_NUMBER = r"^[-+]?([\d.,]*\d[.,]?([eE][-+]?\d+)?|(?i:nan|inf|infinity))$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d*)?$"  # digits in threes, with these two marks


def read_features(
    source: Any,
    *,
    item: str | None = None,
    drop: Iterable[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    like: tuple[Column, ...] = (),
) -> Features:
    """Read a table with a row for each item, from a file or a frame, or memory-map a `.npy` array.

    An array's item ids are its row numbers. A column of words is categorical.

    Args:
        item: the column of item ids, if it has no usual name. A pandas frame's index serves too.
        drop: columns to leave out.
        decimal: the decimal mark, "." or ",", where the table does not make it plain.
        like: a model's `columns`. They are taken by name, and a level that the model never saw is all 0.
    """
    if not isinstance(source, str | Path) and not hasattr(source, "__fspath__"):
        columns = columns_of(source)
        if hasattr(source, "iloc") and find_column(list(columns), "item", item) is None:
            item, columns = "item", {"item": source.index.to_series(), **columns}
        return _from_columns(columns, item, drop, decimal, like)
    with reading(source):
        if Path(source).suffix.lower() == ".npy":
            return as_features(np.lib.format.open_memmap(source, "r"))
        return _from_columns(read_columns(source, encoding), item, drop, decimal, like)


def _as_arrow(column: Any) -> Any:
    """Numbers as they are, and anything else as trimmed text, with null for a blank."""
    if not isinstance(column, pa.ChunkedArray):
        values = np.asarray(column)
        if values.dtype.kind not in "biuf":
            coded = encode(column)
            values = np.array([*map(str, coded.values), ""], object)[coded.codes]
        column = pa.chunked_array([values])
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == pa.bool_():
        return column.cast(pa.float64(), safe=False)
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _from_columns(
    columns: Columns, item: str | None, drop: Iterable[str], decimal: str | None, like: tuple[Column, ...]
) -> Features:
    names = list(columns)
    item = find_column(names, "item", item)
    if item is None and "" not in names[:1]:
        raise which_column("no column has a usual name for the item", names, "features-item")
    coded = encode_trimmed(columns[item or ""])
    by_name = {name.casefold(): name for name in names} | {name: name for name in names}
    if missing := [name for name in (*drop, *(column.name for column in like)) if name.casefold() not in by_name]:
        raise ValueError(f"there is no column {some(missing)}. The columns are {some(names, 50)}")
    dropped = {item or "", "", *(by_name.get(name) or by_name[name.casefold()] for name in drop)}
    wanted = [column.name for column in like] or [name for name in names if name not in dropped]
    if not wanted:
        raise ValueError("there is no column of features beside the item ids")
    found = {name: by_name.get(name) or by_name[name.casefold()] for name in wanted}
    check_rows(columns, found.values())
    cells = {name: _as_arrow(columns[found[name]]) for name in wanted}

    if (blank := coded.codes < 0).any():  # an empty row is skipped, and any other row needs its id
        rows = ~blank | np.any([column.is_valid().to_numpy() for column in cells.values()], axis=0)
        coded, cells = coded.take(rows), {name: column.filter(rows) for name, column in cells.items()}
    ids = coded.decode()

    known = {column.name: column for column in like}
    numbers = {name: None if name in known and known[name].levels else _plain_numbers(cells[name]) for name in wanted}
    cells |= {name: _with_gaps(cells[name], known.get(name)) for name in wanted if numbers[name] is None}
    kinds = [
        known.get(name) or Column(name, () if numbers[name] is not None else _levels(name, cells[name]))
        for name in wanted
    ]
    written = {name: cells[name] for name, levels in kinds if not levels and is_text(cells[name].type)}
    if decimal is not None or any(numbers[name] is None for name in written):
        numbers |= _marked_numbers(written, decimal, ids)

    parts: Any = [_one_hot(cells[name], levels) if levels else numbers[name] for name, levels in kinds]
    return Features(np.column_stack(parts), ids, tuple(kinds))


def _plain_numbers(column: Any) -> Any:
    try:
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _matches(column: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(column, pattern).fill_null(False).to_numpy()


def _with_gaps(column: Any, known: Column | None) -> Any:
    """With null for each word for a missing value, unless the column is of words."""
    if not is_text(column.type) or (known and known.levels):
        return column
    numbers = pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(GAPS, column.type)), None, column)
    return numbers if known or _is_mostly_numbers(numbers) else column


def _is_mostly_numbers(column: Any) -> bool:
    return 2 * _matches(column, _NUMBER).sum() >= len(column) - column.null_count


def _levels(name: str, column: Any) -> tuple[str, ...]:
    """A categorical column's levels. There are none if it is mostly numbers, so that a typo is an error."""
    if _is_mostly_numbers(column):
        return ()
    levels = encode([spelling(value) for value in encode(column).values]).values
    if len(levels) > MAX_LEVELS or len(levels) == len(column) > 20:
        raise ValueError(
            f"column {name!r} holds {len(levels):,} different texts, such as {some(levels, 2)}, which is too many "
            f"for categories. Leave it out with --drop {name} (drop=...)"
        )
    return tuple(levels)


def _one_hot(column: Any, levels: tuple[str, ...]) -> np.ndarray:
    coded, places = encode(column.cast(pa.string())), {level: place for place, level in enumerate(levels)}
    codes = coded.recode([places.get(spelling(value), -1) for value in coded.values], coded.values).codes
    return codes[:, None] == np.arange(len(levels))


def _marked_numbers(written: dict[str, Any], decimal: str | None, ids: np.ndarray) -> dict[str, np.ndarray]:
    """Numbers with a decimal comma or a mark between thousands. One table has one decimal mark."""
    grouped = {".": _GROUPED % (",", r"\."), ",": _GROUPED % (r"\.", ",")}

    def misfits(column: Any, mark: str) -> np.ndarray:
        plain = rf"^[-+]?((\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?|(?i:nan|inf|infinity))$"
        return column.is_valid().to_numpy() & ~_matches(column, plain) & ~_matches(column, grouped[mark])

    if decimal not in (None, *grouped):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    errors = {mark: sum(int(misfits(column, mark).sum()) for column in written.values()) for mark in decimal or grouped}
    mark = min(errors, key=errors.__getitem__)
    for name, column in written.items():
        if errors[mark] and (rows := np.flatnonzero(misfits(column, mark))).size:
            raise ValueError(
                f"feature {name!r} of item {some(ids[rows[:1]])} is {column[rows[0]].as_py()!r}, which is not a number"
            )
        if len(errors) > 1 and not any(errors.values()) and (rows := np.flatnonzero(_matches(column, ","))).size:
            raise ValueError(
                f"the comma in {column[rows[0]].as_py()!r}, in column {name!r}, could mark decimals or thousands. "
                "Pass --decimal , or --decimal . (decimal=...)"
            )
    other = ".,".replace(mark, "")
    return {
        name: _plain_numbers(pc.replace_substring(pc.replace_substring(x, other, ""), ",", "."))
        for name, x in written.items()
    }

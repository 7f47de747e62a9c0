"""Between the user's own values (ids and classes of any type) and integer codes.

Codes follow the order of the values and not of the rows, so shuffled rows give identical results.
Text is ordered by length and then by character, which puts img2 before img10.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import text
from .text import is_text


class Coded(NamedTuple):
    codes: np.ndarray  # int32; -1 where a value is missing: None, NaN or empty text
    values: np.ndarray  # the distinct values, in order

    def take(self, rows: Any) -> "Coded":
        return Coded(self.codes[rows], self.values)

    def decode(self) -> np.ndarray:
        """Each row's value, or None."""
        has_gaps = self.codes.min(initial=0) < 0
        return (np.append(self.values.astype(object), objects([None])) if has_gaps else self.values)[self.codes]

    def recode(self, new_codes: Any, values: np.ndarray) -> "Coded":
        """Give each distinct value a new code, or -1."""
        return Coded(np.append(new_codes, -1).astype(np.int32).take(self.codes, mode="wrap"), values)

    def keep(self, mask: Any) -> "Coded":
        """Keep the distinct values under a mask. The others become missing."""
        mask = np.asarray(mask, bool)
        return self if mask.all() else self.recode(np.where(mask, mask.cumsum() - 1, -1), self.values[mask])

    def compact(self) -> "Coded":
        """Drop the distinct values that no row has."""
        return self.keep(np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:] > 0)


class Several(tuple[Any, ...]):
    """A list or a set of values, as one value that can be hashed."""


def objects(values: Iterable[Any]) -> np.ndarray:
    """A 1-D array of these very objects, even if they are tuples."""
    return np.fromiter(values, object)


def encode(column: Any) -> Coded:
    """Code a sequence, or a NumPy, pandas, Polars, Arrow or torch column."""
    if isinstance(column, Coded):
        return column
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _encode_arrow(column)
    if hasattr(column, "to_arrow"):
        return _encode_arrow(column.to_arrow())
    if hasattr(column, "iloc") and not isinstance(column.dtype, np.dtype):  # pandas' own types
        categories = getattr(column.dtype, "categories", None)
        if categories is None or categories.dtype != object:
            return _encode_arrow(pa.array(column))
    values = np.asarray(column) if hasattr(column, "__array__") else objects(column)
    if values.ndim != 1:
        raise ValueError(f"ids and labels must be one-dimensional, not of shape {values.shape}")
    if values.dtype.kind in "US":
        values = values.astype(object)
    return _encode_objects(values) if values.dtype == object else _encode_numbers(values)


def _encode_numbers(values: np.ndarray) -> Coded:
    if values.dtype.kind in "iu" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values) and high < 2**63:  # a table beats hashing and sorting
            places = values if low == 0 else np.subtract(values, low, dtype=np.int64, casting="unsafe")
            seen = np.zeros(high - low + 1, bool)
            seen[places] = True
            distinct = (np.flatnonzero(seen) + low).astype(values.dtype)
            codes = places.astype(np.int32) if seen.all() else (seen.cumsum(dtype=np.int32) - 1)[places]
            return Coded(codes, distinct)
    if values.dtype.kind in "iu" or values.dtype in (np.float32, np.float64):
        return _encode_arrow(pa.array(values + 0, from_pandas=True))  # + 0 makes -0.0 and 0.0 one value
    distinct, codes = np.unique(values, return_inverse=True)
    return Coded(codes.astype(np.int32), distinct).keep(distinct == distinct)


def _encode_arrow(column: Any, trims: bool = False) -> Coded:
    if column.type == pa.null():
        return Coded(np.full(len(column), -1, np.int32), objects([]))
    if pa.types.is_nested(column.type):
        return _encode_objects(objects(column.to_pylist()))
    codes, values = text.distinct(column)
    if is_text(values.type):
        values = values.cast(pa.large_string())
        if trims and not (trimmed := pc.utf8_trim_whitespace(values)).equals(values):
            return Coded(codes, values).recode(*_encode_arrow(trimmed))
        order = text.text_order(values)
    else:
        order = pc.sort_indices(values)
        order = order.filter(pc.invert(pc.is_null(values.take(order), nan_is_null=True))).to_numpy()
    ranks = np.full(len(values), -1)
    ranks[order] = np.arange(len(order))
    return Coded(codes, values).recode(ranks, values.take(order).to_numpy(zero_copy_only=False))


def encode_trimmed(column: Any) -> Coded:
    """`encode`, without spaces round text."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _encode_arrow(column, trims=True)
    coded = encode(column)
    if coded.values.dtype != object or not any(isinstance(x, str) and x != x.strip() for x in coded.values):
        return coded
    return coded.recode(*encode([x.strip() if isinstance(x, str) else x for x in coded.values]))


def is_missing(value: Any) -> bool:
    differs = value != value  # NaN differs from itself, and pandas' NA cannot tell
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs) or value == ""


def _order(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Real):
        return 0, value
    written = value if isinstance(value, str) else repr(value)
    return 1 if isinstance(value, str) else 2, len(written.encode()), written


def _encode_objects(values: np.ndarray) -> Coded:
    if (kinds := set(map(type, values))) <= {str, type(None)}:
        return _encode_arrow(pa.array(values, pa.large_string()))
    if kinds & {list, set, np.ndarray}:
        listed = (x.tolist() if isinstance(x, np.ndarray) else x for x in values)
        values = objects(Several(x) if isinstance(x, list | set) else x for x in listed)
    try:
        seen = dict.fromkeys(values, -1)
    except TypeError as error:
        raise TypeError(f"ids and labels must be hashable: {error}. For masks, use ArrayAnnotations") from None
    distinct = sorted((value for value in seen if not is_missing(value)), key=_order)
    seen.update(zip(distinct, range(len(distinct)), strict=True))
    return Coded(np.fromiter(map(seen.__getitem__, values), np.int32, len(values)), tidy(distinct))


def tidy(values: Iterable[Any]) -> np.ndarray:
    """A NumPy array of numbers where that changes no value's kind, and of objects otherwise."""
    array = objects(values)
    kinds = set(map(type, array))
    if len(kinds) == 1 and (kind := np.dtype(kinds.pop()).kind) in "biuf":
        numbers = np.array(array.tolist())
        return numbers if numbers.dtype.kind == kind else array
    return array


def locate(known: np.ndarray, wanted: Any) -> np.ndarray:
    """The place of each wanted value among the known, distinct ones, or -1.

    Files give text, so a value that has no equal matches one that is written the same: 7 matches "7".
    """
    coded = encode(wanted)
    places = {value: place for place, value in enumerate(known.tolist())}
    found = np.array([places.get(value, -1) for value in coded.values.tolist()], np.int32)
    if (lost := np.flatnonzero(found < 0)).size:
        places = {str(value): place for value, place in places.items()}
        found[lost] = [places.get(str(value), -1) for value in coded.values[lost].tolist()]
    return coded.recode(found, known).codes


def some(values: Any, most: int = 5) -> str:
    """A few values, for a message."""
    values = values.tolist() if isinstance(values, np.ndarray) else list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(repr, values[:most])) + more

"""`Features`: what a model sees of each item."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .ids import encode, locate, some, tidy

BLOCK_VALUES = 1 << 21  # features are read this many numbers at a time, since they may be larger than memory


class Column(NamedTuple):
    """A column of a feature table. One with levels is categorical, and gives a 0/1 feature for each level."""

    name: str
    levels: tuple[str, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels] or [self.name]


@dataclass(frozen=True, eq=False)
class Features:
    """A row of numbers, or an image, for each item. NaN is a missing value.

    `values` may be memory-mapped or a SciPy sparse matrix, and is never copied whole or made dense.
    """

    values: Any
    item_ids: np.ndarray
    columns: tuple[Column, ...] = ()  # when they came from a table

    def __post_init__(self) -> None:
        values = _as_values(self.values)
        if values.ndim < 2 or not all(values.shape[1:]) or values.dtype.kind not in "biuf":
            raise ValueError(
                f"features must be numbers of shape (items, features), not {values.dtype} of shape {values.shape}"
            )
        ids = np.asarray(self.item_ids) if hasattr(self.item_ids, "__array__") else tidy(self.item_ids)
        if ids.shape != values.shape[:1]:
            raise ValueError(f"there are {values.shape[0]:,} rows of features, but {len(ids):,} item ids")
        if ids.dtype.kind not in "iu" or not (ids[1:] > ids[:-1]).all():
            coded = encode(ids)
            counts = np.bincount(coded.codes + 1, minlength=1)
            if counts[0]:
                raise ValueError(f"row {coded.codes.argmin() + 1:,} of the features has no item id")
            if counts.max() > 1:
                raise ValueError(
                    f"there is more than one row of features for the items {some(coded.values[counts[1:] > 1])}"
                )
        object.__setattr__(self, "values", values)
        object.__setattr__(self, "item_ids", ids)

    def __len__(self) -> int:
        return len(self.item_ids)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one item."""
        return self.values.shape[1:]

    def blocks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Some rows, in runs that are small enough to take at once."""
        size = max(1, BLOCK_VALUES // math.prod(self.shape))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def rows_of(self, item_ids: Any) -> np.ndarray:
        """Each item's row: features are joined to votes by id, never by position."""
        rows = locate(self.item_ids, item_ids)
        if (rows < 0).any():
            raise ValueError(
                f"there are no features for the items {some(np.asarray(item_ids, object)[rows < 0])}. "
                f"The features are for the items {some(self.item_ids, 3)}"
            )
        return rows

    def take(self, rows: np.ndarray | slice, as_stored: bool = False) -> Any:
        """Some rows as an array, after a check that nothing in them is infinite."""
        values = self.values[rows]
        if values.dtype.kind == "f" and np.isinf(values if isinstance(values, np.ndarray) else values.data).any():
            row, *place = (int(axis[0]) for axis in (abs(values) == np.inf).nonzero())
            names = [name for column in self.columns for name in column.feature_names]
            feature = repr(names[place[0]]) if names else ", ".join(map(str, place))
            raise ValueError(
                f"feature {feature} of item {some(self.item_ids[rows][row : row + 1])} is {values[row, *place]}"
            )
        return values if as_stored else dense(values)


def _as_values(values: Any) -> Any:
    if hasattr(values, "tocsr"):
        return values.tocsr()
    if hasattr(values, "iloc") and np.asarray(values.iloc[:0]).dtype == object:  # it may hold pandas' NA
        return values.to_numpy(float, na_value=np.nan)
    values = np.asarray(values)
    return values.astype(float) if values.dtype == object else values


def dense(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def as_features(features: Any, like: tuple[Column, ...] = ()) -> Features:
    """An array's item ids are its row numbers. Given `like`, a table's columns must be those."""
    if not isinstance(features, Features):
        values = _as_values(features)
        return Features(values, np.arange(values.shape[0] if values.ndim else 0))
    if like and features.columns and features.columns != like:
        raise ValueError("these features have other columns than the model's: read them with like=model.columns")
    return features

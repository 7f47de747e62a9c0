"""The scaling of features that a model carries with it. Wild cells and long tails do not sway it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from ..data.features import BLOCK_VALUES, dense

FENCE = 9.0  # in median distances from the median, which for a normal feature is 6 standard deviations
HEAVY = 0.02  # a column with this share of its values past the fence is replaced by their ranks
KNOTS = np.linspace(-3.2, 3.2, 65)  # the normal scores whose quantiles stand for those ranks
SKEWED = 1.0


class Scaling(NamedTuple):
    """One entry for each feature of a table, or for each channel of an image. A missing value becomes the mean."""

    root: np.ndarray  # whether to take its square root first
    mean: np.ndarray
    factor: np.ndarray
    ranked: dict[int, np.ndarray]  # by column: some of its quantiles, over those of a normal feature
    limit: float = 5.0  # in standard deviations

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.result_type(values.dtype, np.float32))  # float64 stays so until it is centred
        for column, knots in self.ranked.items():
            values[:, column] = np.interp(values[:, column], *knots)
        if self.root.any():
            np.copyto(values, _root(values), where=self.root)
        with np.errstate(over="ignore"):
            values -= self.mean.astype(values.dtype)
            values *= self.factor.astype(values.dtype)
        values[np.isnan(values)] = 0
        return values.clip(-self.limit, self.limit, out=values).astype(np.float32, order="C", copy=False)


def _root(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(values)), values)


def _quantile(rows: np.ndarray, share: float) -> np.ndarray:
    """(rows, 1), of the values that are not NaN."""
    places = share * (np.count_nonzero(rows == rows, axis=1, keepdims=True) - 1)
    return np.nan_to_num(np.take_along_axis(np.sort(rows), places.astype(int), 1))


def _moments(rows: np.ndarray) -> np.ndarray:
    """With far values drawn in to a fence: each row's mean, standard deviation and skewness, and the share so drawn."""
    median = _quantile(rows, 0.5)
    x, count = rows - median, np.count_nonzero(rows == rows, axis=1).clip(1)
    reach = _quantile(np.where(x == 0, np.nan, np.abs(x)), 0.5)  # a feature that is mostly 0 has a spread too
    far = np.count_nonzero(np.abs(x) > FENCE * reach, axis=1) / count
    x = np.nan_to_num(x.clip(-FENCE * reach, FENCE * reach) / np.where(reach > 0, reach, 1), copy=False)
    first, second, third = x.sum(1) / count, np.vecdot(x, x) / count, np.vecdot(x * x, x) / count
    spread = np.sqrt((second - first**2).clip(0))
    skewness = (third - 3 * first * second + 2 * first**3) / np.where(spread > 0, spread, 1) ** 3
    return np.array([median[:, 0] + reach[:, 0] * first, reach[:, 0] * spread, skewness, far])


def _knots(values: np.ndarray) -> np.ndarray:
    """Equal quantiles become one knot."""
    distinct, places = np.unique(np.nanquantile(values, ndtr(KNOTS), method="nearest"), return_inverse=True)
    return np.array([distinct, np.bincount(places, KNOTS) / np.bincount(places)])


def _fit(columns: np.ndarray, first: int, is_table: bool) -> Scaling:
    rows = np.array(columns.T, float, order="C")
    mean, spread, skewness, far = _moments(rows)
    is_heavy = is_table & (far >= HEAVY)
    root = is_table & ~is_heavy & (skewness > SKEWED) & (_quantile(rows, HEAVY)[:, 0] >= 0)
    rows[root], ranked = _root(rows[root]), {}
    for column in np.flatnonzero(is_heavy).tolist():
        ranked[first + column] = knots = _knots(rows[column])
        rows[column] = np.interp(rows[column], *knots)
    mean[root | is_heavy], spread[root | is_heavy], *_ = _moments(rows[root | is_heavy])
    return Scaling(root, mean, np.divide(1, spread, out=np.zeros(len(root)), where=spread > 0), ranked)


def fit_scaling(sample: Any) -> Scaling:
    """Mean 0 and variance 1. In a table, a heavy-tailed column is ranked first, and a skewed, positive one rooted."""
    is_table = sample.ndim == 2
    if not is_table:
        sample = sample.reshape(-1, 1 if sample.ndim == 3 else sample.shape[-1])
    size = max(1, BLOCK_VALUES // 16 // sample.shape[0])
    parts = [_fit(dense(sample[:, first : first + size]), first, is_table) for first in range(0, sample.shape[1], size)]
    root, mean, factor = (np.concatenate([part[field] for part in parts]) for field in range(3))
    return Scaling(root, mean, factor, {column: knots for part in parts for column, knots in part.ranked.items()})

"""How far apart a data set's items lie, which says how much noise the network should train with."""

import math

import numpy as np

from .batches import Data

SAMPLE = 5_000  # items
SAMPLE_VALUES = 1 << 23
FEWEST = 21  # distinct items that say anything


def spacing(data: Data) -> float:
    """From an item to the nearest other, in standard deviations of one feature."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and prediction never needs it

    width = math.prod(data.features.values.shape[1:])
    size = min(len(data.rows), SAMPLE, max(SAMPLE_VALUES // width, 50))
    sample = np.random.default_rng(0).permutation(len(data.rows))[:size]
    x = np.unique(data.inputs(sample).reshape(size, width), axis=0)
    if len(x) < FEWEST:
        return 0.0
    distances, _ = NearestNeighbors(n_neighbors=1).fit(x).kneighbors()
    crowding = (size / len(data.rows)) ** 0.25  # the whole set lies closer together than its sample
    return float(np.median(distances) / math.sqrt(width) * crowding)

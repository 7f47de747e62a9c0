"""Classes that have an order: numbers, or the words of a usual scale."""

import re
from typing import Any

import numpy as np

from .answers import spelling
from .ids import Coded, some

# From low to high. Words that share a place are joined by a slash.
_SCALES = [
    [{spelling(word) for word in place.split("/")} for place in scale.split(", ")]
    for scale in (
        "none, very low, low, medium/mid/moderate, high, very high",
        "none, minimal, mild, moderate, severe, very severe",
        "very negative, negative, somewhat negative, neutral, somewhat positive, positive, very positive",
        "very bad/very poor/terrible, bad/poor, fair/ok/okay/average/neutral, good, very good, excellent",
        "never, rarely/seldom, sometimes, often, very often/usually, always",
        "very easy, easy, medium, hard/difficult, very hard/very difficult",
        "strongly disagree, disagree, somewhat disagree, neutral/neither agree nor disagree, somewhat agree, agree, "
        "strongly agree",
    )
]
# Words may follow, as in "4 stars" and "1 - poor". 1,000 could be one or a thousand, so it is not taken.
_NUMBER = re.compile(r"([-+]?(?:\d+(?:\.\d*|,(?!\d{3}\b)\d+)?|\.\d+)(?:[eE][-+]?\d+)?)(?:[-\s:=.)(]+[^\W\d_]\D*)?")
SAMPLE = 1 << 16  # votes
NEAR = 0.7  # two votes that differ on an item, beside any two that differ, by their squared distance


def _numbers(classes: np.ndarray) -> np.ndarray | None:
    if classes.dtype.kind in "biuf":
        return classes.astype(float)
    found = [_NUMBER.fullmatch(str(x).strip().replace("\u2212", "-")) for x in classes.tolist()]
    return np.array([float(x[1].replace(",", ".")) for x in found if x]) if all(found) else None


def _places(classes: np.ndarray) -> list[int] | None:
    words = [spelling(str(x).replace("_", " ")) for x in classes.tolist()]
    for scale in _SCALES:
        places = {word: place for place, alike in enumerate(scale) for word in alike}
        if places.keys() >= set(words) and len({places[word] for word in words}) == len(words):
            return [places[word] for word in words]
    return None


def are_numbers(classes: np.ndarray) -> bool:
    return _numbers(classes) is not None


def scale_of(classes: np.ndarray) -> np.ndarray:
    """The value of each class: its own number or, for words, its place from 0."""
    numbers = _numbers(classes)
    return np.arange(len(classes), dtype=float) if numbers is None else numbers


def order_in(column: Any) -> list[Any] | None:
    """The categories of an ordered pandas column."""
    return column.dtype.categories.tolist() if getattr(getattr(column, "dtype", None), "ordered", False) else None


def in_order(labels: Coded, are_named: bool) -> Coded:
    """Numbers rise. Words keep the order that they were named in, or else take that of their scale."""
    ranks: Any = _numbers(labels.values)
    if ranks is None and are_named:
        return labels
    if ranks is None and (ranks := _places(labels.values)) is None:
        raise ValueError(
            f"the ratings {some(labels.values, 10)} are neither numbers nor a scale that gcecore knows. List them from "
            "low to high with --classes (classes=...), and name any that is no rating with --abstain (abstain=...)"
        )
    _, firsts, codes = np.unique(ranks, return_index=True, return_inverse=True)  # 1.5 and 1.50 are one
    if not np.isfinite(ranks).all() or (are_named and len(firsts) < len(ranks)):
        raise ValueError(f"the ratings {some(labels.values, 20)} must be different, finite numbers")
    return labels.recode(codes, labels.values[firsts])


def looks_like_one(classes: np.ndarray, offsets: np.ndarray, labels: np.ndarray) -> bool:
    """Numbers that count from 0 may be only codes. They are a scale if annotators who differ stay near each other."""
    if not 3 <= len(classes) <= 1_000:
        return False
    if (numbers := _numbers(classes)) is None:
        return _places(classes) is not None
    if not np.array_equal(np.sort(numbers), np.arange(len(numbers))):
        return True
    values = numbers[labels[:SAMPLE]]
    gaps = np.delete(np.diff(values), offsets[(offsets > 0) & (offsets < len(values))] - 1)
    gaps, shares = gaps[gaps != 0] ** 2, np.bincount(labels[:SAMPLE]) / max(len(values), 1)
    return len(gaps) > 0 and bool(gaps.mean() < NEAR * 2 * values.var() / (1 - shares @ shares))

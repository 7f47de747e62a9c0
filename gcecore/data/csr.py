"""Putting coded votes in CSR order, and picking items out of it."""

from typing import NamedTuple

import numpy as np

from .ids import Coded

_BLOCK = 1 << 16  # temporaries of this size stay in the cache, and add nothing to peak memory


class Csr(NamedTuple):
    offsets: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    familiarity: np.ndarray | None
    ties: np.ndarray | None


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def slots_of(offsets: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of these items alone, and where their votes are in the whole."""
    starts = offsets[items]
    counts = offsets[items + 1] - starts
    picked = offsets_of(counts)
    return picked, np.repeat(starts - picked[:-1], counts) + np.arange(picked[-1])


def _blocks(size: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)]


def build(items: Coded, annotators: Coded, labels: Coded, familiarity: np.ndarray | None, keep_repeats: bool) -> Csr:
    """Sort the votes by item, annotator and label. Each is packed into one word, which sorts fastest."""
    columns = [items.codes, annotators.codes, labels.codes]
    widths = [len(coded.values).bit_length() for coded in (items, annotators, labels)]
    if familiarity is not None:
        columns, widths = [*columns, familiarity], [*widths, 3]
    if sum(widths) > 63:
        sizes = " x ".join(f"{len(coded.values):,}" for coded in (items, annotators, labels))
        raise ValueError(f"items x annotators x classes is {sizes}, which is past the limit of about 10^18")
    shifts = [sum(widths[i + 1 :]) for i in range(len(widths))]

    keys = np.zeros(len(items.codes), np.int64)
    for block in _blocks(len(keys)):
        for column, shift in zip(columns, shifts, strict=True):
            keys[block] |= np.left_shift(column[block], shift, dtype=np.int64)
    if any((keys[1:][block] < keys[:-1][block]).any() for block in _blocks(len(keys) - 1)):
        keys.sort()
    keys = keys[np.searchsorted(keys, 0) :]  # a missing label's -1 made its key negative
    keys, ties = (keys, None) if keep_repeats else _without_repeats(keys, shifts[1], shifts[2])

    unpacked = [np.empty(len(keys), column.dtype) for column in columns[1:]]
    counts = np.zeros(len(items.values), np.int64)
    for block in _blocks(len(keys)):
        for out, shift, width in zip(unpacked, shifts[1:], widths[1:], strict=True):
            out[block] = (keys[block] >> shift) & ((1 << width) - 1)
        item = keys[block] >> shifts[0]
        counts[item[0] : item[-1] + 1] += np.bincount(item - item[0])
    return Csr(offsets_of(counts), unpacked[0], unpacked[1], None if familiarity is None else unpacked[2], ties)


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def _without_repeats(keys: np.ndarray, pair_shift: int, label_shift: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Keep each annotator's most frequent answers on an item once, and count how many tie, if any do."""
    same = np.zeros(len(keys) + 1, bool)  # as the vote before, in item and annotator
    for block in _blocks(len(keys) - 1):
        same[1:-1][block] = (keys[1:][block] ^ keys[:-1][block]) >> pair_shift == 0
    keep = ~(same[1:] | same[:-1])
    if keep.all():
        return keys, None
    repeated = np.flatnonzero(~keep)
    answers = _run_starts(keys[repeated] >> label_shift)
    times = np.diff(answers, append=len(repeated))
    pairs = _run_starts(keys[repeated[answers]] >> pair_shift)
    most = np.repeat(np.maximum.reduceat(times, pairs), np.diff(pairs, append=len(answers)))
    winners = repeated[(answers + times - 1)[times == most]]
    keep[winners] = True
    tied = np.diff(_run_starts(keys[winners] >> pair_shift), append=len(winners))
    if tied.max() == 1:
        return keys[keep], None
    ties = np.ones(len(keys), np.int32)
    ties[winners] = tied.repeat(tied)
    return keys[keep], ties[keep]

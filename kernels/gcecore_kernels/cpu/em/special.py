"""The smaller passes: picking winners, the digamma function, and GLAD's logistic sums."""

from typing import NamedTuple

import numpy as np
from numba import types

from ..layout import count_chunks
from ..runtime.buffers import Buffer
from ..runtime.jit import inline
from ..runtime.kernel import Kernel, reader
from ..runtime.memory import Pointer, on_stack, pointer
from ..runtime.simd import LANES, Vec, first_lanes, fma, full, gather, load, maximum, store, total, where
from ..runtime.threads import threaded
from ..runtime.vecmath import exp, log, log1p, sigmoids
from .sparse import CHUNK_COST, Sparse, as_reals, chunks_for, codes, reals, rows_of_chunk

TIE = 1e-9  # probabilities this close differ only by rounding


class _Map(NamedTuple):
    source: Buffer
    out: Buffer


@threaded
def _pick(chunk: int, chunks: int, call: _Map) -> None:
    width = call.source.size // max(call.out.size, 1)
    for row in range(call.out.size * chunk // chunks, call.out.size * (chunk + 1) // chunks):
        proba, top, winner = reals(call.source) + row * width, -np.inf, 0
        for k in range(width):
            winner, top = k if proba[k] >= top - TIE else winner, max(top, proba[k])
        codes(call.out)[row] = winner


@inline
def _digamma(x: Vec) -> Vec:
    """ψ(x) = ψ(x + 8) - Σ 1 / (x + i), with the sum as one fraction and the asymptotic series for the rest."""
    numerator, denominator = full(x, 1), x
    for i in range(1, 8):
        numerator, denominator = fma(numerator, x + i, denominator), denominator * (x + i)
    inverse = 1 / (x + 8)
    s = inverse * inverse
    series = s * fma(s, fma(s, fma(s, fma(s, 1 / 132, -1 / 240), 1 / 252), -1 / 120), 1 / 12)
    return log(x + 8) - 0.5 * inverse - series - numerator / denominator


@threaded
def _digammas(chunk: int, chunks: int, call: _Map) -> None:
    end = call.out.size * (chunk + 1) // chunks
    for at in range(call.out.size * chunk // chunks, end, LANES):
        mask = first_lanes(end - at)
        store(reals(call.out) + at, _digamma(load(reals(call.source) + at, mask, 1)), mask)


class _Logistic(NamedTuple):
    offsets: Buffer
    columns: Buffer
    own: Buffer
    other: Buffer
    weights: Buffer  # optional, by column
    out: Buffer


_index = on_stack(types.int32, LANES)


@threaded
def _logistic_rows(chunk: int, chunks: int, call: _Logistic) -> None:
    offsets, index, other = pointer(call.offsets.address, np.int64), _index(), reals(call.other)
    first, end = rows_of_chunk(call.offsets, call.columns, chunk, chunks)
    for row in range(first, end):
        slope = square = softplus = full(other, 0)
        for entry in range(offsets[row], offsets[row + 1], LANES):
            mask = first_lanes(offsets[row + 1] - entry)
            store(index, load(codes(call.columns) + entry, mask, 0))
            b = where(mask, gather(other, index), 0)
            x = b * reals(call.own)[row]
            weight = where(mask, gather(reals(call.weights), index) if call.weights.size else full(other, 1), 0)
            slope, square = fma(sigmoids(x)[0], weight * b, slope), fma(b, weight * b, square)
            softplus = fma(maximum(x, 0) + log1p(exp(-abs(x))), weight, softplus)
        out = reals(call.out) + 3 * row
        out[0], out[1], out[2] = total(slope), total(square), total(softplus)


_read_map, _read_logistic = reader(_Map), reader(_Logistic)


@Kernel
def _winners(record: Pointer) -> int:
    call = _read_map(record)
    chunks = count_chunks(call.source.size, CHUNK_COST)
    _pick(chunks, chunks, call)
    return 0


@Kernel
def _digamma_kernel(record: Pointer) -> int:
    call = _read_map(record)
    chunks = count_chunks(call.source.size, CHUNK_COST)
    _digammas(chunks, chunks, call)
    return 0


@Kernel
def _logistic(record: Pointer) -> int:
    call = _read_logistic(record)
    chunks = chunks_for(call.offsets, call.columns, LANES)
    _logistic_rows(chunks, chunks, call)
    return 0


def winners(proba: np.ndarray) -> np.ndarray:
    """The largest column of each row. A tie goes to the last."""
    out = np.empty(len(proba), np.int32)
    _winners([], as_reals(proba), out)
    return out


def digamma(x: np.ndarray) -> np.ndarray:
    """For x from 1e-30 to 1e30, to within 1e-12."""
    out = np.empty(x.shape)
    _digamma_kernel([], as_reals(x), out)
    return out


def logistic_sums(matrix: Sparse, own: np.ndarray, other: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """With a = own[row] and b = other[column], each row's sums of σ(ab) b, b² and log(1 + e^ab), as (3, rows)."""
    out = np.empty((matrix.rows, 3))
    _logistic([], *matrix, as_reals(own), as_reals(other), weights, out)
    return out.T

"""The arithmetic of one item's softmax and of one vote."""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor


@triton.jit
def _expm1(x: Tensor) -> Tensor:
    """For x up to 0. libdevice's does not run in Triton's interpreter."""
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))))))
    return tl.where(x > -0.35, series, tl.exp(x) - 1)


@triton.jit
def log1p(x: Tensor) -> Tensor:
    """log x = 2 atanh((x - 1) / (x + 1)), as a series where 1 + x would lose the digits of x."""
    s = x / (2 + x)
    return tl.where(x < 0.25, 2 * s * (1 + s * s * (1 / 3 + s * s * (1 / 5 + s * s * (1 / 7)))), tl.log(1 + x))


@triton.jit
def logits_of(
    class_logits: Tensor, row: Tensor, is_item: Tensor, first: Tensor,
    K: constexpr, CLASSES: constexpr, plane: Tensor = None, IS_BINARY: constexpr = False,
) -> tuple[Tensor, ...]:  # fmt: skip
    """(ITEMS, CLASSES): the class logits from `first` on, where they are, and which exist.

    They lie in rows, or else each class has a `plane` of that size. With IS_BINARY, class 0's is 0 and lies nowhere.
    """
    k = first + tl.arange(0, CLASSES)[None, :]
    index = row[:, None] * K + k if plane is None else row[:, None] + k.to(tl.int64) * plane
    inside = is_item[:, None] & (k < K) & (k >= IS_BINARY)
    return (tl.load(class_logits + index, inside, 0).to(tl.float32) + tl.where(k < K, 0, -float("inf")), index, inside)


@triton.jit
def softmax_terms(
    class_logits: Tensor, row: Tensor, is_item: Tensor,
    K: constexpr, CLASSES: constexpr, plane: Tensor = None, IS_BINARY: constexpr = False,
) -> tuple[Tensor, ...]:  # fmt: skip
    """Each item's top logit, and its sum of exp(z - top) less the top's own 1, which would swamp the rest.

    Every lane keeps that pair for the classes that it has seen, at one exp for each.
    """
    tops, _, _ = logits_of(class_logits, row, is_item, 0, K, CLASSES, plane, IS_BINARY)
    rests = tl.zeros_like(tops)
    for first in range(CLASSES, K, CLASSES):
        z, _, _ = logits_of(class_logits, row, is_item, first, K, CLASSES, plane)
        ratio = tl.where(z == -float("inf"), 0, tl.exp(-tl.abs(z - tops)))
        rests = tl.where(z > tops, (rests + 1) * ratio, rests + ratio)
        tops = tl.where(z > tops, z, tops)
    top = tl.max(tops, 1)
    is_top = tops == top[:, None]
    rest = tl.sum(tl.where(is_top, rests, (rests + 1) * tl.exp(tops - top[:, None])), 1)
    return top, rest + (tl.sum(is_top.to(tl.int32), 1) - 1)


@triton.jit
def sigmoids(x: Tensor) -> tuple[Tensor, ...]:
    """σ(x) and 1 - σ(x), each to full relative precision."""
    odds = tl.exp(-tl.abs(x))
    large = 1 / (1 + odds)
    return tl.where(x < 0, odds * large, large), tl.where(x < 0, large, odds * large)


@triton.jit
def power_and_gce(log_x: Tensor, q: Tensor) -> tuple[Tensor, ...]:
    """x^q and (1 - x^q) / q, or their limits where q is too small to divide by."""
    at_limit = q < 1e-20
    gce = tl.where(at_limit, -log_x, _expm1(q * log_x) * (-1 / tl.maximum(q, 1e-20)))
    return tl.where(at_limit, 1, tl.exp(q * log_x)), gce


@triton.jit
def log_add(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """log(exp(a) + exp(b)), and the share of each in that sum."""
    gap = tl.where(a == b, 0, a - b)
    first, second = sigmoids(gap)
    return tl.where(gap > 0, a, b) + log1p(tl.exp(-tl.abs(gap))), first, second


@triton.jit
def log_sigmoid(x: Tensor) -> Tensor:
    return tl.where(x > 0, 0, x) - log1p(tl.exp(-tl.abs(x)))


@triton.jit
def tgce_terms(log_p: Tensor, trust: Tensor, doubt: Tensor, q: Tensor, log_threshold: Tensor) -> tuple[Tensor, ...]:
    """The loss, its derivative by a, and the pull λ p^q. See `vote_terms` in `ops/tgce/cpu.py`."""
    power, g = power_and_gce(log_p, q)
    threshold_power, c = power_and_gce(log_threshold, q)
    gap = tl.where(threshold_power > 0.5, g - c, (threshold_power - power) * (1 / tl.maximum(q, 1e-20)))
    return tl.where(gap < 0, g - doubt * gap, c + trust * gap), trust * doubt * gap, trust * power


@triton.jit
def voted_gradient(shifted: Tensor, rest: Tensor, on_class: Tensor, on_others: Tensor) -> Tensor:
    """p * on_others - (1 - p) * on_class. For the top class, 1 - p comes from `rest` and keeps its digits."""
    exps = tl.exp(shifted)
    return (exps * on_others - tl.where(shifted == 0, rest, 1 + rest - exps) * on_class) / (1 + rest)

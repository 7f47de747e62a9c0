"""Operations on whole runs of reals in memory, of any length."""

from .jit import inline
from .memory import CACHE_LINE, Pointer, item_size, prefetch
from .simd import LANES, Vec, first_lanes, fma, full, load, store


@inline
def products(x: Pointer, y: Pointer, size: int) -> Vec:
    """The dot product, as far as one vector of partial sums."""
    body, sums = size & -LANES, full(x, 0)
    for i in range(0, body, LANES):
        sums = fma(load(x + i), load(y + i), sums)
    if body < size:
        tail = first_lanes(size - body)
        sums = fma(load(x + body, tail, 0), load(y + body, tail, 0), sums)
    return sums


@inline
def add_scaled(sums: Pointer, factor: float, x: Pointer, size: int) -> None:
    """sums += factor * x, where `sums` has room for a whole last vector."""
    body = size & -LANES
    for i in range(0, body, LANES):
        store(sums + i, fma(load(x + i), factor, load(sums + i)))
    if body < size:
        store(sums + body, fma(load(x + body, first_lanes(size - body), 0), factor, load(sums + body)))


@inline
def zero(sums: Pointer, size: int) -> None:
    """Zero a run that has room for a whole last vector."""
    for i in range(0, size, LANES):
        store(sums + i, full(sums, 0))


@inline
def copy(source: Pointer, target: Pointer, size: int) -> None:
    for i in range(0, size, LANES):
        mask = first_lanes(size - i)
        store(target + i, load(source + i, mask, 0), mask)


@inline
def prefetch_run(x: Pointer, size: int) -> None:
    for i in range(0, size, CACHE_LINE // item_size(x)):
        prefetch(x + i)


@inline
def sum_copies(first: Pointer, step: int, copies: int, size: int) -> None:
    """Add the later copies of a run of whole vectors to the first, in order."""
    for later in range(1, copies):
        for i in range(0, size, LANES):
            store(first + i, load(first + i) + load(first + (later * step + i)))

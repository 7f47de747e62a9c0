"""The scratch space of one thread: all the memory that the kernel uses."""

from typing import NamedTuple

import numpy as np

from ..runtime.jit import inline
from ..runtime.memory import CACHE_LINE, Pointer, address_of, pointer
from ..runtime.simd import LANES

SHORT_ROW = 32
TILE_ITEMS = 128
TILE_LOGITS = 4096
TILE_SLOTS = 1024  # unless one item has more


class Tile(NamedTuple):
    # For each logit
    exps: Pointer  # exp(z - top), in blocks of columns or in rows padded to whole vectors
    columns: Pointer  # z in blocks, and later its gradient
    pulls: Pointer  # minus the pull on each class, laid out like `exps`
    own_exps: Pointer  # for a loss whose votes read every class: blocks of `exps`, laid out anew
    own_pulls: Pointer  # and of `pulls`
    products: Pointer  # the terms of a run of votes' likelihoods
    staged_logits: Pointer  # "staged" arrays stand in for buffers of another type
    staged_d_class: Pointer
    # For each item
    bounds: Pointer  # its slots
    top: Pointer  # max z
    rest: Pointer  # the sum of its exps, less the top's 1
    log_sum: Pointer
    scale: Pointer
    d_top: Pointer
    staged_upstream: Pointer
    partial: Pointer  # two vectors each, on their way to being folded into numbers
    other_partial: Pointer
    # For each slot
    item: Pointer
    index: Pointer  # of the logit that it votes for, or of its annotator
    losses: Pointer
    pull: Pointer
    other_pull: Pointer  # a second part of it, as the loss sees fit
    leaning: Pointer  # of the crowd loss: the annotator's toward this answer,
    own: Pointer  # the part of the likelihood that comes from the class voted for,
    others: Pointer  # and the part from the rest
    staged_labels: Pointer
    staged_reliability: Pointer
    staged_weights: Pointer
    staged_d_reliability: Pointer
    row: Pointer  # one of the head's
    end: int


class Part(NamedTuple):
    """A tile's part of the call's arrays: in place, or staged."""

    items: int
    classes: int
    z: Pointer
    d_class: Pointer
    start: int  # its first slot
    slots: int
    labels: Pointer
    reliability: Pointer
    weights: Pointer
    d_reliability: Pointer


@inline
def padded(size: int) -> int:
    return (size + LANES - 1) & -LANES


@inline
def in_columns(classes: int) -> bool:
    return classes <= SHORT_ROW


@inline
def items_per_tile(classes: int) -> int:
    items = max(1, min(TILE_LOGITS // padded(classes), TILE_ITEMS))
    return items if items < LANES else items & -LANES


@inline
def _codes(space: Pointer) -> Pointer:
    return pointer(address_of(space), np.int32)


@inline
def lay_out(address: int, real: Pointer, items: int, classes: int, slots: int, width: int) -> Tile:
    """Cut a tile out of the memory at an address. From address 0, `end` is the size that it needs."""
    logit = items * padded(classes) + LANES * (LANES + 1)
    item, slot = padded(items) + 2 * LANES, padded(slots) + 2 * LANES
    a = pointer((address + CACHE_LINE - 1) & -CACHE_LINE, real)
    b = a + 8 * logit
    c = b + 7 * item
    d = c + 2 * LANES * item
    return Tile(
        a, a + logit, a + 2 * logit, a + 3 * logit, a + 4 * logit, a + 5 * logit, a + 6 * logit, a + 7 * logit,
        _codes(b), b + item, b + 2 * item, b + 3 * item, b + 4 * item, b + 5 * item, b + 6 * item,
        c, c + LANES * item,
        _codes(d), _codes(d + slot), d + 2 * slot, d + 3 * slot, d + 4 * slot, d + 5 * slot, d + 6 * slot, d + 7 * slot,
        _codes(d + 8 * slot), d + 9 * slot, d + 10 * slot, d + 11 * slot,
        d + 12 * slot,
        address_of(d + (12 * slot + padded(width))) + CACHE_LINE,
    )  # fmt: skip

"""What framework-neutral code may ask of an array, and of the framework that it belongs to."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

DType = Hashable  # a framework's own element type


class Array(Protocol):
    """An array of NumPy, JAX, torch or Keras. An operand is another array of its framework, or a number."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    def __array__(self) -> np.ndarray: ...
    def __getitem__(self, index: Any, /) -> "Array": ...
    def sum(self, axis: int, /) -> "Array": ...
    def __neg__(self) -> "Array": ...
    def __invert__(self) -> "Array": ...
    def __add__(self, other: Any, /) -> "Array": ...
    def __sub__(self, other: Any, /) -> "Array": ...
    def __mul__(self, other: Any, /) -> "Array": ...
    def __truediv__(self, other: Any, /) -> "Array": ...
    def __and__(self, other: Any, /) -> "Array": ...
    def __or__(self, other: Any, /) -> "Array": ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...


@dataclass(slots=True)
class Result:
    """An array that a kernel writes. The framework makes it."""

    shape: tuple[int, ...]
    dtype: DType  # or its name
    is_zeroed: bool = False
    like: Array | None = None  # an input of the same shape and type, from which torch makes one sooner


class Framework(NamedTuple):
    """A NumPy-like namespace, and the few operations that frameworks spell differently."""

    xp: ModuleType
    name_of: Callable[[Any], str]  # a type's name, such as "float32"
    cast: Callable[[Any, Any], Array]  # (x, a type or its name)
    sigmoid: Callable[[Any], Array]
    arange: Callable[[int, Any], Array]  # (size, an array on the device)
    take_rows: Callable[[Any, Any], Array]  # x[index]
    take_along_rows: Callable[[Any, Any], Array]
    items_of_slots: Callable[[Any, int], Array]  # (offsets, M) to (M,), with N for padding
    segment_sum: Callable[[Any, Any, int], Array]  # (values, segments, size) to (size,)
    strides: Callable[[Any], tuple[int, ...]] | None = None  # None if every array lies in C order
    shape: Callable[[Any], Any] = lambda x: x.shape  # as it is when the program runs


NUMPY = Framework(
    np,
    name_of=lambda dtype: dtype.name,
    cast=np.asarray,
    sigmoid=lambda x: 1 / (1 + np.exp(-x)),
    arange=lambda size, _: np.arange(size),
    take_rows=lambda x, index: x[index],
    take_along_rows=lambda x, index: np.take_along_axis(x, index, axis=1),
    items_of_slots=lambda offsets, slots: np.searchsorted(offsets[1:], np.arange(slots), side="right"),
    segment_sum=lambda values, segments, size: np.bincount(segments, values, size)[:size].astype(values.dtype),
    strides=lambda x: x.strides,
)


def as_numpy(name: str, values: object, order: Literal["C", "K"] = "C") -> np.ndarray:
    """An aligned array in the machine's byte order, which is how kernels read one. In order "C", it is contiguous."""
    if type(values) is np.ndarray and values.flags.carray and values.dtype.isnative:
        return values
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise TypeError(f"{name} is a masked array, whose mask would be lost: give a label of -1 for no vote")
    try:
        array = np.asarray(values, order=order)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{name} must be an array, not this {type(values).__name__}: {error}") from None
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))

"""One calling convention for every kernel, whether NumPy, torch or XLA calls it.

A kernel is a C function of one record of 64-bit words: some integers, then a `Buffer` for each input
and each output. It returns 0 or a `Fault`.
"""

import ctypes
import struct
import threading
from collections.abc import Sequence
from enum import IntEnum
from functools import cache, cached_property
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
from numba import types

from .buffers import BUFFER, FORMATS
from .jit import Function, c_function
from .memory import Pointer, pointer, record_at


class Fault(IntEnum):
    OFFSETS = 1
    LABELS = 2
    ANNOTATORS = 3
    SETTINGS = 4
    MEMORY = 5
    SIZE = 6
    ROWS = 7


MESSAGES = {
    Fault.OFFSETS: "offsets must start at 0, never fall, and end within the votes, with under 2^30 votes an item",
    Fault.LABELS: "labels must be below the number of classes",
    Fault.ANNOTATORS: "annotators must be from 0 to the number of annotators less one",
    Fault.SETTINGS: "q must be in [0, 1], and threshold in (0, 1)",
    Fault.MEMORY: "no memory is left for the kernel's scratch space",
    Fault.SIZE: "a batch must have under 2^31 votes, and a table under 2^31 rows",
    Fault.ROWS: "rows must be below the number of items in the votes",
}

ABSENT = (0, 0, 0)

_compiling = threading.RLock()


def raise_fault(fault: int) -> NoReturn:
    raise (MemoryError if fault == Fault.MEMORY else ValueError)(MESSAGES[Fault(fault)])


def reader(record: Any, start: int = 0) -> Function:
    """A function for a kernel to read a named tuple with, from some word on. Its fields are ints or buffers."""
    fields = [types.int64 if kind is int else BUFFER for kind in record.__annotations__.values()]
    return record_at(types.BaseTuple.from_types(fields, record), start)


def words_in(record: Any) -> int:
    return sum(1 if kind is int else len(ABSENT) for kind in record.__annotations__.values())


class Kernel:
    """A kernel that is compiled, or loaded from the cache, when it is first needed."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.name = function.__name__

    @cached_property
    def compiled(self) -> Any:
        with _compiling:
            return c_function(self._function, types.int64(types.CPointer(types.int64)))

    @cached_property
    def run_packed(self) -> Function:
        """As `run`, on the bytes of the words."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(self.compiled.address)

    @staticmethod
    def check(fault: int) -> None:
        if fault:
            raise_fault(fault)

    def run(self, words: Sequence[int]) -> int:
        """Run without the GIL. The caller keeps every array alive."""
        return self.run_packed(_packer(len(words))(*words))

    def __call__(self, integers: Sequence[int], *arrays: np.ndarray | None) -> int:
        """Run on C-contiguous NumPy arrays."""
        words = list(integers)
        for array in arrays:
            words += ABSENT if array is None else (_word_at(id(array) + _DATA).value, _format(array.dtype), array.size)
        return self.run(words)


def by_precision(name: str, run: Function) -> dict[str, Kernel]:
    """The kernels that call `run(record, real)`, by their arithmetic type, to which `real` is a null pointer."""

    def kernel(real: str) -> Kernel:
        # Numba would pickle a closure's values into the key of its cache. It leaves globals out.
        function = FunctionType(_entry.__code__, globals() | {"_run": run, "_real": getattr(np, real)})
        function.__name__ = f"{name}_{real}"
        return Kernel(function)

    return {real: kernel(real) for real in ("float32", "float64")}


_run: Function
_real: type


def _entry(record: Pointer) -> int:
    return _run(record, pointer(0, _real))  # noqa: F821


# PyArray_DATA, which NumPy's ABI fixes as the first field of an array. `array.ctypes.data` takes
# seven times as long, which would be most of a small call.
_DATA = object.__basicsize__
_word_at = ctypes.c_int64.from_address


@cache
def _packer(words: int) -> Function:
    return struct.Struct(f"{words}q").pack


@cache
def _format(dtype: np.dtype) -> int:
    return FORMATS[dtype.name]

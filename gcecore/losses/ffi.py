"""Calling the Numba kernels from JAX, through XLA's foreign function interface. Numba loads on first use."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NoReturn

import jax

from gcecore_kernels.arrays import Result
from gcecore_kernels.call import FIRST_DERIVATIVES_ONLY
from gcecore_kernels.op import Backend

if TYPE_CHECKING:
    from gcecore_kernels.cpu.runtime.kernel import Kernel

_TARGET = "gcecore"


@cache
def _refusal() -> str | None:
    """Register the handler. Returns XLA's reason, if it refuses."""
    from gcecore_kernels.cpu.runtime import xla

    jax.devices("cpu")  # with the client started, a refusal is raised here and not in some later call
    try:
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(xla.handler.ctypes), platform="cpu", api_version=1)
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    return None


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"XLA refused gcecore's CPU kernels, so the slower reference runs instead: {reason}", stacklevel=5)


def device() -> str:
    """The kind of JAX's default platform. Off the CPU, "auto" is the reference, which XLA compiles."""
    return "cpu" if jax.default_backend() == "cpu" else "xla"


def usable(chosen: Backend, asked: Backend) -> Backend:
    """The chosen back end, unless XLA refuses it."""
    if chosen == "numba" and (reason := _refusal()):
        if asked == "numba":
            raise RuntimeError(f"XLA refused gcecore's CPU kernels; use backend='reference'. {reason}")
        _warn_once(reason)
        return "reference"
    return chosen


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def opaque(function: Callable[..., Sequence[jax.Array]], *operands: jax.Array) -> Sequence[jax.Array]:
    """Call a kernel, which JAX cannot look into to differentiate."""
    return function(*operands)


@opaque.defjvp
def _refuse_derivative(*_: object) -> NoReturn:
    raise NotImplementedError(FIRST_DERIVATIVES_ONLY)


def run(
    kernel: "Kernel",
    integers: Sequence[int],
    buffers: Sequence[jax.Array | Result | None],
    in_place: Sequence[int] = (),
) -> list[jax.Array | None]:
    """Run a kernel. Returns its buffers, with each `Result` made and those at the places `in_place` updated."""
    from gcecore_kernels.cpu.runtime import xla

    operands = {place: x for place, x in enumerate(buffers) if not (x is None or isinstance(x, Result))}
    results = {
        place: x for place, x in enumerate(buffers) if x is not None and (isinstance(x, Result) or place in in_place)
    }
    function = jax.ffi.ffi_call(
        _TARGET,
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results.values()],
        vmap_method="sequential",
        input_output_aliases={list(operands).index(place): list(results).index(place) for place in in_place},
    )
    attribute = xla.attribute_for(kernel, integers, len(buffers), [*operands, *results])
    made = operands | dict(zip(results, opaque(partial(function, call=attribute), *operands.values()), strict=True))
    return [made.get(place) for place in range(len(buffers))]

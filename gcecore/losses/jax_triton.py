"""Running the Triton kernels from JAX, through jax-triton."""

from collections.abc import Sequence
from functools import partial

import jax

from gcecore_kernels.arrays import Result

from ..extras import needing
from .ffi import opaque

with needing("jax-triton"):
    import jax_triton


def run(
    kernel: object, programs: int, arguments: Sequence[jax.Array | int], results: Sequence[Result], **constants: object
) -> Sequence[jax.Array]:
    """The integers of a call follow its arrays, and are fixed when it is traced."""
    arrays, integers = ([x for x in arguments if isinstance(x, int) == kind] for kind in (False, True))
    constants.pop("maxnreg", None)  # jax-triton has no such option
    call = partial(
        jax_triton.triton_call,
        kernel=kernel,
        grid=programs,
        out_shape=[jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results],
        zeroed_outputs=tuple(place for place, result in enumerate(results) if result.is_zeroed),
        **constants,
    )
    return opaque(lambda *arrays: call(*arrays, *integers), *arrays)

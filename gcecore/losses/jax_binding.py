"""Binding any operation to JAX."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import ArrayLike

from gcecore_kernels import reference, values
from gcecore_kernels.arranging import arrange
from gcecore_kernels.arrays import Framework, as_numpy
from gcecore_kernels.axes import PLAIN, Axes, check_votes, fit, is_plain, shapes_in
from gcecore_kernels.call import (
    Call,
    Plan,
    cached_plan,
    choose_backend,
    coerce,
    gradient_waits,
    make_call,
    reduction_code,
    shapes_of,
)
from gcecore_kernels.op import (
    ANNOTATORS,
    CLASS_LOGITS,
    LABELS,
    OFFSETS,
    THRESHOLD,
    Backend,
    Op,
    Q,
    Reduction,
    Signature,
)

from . import ffi

Arrays = Sequence[jax.Array | None]

JAX = Framework(
    jnp,
    name_of=lambda dtype: dtype.name,
    cast=jnp.asarray,
    sigmoid=jax.nn.sigmoid,
    arange=lambda size, _: jnp.arange(size),
    take_rows=lambda x, index: x[index],
    take_along_rows=lambda x, index: jnp.take_along_axis(x, index, axis=1),
    items_of_slots=lambda offsets, slots: jnp.zeros(slots, offsets.dtype).at[offsets[1:]].add(1, mode="drop").cumsum(),
    segment_sum=jax.ops.segment_sum,
)


def as_array(name: str, x: ArrayLike | None) -> jax.Array | np.ndarray | None:
    """An array that keeps its integer type, so that a value is checked before it could wrap round."""
    return x if x is None or isinstance(x, jax.Array) else as_numpy(name, x)


def planned(signature: Signature, arguments: Sequence[ArrayLike | None]) -> tuple[Plan, list[Any]]:
    arrays = [as_array(declared.name, x) for declared, x in zip(signature.inputs, arguments, strict=True)]
    canonical = partial(jax.dtypes.canonicalize_dtype, allow_extended_dtype=True)
    dtypes = tuple(None if x is None else canonical(x.dtype) for x in arrays)
    return cached_plan(JAX, signature, dtypes, canonical(float).name, canonical(int).name), arrays


def _can_see(*arrays: object) -> bool:
    """Whether the host can read all these now, without waiting for an accelerator."""
    return not any(isinstance(x, jax.core.Tracer) or (isinstance(x, jax.Array) and not _on_this_cpu(x)) for x in arrays)


def _on_this_cpu(array: jax.Array) -> bool:
    return array.is_fully_addressable and next(iter(array.devices())).platform == "cpu"


def _are_visible_codes(*arrays: Any) -> bool:
    return _can_see(*arrays) and all(x is None or x.dtype.kind in "biu" for x in arrays)


def check_visible_votes(labels: Any, offsets: Any, classes: int, annotators: Any, rows: int) -> None:
    arrays = labels, offsets, annotators
    if _are_visible_codes(*arrays):
        labels, offsets, annotators = jax.tree.map(np.asarray, arrays)
        values.check_votes(labels, offsets, classes, annotators, rows)


def check_visible_rows(rows: Any, items: int) -> None:
    if _are_visible_codes(rows):
        values.check_rows(np.asarray(rows), items)


def narrow(x: Any) -> Any:
    """Saturate NumPy's 64-bit integers where JAX would wrap them round into 32 bits."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.itemsize == 8:
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return x.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return x


def evaluate(
    op: Op, arguments: Sequence[ArrayLike | None], reduction: Reduction, backend: Backend, axes: Axes = PLAIN
) -> jax.Array:
    """An operation's loss, from one argument for each of its inputs."""
    plan, arrays = planned(op, arguments)
    if not is_plain(arrays, axes):
        axes = axes._replace(class_weights=as_array("class_weights", axes.class_weights))
        fit(op, shapes_in(arrays, axes), axes.axis, axes.binary)
        reduction_code(reduction), choose_backend(backend, "")  # they are about to be keys
        _check_settings(arrays)
        if _are_visible_codes(*arrays[LABELS : ANNOTATORS + 1]):
            check_votes(op, arrays, axes, np.asarray)
        options = op, plan, reduction, backend, axes._replace(class_weights=None)
        return _on_any_axes(*options, [narrow(x) for x in arrays], axes.class_weights)
    call = make_call(op, plan, shapes_of(arrays), reduction, backend, ffi.device())
    _check_settings(arrays)
    if picks := op.has_picks and op.split(arrays)[3]:
        check_visible_rows(picks.rows, len(arrays[OFFSETS]) - 1)
    else:
        check_visible_votes(arrays[LABELS], arrays[OFFSETS], call.classes, arrays[ANNOTATORS], call.annotators)
    return _loss(call._replace(backend=ffi.usable(call.backend, backend)), plan, [narrow(x) for x in arrays])


def _check_settings(arrays: Arrays) -> None:
    settings = arrays[Q], arrays[THRESHOLD]
    values.check_settings(*(np.asarray(x) if x is not None and _can_see(x) else None for x in settings))


@partial(jax.jit, static_argnums=range(5), inline=True)
def _on_any_axes(
    op: Op, plan: Plan, reduction: Reduction, backend: Backend, axes: Axes, given: Arrays, class_weights: Any
) -> jax.Array:
    """Outside a jitted function, each reshape would be a copy."""
    arranged = arrange(JAX, op, plan, given, axes._replace(class_weights=class_weights), reduction, backend)
    plan, arrays = planned(arranged.op, arranged.arguments)
    call = make_call(arranged.op, plan, shapes_of(arrays), reduction, backend, ffi.device())
    return arranged.shaped(jnp, _loss(call._replace(backend=ffi.usable(call.backend, backend)), plan, arrays))


@partial(jax.jit, static_argnums=(0, 1), inline=True)
def _loss(call: Call, plan: Plan, given: Arrays) -> jax.Array:
    arrays = coerce(JAX, plan, given)
    return _reference(call, arrays) if call.backend == "reference" else _fused(call, gradient_waits(call, plan), arrays)


def _reference(call: Call, arrays: Arrays) -> jax.Array:
    return cast(jax.Array, reference.loss(JAX, call, arrays))


def _launch(call: Call, arrays: Arrays, wanted: Sequence[int], upstream: jax.Array | None) -> tuple[jax.Array, Arrays]:
    run = ffi.run
    if call.backend == "triton":
        from .jax_triton import run  # type: ignore[assignment]

    loss, gradients, _ = call.op.kernel(call.backend).launch(run, call, arrays, wanted, upstream)
    return loss, gradients


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _fused(call: Call, waits: bool, arrays: Arrays) -> jax.Array:
    return _launch(call, arrays, (), None)[0]


def _split_places(call: Call, places: Sequence[int]) -> tuple[list[int], list[int]]:
    """The gradients that a kernel makes, and those that it leaves to the reference since few people ask for them."""
    fused = [place for place in places if call.op.inputs[place].takes_gradient]
    return sorted({CLASS_LOGITS, *fused}), [place for place in places if call.op.inputs[place].kind == "constants"]


def _forward(call: Call, waits: bool, primals: Sequence[CustomVJPPrimal | None]) -> tuple[jax.Array, object]:
    arrays = [None if x is None else x.value for x in primals]
    perturbed = {place: None for place, x in enumerate(primals) if x and x.perturbed}  # keys stay static
    loss, gradients = _launch(call, arrays, () if waits else _split_places(call, list(perturbed))[0], None)
    return loss, (arrays, gradients, perturbed)


def _backward(
    call: Call, waits: bool, saved: tuple[Arrays, Arrays, dict[int, None]], upstream: jax.Array
) -> tuple[Arrays | None]:
    arrays, gradients, perturbed = saved
    if isinstance(upstream, SymbolicZero):
        return (None,)
    fused, constants = _split_places(call, list(perturbed))
    if waits:
        results = list(_launch(call, arrays, fused, upstream)[1])
    else:
        results = jax.tree.map(lambda d: (d.astype(upstream.dtype) * upstream).astype(d.dtype), list(gradients))
    for place in constants:
        _, pull_back = jax.vjp(
            lambda x, at=place: _reference(call, [*arrays[:at], x, *arrays[at + 1 :]]), arrays[place]
        )
        [results[place]] = pull_back(upstream)
    return (results,)


_fused.defvjp(_forward, _backward, symbolic_zeros=True)

"""Adam for a table with a row for each annotator, at a cost that does not depend on how many there are."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from gcecore_kernels.call import choose_backend, coerce, measure, shapes_of
from gcecore_kernels.cpu.row_adam import KERNELS, UPDATE, Update
from gcecore_kernels.op import Backend

from ..losses import ffi
from ..losses.jax_binding import JAX, as_array, check_visible_votes, narrow, planned

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Table(NamedTuple):
    values: jax.Array  # (R, D)
    moments: jax.Array  # (R, 2, D): a row's two moments lie together, to be fetched together

    @staticmethod
    def zeros(rows: int, width: int) -> "Table":
        return Table(jnp.zeros((rows, width), jnp.float32), jnp.zeros((rows, 2, width), jnp.float32))


def row_adam(
    table: Table,
    sources: jax.Array,
    coefficients: jax.Array | None,
    annotators: jax.Array,
    labels: jax.Array,
    *,
    offsets: jax.Array | None = None,
    step: ArrayLike,
    learning_rate: ArrayLike,
    decays: jax.Array | None = None,
    backend: Backend = "auto",
) -> Table:
    """One Adam step on the rows that have a vote in the batch. The others and their moments are not touched.

    A vote on item n adds coefficient * sources[n] + decay * row to its annotator's gradient. For
    `linear_tgce_loss`, the sources are `hidden`, and the coefficients are the gradient by `extra_logits`.
    The update is in place when the table is donated, or carried by a loop.

    Args:
        coefficients, annotators, labels, decays: one entry a vote, in either layout of the losses.
        step: the number of this step, from 1.
    """
    if not isinstance(table, Table):
        raise TypeError(f"table must be a Table, not {type(table).__name__}")
    settings = _settings(step, learning_rate)
    plan, arrays = planned(UPDATE, Update(sources, labels, offsets, annotators, coefficients, decays, *table, settings))
    sizes, given = measure(plan, shapes_of(arrays)), Update(*arrays)
    if given.values.dtype != plan.real:
        raise TypeError(f"the table's values must be float32 or float64, not {given.values.dtype}")
    check_visible_votes(given.labels, given.offsets, 2**31, given.annotators, sizes["R"])
    update = Update[jax.Array]._make(coerce(JAX, plan, jax.tree.map(jnp.asarray, [narrow(x) for x in arrays])))
    if ffi.usable(choose_backend(backend, ffi.device()), backend) != "numba":
        return _reference(update)
    in_place = [Update._fields.index(name) for name in Table._fields]
    buffers = ffi.run(KERNELS[plan.real], (sizes["N"], sizes["R"], sizes["D"]), update, in_place)
    return Table._make(buffers[place] for place in in_place)


def _settings(step: ArrayLike, learning_rate: ArrayLike) -> jax.Array:
    for name, given in (("step", step), ("learning_rate", learning_rate)):
        if (x := as_array(name, given)) is None or x.shape or x.dtype.kind not in "iuf":
            raise TypeError(f"{name} must be a single number, not this {type(given).__name__}")
    step = jnp.asarray(step, float)
    size = learning_rate * jnp.sqrt(-jnp.expm1(step * math.log(BETA2))) / -jnp.expm1(step * math.log(BETA1))
    return jnp.array([size, BETA1, BETA2, EPSILON])


def _reference(update: Update[jax.Array]) -> Table:
    sources, labels, offsets, annotators, coefficients, decays, values, moments, settings = update
    slots, end = labels.size, len(values)  # a row past the end is dropped
    items = jnp.arange(slots) // labels.shape[1] if offsets is None else JAX.items_of_slots(offsets, slots)
    annotators = jnp.where((labels.ravel() >= 0) & (items < len(sources)), annotators.ravel(), end)
    rows, groups = jnp.unique(annotators, return_inverse=True, size=min(slots, end + 1), fill_value=end)
    parts = sources[items] if coefficients is None else coefficients.reshape(-1, 1) * sources[items]
    if decays is not None:
        parts += decays.reshape(-1, 1) * values[annotators]
    gradient = jax.ops.segment_sum(parts, groups, len(rows))
    mean = BETA1 * moments[rows, 0] + (1 - BETA1) * gradient
    variance = BETA2 * moments[rows, 1] + (1 - BETA2) * gradient**2
    values = values.at[rows].add(-settings[0] * mean / (jnp.sqrt(variance) + EPSILON), mode="drop")
    return Table(values, moments.at[rows].set(jnp.stack([mean, variance], 1), mode="drop"))

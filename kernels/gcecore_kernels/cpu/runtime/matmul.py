"""The product of two matrices, on one thread. A BLAS would bring threads of its own, and sums that depend on them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import Function, Site, outline, primitive
from .memory import Pointer
from .simd import LANES

ROWS = 4  # of the block of sums that stays in registers
VECTORS = 4 if LANES == 16 else 3  # across it: AVX-512 has 32 registers, and AVX2 16
DEPTH = 96  # rows of b at a time, so that their part under a block stays in the L1 cache


def _block(lanes: int, vectors: int) -> Function:
    @primitive(types.void)
    def add_block(
        site: Site, a: Any, row_step: Any, depth_step: Any, b: Any, b_step: Any, depth: Any, *out: Any
    ) -> None:
        builder, (target, target_step) = site.builder, out
        kind = ir.VectorType(site.context.get_value_type(site.signature.args[0].dtype), lanes)

        def at(base: Any, row: Any, step: Any, column: int = 0) -> Any:
            return builder.gep(base, [builder.add(builder.mul(row, step), step.type(column * lanes))])

        def vector_at(*place: Any) -> Any:
            return builder.bitcast(at(*place), kind.as_pointer())

        zero, first_lane = ir.Constant(kind, None), ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        sums = {(i, j): cgutils.alloca_once_value(builder, zero) for i in range(ROWS) for j in range(vectors)}
        with cgutils.for_range(builder, depth) as loop:
            row = [builder.load(vector_at(b, loop.index, b_step, j), align=1) for j in range(vectors)]
            for i in range(ROWS):
                number = builder.load(at(at(a, depth.type(i), row_step), loop.index, depth_step))
                factor = builder.shuffle_vector(
                    builder.insert_element(zero, number, ir.IntType(32)(0)), zero, first_lane
                )
                for j, x in enumerate(row):
                    product = builder.fmul(factor, x, flags=["contract"])
                    builder.store(builder.fadd(product, builder.load(sums[i, j]), flags=["contract"]), sums[i, j])
        for (i, j), total in sums.items():
            place = vector_at(target, depth.type(i), target_step, j)
            builder.store(builder.fadd(builder.load(place, align=1), builder.load(total)), place, align=1)

    return add_block


_wide, (_single, _of_8, _of_4, _of_2) = _block(LANES, VECTORS), (_block(lanes, 1) for lanes in (LANES, 8, 4, 2))


@outline
def add_product(
    a: Pointer, row_step: int, depth_step: int, b: Pointer, b_step: int, out: Pointer, out_step: int,
    rows: int, depth: int, width: int,
) -> None:  # fmt: skip
    """out[i, :] += Σ_d a[i, d] b[d, :]. The rows are rounded up to whole `ROWS`, and the width is a `row_width`."""
    for first in range(0, depth, DEPTH):
        column, count = 0, min(DEPTH, depth - first)
        while column < width:
            span = VECTORS * LANES if width - column >= VECTORS * LANES else min(width, LANES)
            part = b + (first * b_step + column)
            for i in range(0, rows, ROWS):
                factors, target = a + (i * row_step + first * depth_step), out + (i * out_step + column)
                if span > LANES:
                    _wide(factors, row_step, depth_step, part, b_step, count, target, out_step)
                elif span == LANES:
                    _single(factors, row_step, depth_step, part, b_step, count, target, out_step)
                elif span == 8:
                    _of_8(factors, row_step, depth_step, part, b_step, count, target, out_step)
                elif span == 4:
                    _of_4(factors, row_step, depth_step, part, b_step, count, target, out_step)
                else:
                    _of_2(factors, row_step, depth_step, part, b_step, count, target, out_step)
            column += span

"""Explicit SIMD vectors for Numba: `LANES` numbers in a value, with arithmetic, masks and memory access.

LLVM's loop vectoriser gives up on short rows, ragged loops and exp, so the kernels say what they mean.
These are LLVM's portable vector operations: it picks the instructions for whichever CPU it runs on.
A scalar that meets a vector is converted to the vector's element type and repeated.
"""

import operator
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import models, register_model

from .jit import Function, Site, define, inline, primitive

Vec = Any  # a vector, inside a kernel

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8

_I32 = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of a vector. A mask is a vector of booleans."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


_MASK, _INDEX = Vector(types.boolean), Vector(types.int32)


def _first_vector(*kinds: Any) -> Vector | None:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _pointee(pointer: Any, *_: Any) -> Vector:
    return Vector(pointer.dtype)


def _indices(values: Any) -> Any:
    values = list(values)
    return ir.Constant(ir.VectorType(_I32, len(values)), values)


def _operands(site: Site, values: Any, kind: Any = None) -> list[Any]:
    """The trailing arguments of a call as vectors of one type."""
    kinds = site.signature.args[-len(values) :]
    kind = kind or _first_vector(*kinds)
    blank = ir.Constant(site.context.get_value_type(kind), ir.Undefined)

    def repeat(value: Any, source: Any) -> Any:
        one = site.builder.insert_element(blank, site.context.cast(site.builder, value, source, kind.dtype), _I32(0))
        return site.builder.shuffle_vector(one, blank, _indices([0] * LANES))

    return [value if source == kind else repeat(value, source) for value, source in zip(values, kinds, strict=True)]


def _is_real(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _suffix(kind: Any) -> str:
    return f"v{LANES}{kind.element.intrinsic_name}"


# Arithmetic

_MIXED = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]


def _arithmetic(keys: Any, on_reals: str | None, on_integers: str | None) -> None:
    def emit(site: Site, *values: Any) -> Any:
        a, b = _operands(site, values)
        return getattr(site.builder, str(on_reals if _is_real(a) else on_integers))(a, b)

    for key in keys:
        define(key, _first_vector, emit, *_MIXED)


def _comparison(key: Any, symbol: str) -> None:
    def emit(site: Site, *values: Any) -> Any:
        a, b = _operands(site, values)
        return (site.builder.fcmp_ordered if _is_real(a) else site.builder.icmp_signed)(symbol, a, b)

    define(key, lambda *kinds: _first_vector(*kinds) and _MASK, emit, *_MIXED)


_arithmetic([operator.add, operator.iadd], "fadd", "add")
_arithmetic([operator.sub, operator.isub], "fsub", "sub")
_arithmetic([operator.mul, operator.imul], "fmul", "mul")
_arithmetic([operator.truediv], "fdiv", None)
_arithmetic([operator.and_], None, "and_")
_arithmetic([operator.or_, operator.ior], None, "or_")
_arithmetic([operator.lshift], None, "shl")
_arithmetic([operator.rshift], None, "ashr")
_comparison(operator.lt, "<")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")
_comparison(operator.eq, "==")
define(operator.neg, _first_vector, lambda site, x: site.builder.fneg(x), [Vector])
define(abs, _first_vector, lambda site, x: site.call(f"llvm.fabs.{_suffix(x.type)}", x.type, x), [Vector])


@primitive(_first_vector)
def fma(site: Site, *abc: Any) -> Any:
    """a * b + c, with one rounding where the CPU can."""
    return site.call(f"llvm.fmuladd.{_suffix(site.result)}", site.result, *_operands(site, abc))


@primitive(lambda _, *kinds: _first_vector(*kinds))
def where(site: Site, mask: Any, *choices: Any) -> Any:
    return site.builder.select(mask, *_operands(site, choices))


def _sum(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select((builder.fcmp_ordered if _is_real(a) else builder.icmp_signed)(">", a, b), a, b)


@primitive(_first_vector)
def maximum(site: Site, *ab: Any) -> Any:
    """The larger of a and b, and b if either is NaN: one instruction on x86."""
    return _larger(site.builder, *_operands(site, ab))


@primitive(_first_vector)
def sqrt(site: Site, x: Any) -> Any:
    return site.call(f"llvm.sqrt.{_suffix(x.type)}", x.type, x)


# Making and converting


@primitive(lambda like, _: Vector(like.dtype))
def full(site: Site, _: Any, value: Any) -> Any:
    """`full(like, value)`: the value in every lane, in the element type of a pointer or vector."""
    return _operands(site, [value], site.signature.return_type)[0]


@primitive(_INDEX)
def lane_numbers(_: Site) -> Any:
    return _indices(range(LANES))


@primitive(_MASK)
def first_lanes(site: Site, count: Any) -> Any:
    """The mask of the first `count` lanes: all of them if there are fewer."""
    limit = site.context.get_constant(site.signature.args[0], LANES)
    count = site.builder.select(site.builder.icmp_signed("<", count, limit), count, limit)
    return site.builder.icmp_signed("<", _indices(range(LANES)), *_operands(site, [count], _INDEX))


@primitive(lambda _, like: Vector(like.dtype))
def convert(site: Site, x: Any, _: Any) -> Any:
    """`convert(x, like)`: the values of x in the element type of a pointer, vector or NumPy type."""
    source, target = site.signature.args[0].dtype, site.signature.return_type.dtype
    if source == target:
        return x
    if _is_real(x) and not isinstance(target, types.Float):
        name = "fptosi"
    elif _is_real(x):
        name = "fpext" if source.bitwidth < target.bitwidth else "fptrunc"
    elif isinstance(target, types.Float):
        name = "sitofp" if source.signed else "uitofp"
    else:
        name = "sext" if source.bitwidth < target.bitwidth else "trunc"
    return getattr(site.builder, name)(x, site.result)


@primitive(lambda x: Vector(getattr(types, f"{'int' if x.dtype in types.real_domain else 'float'}{x.dtype.bitwidth}")))
def reinterpret(site: Site, x: Any) -> Any:
    """The bits of reals as integers, or of integers as reals."""
    return site.builder.bitcast(x, site.result)


@primitive(Vector(types.float32))
def from_float16(site: Site, bits: Any) -> Any:
    return site.builder.fpext(site.builder.bitcast(bits, ir.VectorType(ir.HalfType(), LANES)), site.result)


@primitive(Vector(types.int16))
def to_float16(site: Site, x: Any) -> Any:
    return site.builder.bitcast(site.builder.fptrunc(x, ir.VectorType(ir.HalfType(), LANES)), site.result)


# Memory. A lane that its mask leaves out is never touched.


def vector_at(site: Site, pointer: Any) -> Any:
    """For primitives whose first argument is a pointer: an LLVM pointer like it, as one to a vector."""
    element = site.context.get_value_type(site.signature.args[0].dtype)
    return site.builder.bitcast(pointer, ir.VectorType(element, LANES).as_pointer())


def _is_whole(site: Site, mask: Any) -> Any:
    return site.builder.icmp_signed("==", site.builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(LANES)(-1))


@primitive(_pointee)
def load(site: Site, pointer: Any, *masking: Any) -> Any:
    """`load(pointer)`, or `load(pointer, mask, fill)`."""
    if not masking:
        return site.builder.load(vector_at(site, pointer), align=1)
    mask, fill = masking[0], *_operands(site, masking[1:], site.signature.return_type)
    builder, name = site.builder, f"llvm.masked.load.{_suffix(site.result)}.p0"
    if LANES == 16 or site.signature.args[0].dtype.bitwidth >= 32:
        return site.call(name, site.result, vector_at(site, pointer), _I32(1), mask, fill)
    with builder.if_else(_is_whole(site, mask), likely=True) as (whole, part):  # masked, these come one by one
        with whole:
            plain = load(site, pointer), builder.block
        with part:
            masked = site.call(name, site.result, vector_at(site, pointer), _I32(1), mask, fill), builder.block
    result = builder.phi(site.result)
    for value, block in (plain, masked):
        result.add_incoming(value, block)
    return result


@primitive(types.void)
def store(site: Site, pointer: Any, x: Any, mask: Any = None) -> Any:
    if mask is None:
        return site.builder.store(x, vector_at(site, pointer), align=1)
    builder, name = site.builder, f"llvm.masked.store.{_suffix(x.type)}.p0"
    if LANES == 16:
        return site.call(name, ir.VoidType(), x, vector_at(site, pointer), _I32(1), mask)
    # Before AVX-512, AMD's masked store takes as long as a dozen plain ones.
    with builder.if_else(_is_whole(site, mask), likely=True) as (whole, part):
        with whole:
            store(site, pointer, x)
        with part:
            site.call(name, ir.VoidType(), x, vector_at(site, pointer), _I32(1), mask)
    return None


def _part(lanes: int) -> tuple[Function, Function]:
    """Functions that load and store the first few lanes alone: one narrow instruction, and no mask."""

    def at(site: Site, pointer: Any, whole: Any) -> Any:
        return site.builder.bitcast(pointer, ir.VectorType(whole.element, lanes).as_pointer())

    @primitive(_pointee)
    def load_part(site: Site, pointer: Any) -> Any:
        x = site.builder.load(at(site, pointer, site.result), align=1)
        return shuffle(site, x, ir.Constant(x.type, None), (min(lane, lanes) for lane in range(LANES)))

    @primitive(types.void)
    def store_part(site: Site, pointer: Any, x: Any) -> Any:
        first = shuffle(site, x, x, range(lanes))
        return site.builder.store(first, at(site, pointer, x.type), align=1)

    return load_part, store_part


(_load_2, _store_2), (_load_4, _store_4), (_load_8, _store_8) = map(_part, (2, 4, 8))


@inline
def row_width(size: int) -> int:
    """What a row is padded to: 2, 4, 8, or whole vectors."""
    return 2 if size <= 2 else 4 if size <= 4 else 8 if size <= 8 else (size + LANES - 1) & -LANES


@inline
def load_row(pointer: Any, width: int) -> Vec:
    """A vector of a padded row. Lanes past a narrow one are 0."""
    if width >= LANES:
        return load(pointer)
    return _load_8(pointer) if width == 8 else _load_4(pointer) if width == 4 else _load_2(pointer)


@inline
def store_row(pointer: Any, x: Vec, width: int) -> None:
    if width >= LANES:
        store(pointer, x)
    elif width == 8:
        _store_8(pointer, x)
    elif width == 4:
        _store_4(pointer, x)
    else:
        _store_2(pointer, x)


@primitive(_pointee)
def gather(site: Site, pointer: Any, index: Any) -> Any:
    """`gather(pointer, index)`: pointer[index[lane]] in each lane, where `index` points to integers.

    Plain loads, since the gather instruction is slower on AMD and on Intel with current microcode.
    """
    builder, result = site.builder, ir.Constant(site.result, ir.Undefined)
    size = site.signature.args[1].dtype.bitwidth // 8
    for lane in map(_I32, range(LANES)):
        at = builder.load_atomic(builder.gep(index, [lane]), "unordered", size)  # stays a scalar load
        result = builder.insert_element(result, builder.load(builder.gep(pointer, [at])), lane)
    return result


# Across lanes


@primitive(lambda x, _: x)
def permute(site: Site, x: Any, index: Any) -> Any:
    """x[index[lane]] in each lane.

    LLVM knows the portable form as one instruction, but not when the index is the same all through a loop.
    """
    if "+avx2" in _FEATURES and x.type.element == ir.FloatType():
        return site.call("llvm.x86.avx2.permps" if LANES == 8 else "llvm.x86.avx512.permvar.sf.512", x.type, x, index)
    builder, result = site.builder, ir.Constant(x.type, ir.Undefined)
    for lane in map(_I32, range(LANES)):
        result = builder.insert_element(result, builder.extract_element(x, builder.extract_element(index, lane)), lane)
    return result


def shuffle(site: Site, a: Any, b: Any, lanes: Any) -> Any:
    """For primitives: the given lanes of a followed by b."""
    return site.builder.shuffle_vector(a, b, _indices(lanes))


@primitive(lambda x: x)
def lower_half(site: Site, x: Any) -> Any:
    """x, with zeros in the upper half of its lanes."""
    return shuffle(site, x, ir.Constant(x.type, None), (lane + LANES * (2 * lane >= LANES) for lane in range(LANES)))


@primitive(lambda x: x)
def sums_of_other_lanes(site: Site, x: Any) -> Any:
    """In each lane, the sum of all the others. Nothing is subtracted, so a large lane swamps no small one."""
    others = ir.Constant(x.type, None)
    for step in range(LANES.bit_length() - 1):
        partner = shuffle(site, x, x, (lane ^ 1 << step for lane in range(LANES)))
        others, x = site.builder.fadd(others, partner), site.builder.fadd(x, partner)
    return others


@primitive(lambda x, _: x)
def running_sums(site: Site, x: Any, keys: Any) -> Any:
    """In each lane, the sum up to it of the run of lanes that share its key."""
    builder = site.builder
    for step in (1 << power for power in range(LANES.bit_length() - 1)):
        earlier = range(LANES - step, 2 * LANES - step)
        is_same = builder.icmp_signed("==", keys, shuffle(site, _indices([-1] * LANES), keys, earlier))
        x = builder.select(is_same, builder.fadd(x, shuffle(site, x, x, earlier)), x)
    return x


@primitive(types.int64)
def count(site: Site, mask: Any) -> Any:
    bits = site.builder.zext(site.builder.bitcast(mask, ir.IntType(LANES)), site.result)
    return site.builder.ctpop(bits)


def _fold(combine: Function) -> Function:
    @primitive(_pointee)
    def fold(site: Site, pointer: Any) -> Any:
        builder, start = site.builder, vector_at(site, pointer)
        vectors = [builder.load(builder.gep(start, [_I32(i)]), align=1) for i in range(LANES)]
        run = 1  # each step halves the number of vectors, and interleaves runs twice as long
        while len(vectors) > 1:
            low = [lane - run + LANES if lane & run else lane for lane in range(LANES)]
            halves = low, [lane + run for lane in low]
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [combine(builder, *(shuffle(site, a, b, half) for half in halves)) for a, b in pairs]
            run *= 2
        return vectors[0]

    return fold


# Reduce `LANES` vectors in memory together: lane i of the result comes from vector i.
# That takes three instructions a vector, where reducing each alone takes eight.
fold_sums = _fold(_sum)
fold_maxima = _fold(_larger)


def _reduction(combine: Function) -> Function:
    @primitive(lambda x: x.dtype)
    def reduce(site: Site, x: Any) -> Any:
        for step in reversed(range(LANES.bit_length() - 1)):
            x = combine(site.builder, x, shuffle(site, x, x, (lane ^ 1 << step for lane in range(LANES))))
        return site.builder.extract_element(x, _I32(0))

    return reduce


# Reduce one vector to a number, in a fixed order.
total, greatest = _reduction(_sum), _reduction(_larger)

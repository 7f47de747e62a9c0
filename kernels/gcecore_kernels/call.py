"""From a user's arguments to a call of an operation: written once, for every framework.

Kernels trust the types and shapes that pass here. They check values themselves, and `values.py` names a bad one.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple, cast, get_args

from .arrays import Array, DType, Framework, Result
from .op import LABELS, NONE, Backend, Input, Op, Reduction, Signature

MAX_CLASSES = 1 << 24
FIRST_DERIVATIVES_ONLY = "gcecore's fused kernels give first derivatives only: use backend='reference'"

Shapes = tuple[tuple[int, ...] | None, ...]  # of an operation's inputs

_REDUCTIONS, _BACKENDS = get_args(Reduction), get_args(Backend)
_FUSED: dict[str, Backend] = {"cpu": "numba", "cuda": "triton"}
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_INTEGERS = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


class Plan(NamedTuple):
    """What follows from the arguments' types, and from which are given. An input is known by its place."""

    inputs: tuple[Input, ...]
    real: str  # the arithmetic type
    axes: tuple[tuple[int, tuple[str, ...]], ...]  # of each that is given, in this layout
    fixed: tuple[tuple[str, int], ...]  # the axes whose name is their size
    casts: tuple[tuple[int, str, str], ...]  # from which type to which
    differentiable: tuple[int, ...]
    has_float16: bool


def _type_for(declared: Input, given: str, real: str, default_real: str, widest: str) -> str:
    is_code = declared.kind == "codes"
    if given not in _FLOATS + _INTEGERS:
        raise TypeError(f"{declared.name} must be {'integers' if is_code else 'real numbers'}, not {given}")
    if declared.dtype:
        return declared.dtype
    if is_code:
        is_taken = given in ("int32", "int64", *declared.narrow)
        return given if is_taken else widest if given in ("uint32", "uint64") else "int32"
    return real if declared.kind != "logits" else given if given in _FLOATS else default_real


def make_plan(
    framework: Framework, signature: Signature, dtypes: tuple[DType | None, ...], default_real: str, widest: str
) -> Plan:
    """`default_real` is what integers become where reals are wanted, and `widest` is the widest integer type."""
    inputs = signature.inputs
    for declared, dtype in zip(inputs, dtypes, strict=True):
        if dtype is None and not declared.is_optional:
            raise TypeError(f"{declared.name} must be {'an array' if declared.axes else 'a number'}, not None")
    given = [(place, inputs[place], framework.name_of(x)) for place, x in enumerate(dtypes) if x is not None]
    reals = [name if name in _FLOATS else default_real for _, declared, name in given if declared.takes_gradient]
    real = "float64" if "float64" in reals else "float32"
    types = [(place, name, _type_for(declared, name, real, default_real, widest)) for place, declared, name in given]
    votes = ("M",) if "offsets" in [declared.name for _, declared, _ in given] else ("N", "A")
    return Plan(
        inputs,
        real,
        tuple([(place, votes if declared.axes == ("votes",) else declared.axes) for place, declared, _ in given]),
        tuple([(axis, int(axis)) for declared in inputs for axis in declared.axes if axis.isdigit()]),
        tuple([(place, name, wanted) for place, name, wanted in types if name != wanted]),
        tuple([place for place, declared, _ in given if declared.takes_gradient]),
        "float16" in [wanted for _, _, wanted in types],
    )


cached_plan = lru_cache(maxsize=256)(make_plan)


def coerce[A: Array](framework: Framework, plan: Plan, arrays: Sequence[A | None]) -> list[A | None]:
    """The arrays in the types that the back ends take."""
    coerced = list(arrays)
    for place, given, wanted in plan.casts:
        values = cast(A, arrays[place])
        if given in _FLOATS and wanted in _INTEGERS and 0 not in values.shape:  # an empty list has no type of its own
            raise TypeError(f"{plan.inputs[place].name} must be integers, not {given}")
        result = framework.cast(values, wanted)
        if given == f"u{wanted}":  # a huge value must stay out of range, and not wrap round to "no vote"
            result = framework.xp.where(result < 0, 2 ** (int(wanted[3:]) - 1) - 1, result)
        coerced[place] = cast(A, result)
    return coerced


def shapes_of(arrays: Sequence[Array | None]) -> Shapes:
    return tuple([None if x is None else x.shape for x in arrays])


def measure(plan: Plan, shapes: Shapes) -> dict[str, int]:
    """The size of each axis, if every array agrees with it."""
    sizes = dict(plan.fixed)
    for place, axes in plan.axes:
        shape, known = shapes[place] or (), len(sizes)
        if len(shape) != len(axes) or tuple(map(sizes.setdefault, axes, shape)) != shape:
            raise _wrong_shape(plan.inputs[place], axes, shape, dict(list(sizes.items())[:known]))
        if not place:
            sizes["N + 1"] = shape[0] + 1
            if not 2 <= sizes.get("K", 2) <= MAX_CLASSES:
                raise _wrong_shape(plan.inputs[place], axes, shape, sizes)
    if sizes.get("R", 1) == 0 or sizes.get("D", 1) == 0:
        raise ValueError("a table must have at least one annotator, R, and the head at least one feature, D")
    return sizes


def measure_grid(shapes: Shapes, has_matrices: bool) -> dict[str, int]:
    """As `measure`, for a `Grid`. `axes.fit` has already told a user what is wrong."""
    z, labels, offsets, annotators, a, weights, q, threshold, matrices, class_weights, ignore_index = shapes
    sizes = [(x[0], x[2], x[1] * x[3]) for x in (z, labels, a, weights) if x and len(x) == 4 and min(x[1], x[3]) == 1]
    if len(sizes) == 4 - (a is None) - (weights is None):
        (outer, inner, columns), votes, *others = sizes
        if (
            votes[:2] == (outer, inner)
            and min(outer, inner) > 0
            and columns <= MAX_CLASSES
            and all(x == 1 or x == y for size in others for x, y in zip(size, votes, strict=True))
            and (offsets, annotators) == (None, None)
            and (matrices == (outer, votes[2], *[max(columns, 2)] * 2) if has_matrices else matrices is None)
            and (class_weights is None or class_weights == (max(columns, 2),))
        ):
            for name, shape in (("q", q), ("threshold", threshold), ("ignore_index", ignore_index)):
                if shape:
                    raise ValueError(f"{name} must be a single number, not an array of shape {tuple(shape)}")
            return {"N": outer * inner, "K": max(columns, 2)}
    raise ValueError(f"the arrays of a grid must fit each other, but their shapes are {shapes}")


def show(shape: Sequence[object]) -> str:
    return f"({', '.join(map(str, shape))}{',' * (len(shape) == 1)})"


def _wrong_shape(declared: Input, axes: tuple[str, ...], shape: Sequence[int], sizes: dict[str, int]) -> ValueError:
    name, known = declared.name, ", ".join(f"{axis} = {sizes[axis]}" for axis in dict.fromkeys(axes) if axis in sizes)
    wanted, advice = f"shape {show(axes)}{known and ' with '}{known}", ""
    if name == "class_logits":
        wanted = "shape (N, K) with K from 2 to 2^24"
        advice = ". For one logit an item, pass binary=True. With more axes, labels has one for the votes"
    elif name == "labels":
        wanted += " when there are offsets" if axes == ("M",) else ", or shape (M,) together with offsets"
    elif declared.axes == ("votes",):
        wanted = f"the shape of labels, {tuple(sizes[axis] for axis in axes)}"
    elif not axes:
        return ValueError(f"{name} must be a single number, not an array of shape {tuple(shape)}")
    return ValueError(f"{name} must have {wanted}, not {tuple(shape)}{advice}")


def reduction_code(reduction: Reduction) -> int:
    if not isinstance(reduction, str) or reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return _REDUCTIONS.index(reduction)


def choose_backend(backend: Backend, device: str, unfit: str = "") -> Backend:
    """The back end for arrays on a kind of device. A named one is never replaced by another.

    `unfit` names something in the call that the fused kernels cannot take.
    """
    if not isinstance(backend, str) or backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {_BACKENDS}, not {backend!r}")
    if backend == "auto":
        return "reference" if unfit else _FUSED.get(device, "reference")
    if unfit and backend != "reference":
        raise ValueError(f"backend {backend!r} does not support {unfit}: use 'auto' or 'reference'")
    return backend


class Call(NamedTuple):
    """All that a back end needs to know, beside the arrays."""

    op: Op
    backend: Backend
    reduction: int
    real: str
    items: int
    classes: int
    annotators: int
    width: int  # of the head
    is_sparse: bool = False  # a table's gradient has only the rows of the batch's annotators

    def results(
        self, arrays: Sequence[Array | None], wanted: Sequence[int]
    ) -> tuple[Result, list[Result | None], Result | None]:
        """The loss, the gradients at the wanted places and, if they are sparse, how many rows they have and which."""
        given = cast("Sequence[Array]", arrays)
        rows = min(self.annotators, prod(given[LABELS].shape)) if self.is_sparse else 0
        gradients: list[Result | None] = [None] * len(given)
        for place in wanted:
            x = given[place]
            if self.is_sparse and self.op.inputs[place].is_table:
                gradients[place] = Result((rows, *x.shape[1:]), x.dtype)
            else:
                gradients[place] = Result(x.shape, x.dtype, False, x)
        loss = Result((self.items,) if self.reduction == NONE else (), self.real)
        return loss, gradients, Result((1 + rows,), "int64") if self.is_sparse else None


def make_call(
    op: Op,
    plan: Plan,
    shapes: Shapes,
    reduction: Reduction,
    backend: Backend,
    device: str,
    unfit: str = "",
    is_sparse: bool = False,
) -> Call:
    """Check the shapes and the options, and choose the back end."""
    sizes = measure(plan, shapes) if op.in_rows is None else measure_grid(shapes, op.in_rows.as_matrices is not None)
    chosen = choose_backend(backend, device, unfit)
    if chosen == "triton" and plan.real == "float64":
        chosen = choose_backend(backend, device, "float64")
    if chosen != "reference" and chosen not in op.kernels:
        chosen = choose_backend(backend, device, f"the {op.name} loss")
    if is_sparse and chosen == "reference":
        raise ValueError(f"sparse gradients need a fused back end, which cannot take {unfit or 'this call'}")
    shape = sizes["N"], sizes["K"], sizes.get("R", 0), sizes.get("D", 0)
    return Call(op, chosen, reduction_code(reduction), plan.real, *shape, is_sparse)


def remembering[F: Callable[..., object]](function: F) -> F:
    """A small call is mostly checks, so their results are kept. A bad option that cannot be a key is still named."""
    cached = lru_cache(maxsize=1024)(function)

    def call(*arguments: Hashable) -> object:
        try:
            return cached(*arguments)
        except TypeError:
            pass
        return function(*arguments)

    return cast(F, call)


class Steps(NamedTuple):
    """How far apart an array of a `Grid` has its neighbours along each axis. Where it broadcasts, that is 0."""

    outer: int
    inner: int
    column: int
    columns: int

    @classmethod
    def of(cls, x: Array | None) -> "Steps":
        outer, before, inner, after = (1, 1, 1, 1) if x is None else x.shape
        column = 1 if after > 1 else inner * (before > 1)
        return cls(before * inner * after * (outer > 1), after * (inner > 1), column, before * after)


def gradient_waits(call: Call, plan: Plan) -> bool:
    """Whether gradients are made in the backward pass, and not along with the loss.

    Item losses need their upstream factors first. So does float16, which underflows without its loss scale.
    """
    return call.reduction == NONE or plan.has_float16

"""How a loss is declared. `ops/` has a folder for each, and `call.py` turns a user's arguments into a call of one.

A loss's inputs are named tuples, whose annotations give each one's kind and axes. Everything else follows
from those: the checks, the coercions, the shapes of the gradients, and the order of a kernel's buffers.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Annotated, Generic, Literal, NamedTuple, get_args, get_type_hints

import numpy as np
from typing_extensions import TypeVar

from .arrays import Array

T = TypeVar("T")  # an array in a framework, and a `Buffer` in a CPU kernel
Maybe = TypeVar("Maybe", default=T | None)  # one that may be absent: None, or in a CPU kernel an empty `Buffer`

Reduction = Literal["sum", "mean", "none"]
Backend = Literal["auto", "numba", "triton", "reference"]
SUM, MEAN, NONE = range(3)  # a reduction's place among those

# logits:    reals that kernels read in any float type. They take gradients.
# reals:     converted to the arithmetic type. They take gradients.
# constants: converted to the arithmetic type, and have no say in it. Only the reference differentiates them.
# codes:     integers.
Kind = Literal["logits", "reals", "constants", "codes"]


class Input(NamedTuple):
    kind: Kind
    axes: tuple[str, ...]  # N items (I in a whole set), K classes, R annotators, D features, or the labels' "votes"
    name: str = ""  # in messages, if it is not the field's
    is_optional: bool = False
    dtype: str = ""  # if kernels take it in this type alone
    narrow: tuple[str, ...] = ()  # types of codes that kernels read as they are, beside int32 and int64

    @property
    def takes_gradient(self) -> bool:
        return self.kind in ("logits", "reals")

    @property
    def is_table(self) -> bool:
        """Whether it has a row for each annotator, so that its gradient can be sparse."""
        return self.axes[:1] == ("R",)


class Batch(NamedTuple, Generic[T, Maybe]):
    """What every loss takes. See `gcecore.tgce_loss`."""

    class_logits: Annotated[T, Input("logits", ("N", "K"))]
    labels: Annotated[T, Input("codes", ("votes",))]
    offsets: Annotated[Maybe, Input("codes", ("N + 1",))]  # absent for the padded layout
    annotators: Annotated[Maybe, Input("codes", ("votes",))]  # needed where there is a table
    reliability_logits: Annotated[Maybe, Input("logits", ("votes",))]  # with no head either, λ = 1
    weights: Annotated[Maybe, Input("constants", ("votes",))]
    q: Annotated[T, Input("constants", ())]
    threshold: Annotated[Maybe, Input("constants", ())]  # absent for 1 / K


CLASS_LOGITS, LABELS, OFFSETS, ANNOTATORS, RELIABILITY_LOGITS, WEIGHTS, Q, THRESHOLD = range(len(Batch._fields))


class Head(NamedTuple, Generic[T, Maybe]):
    """The fused reliability head, which adds hidden[n] · weight[r] + bias[r] to a vote's reliability logit."""

    hidden: Annotated[T, Input("reals", ("N", "D"))]
    weight: Annotated[T, Input("reals", ("R", "D"))]
    bias: Annotated[Maybe, Input("reals", ("R",))]


class Picks(NamedTuple, Generic[T]):
    """Picks the batch out of a whole set of items, whose votes the `Batch` then holds, in CSR and with weights.

    "mean" is then over the batch's items. See `gcecore.CrowdLoss`.
    """

    rows: Annotated[T, Input("codes", ("N",))]  # each item's place in the set. A negative one is no item
    places: Annotated[T, Input("codes", ("A",))]  # 0, 1, 2... as far as the most votes on an item of the set
    smoothing: Annotated[T, Input("constants", ())]  # a vote's loss gains this much of the mean -log p[k]


MOST_SURPRISE = 50.0  # -log p[k] counts no further in that mean, so that a class can be masked


class Grid(NamedTuple, Generic[T, Maybe]):
    """Lets a `Batch` lie as masks do, with no offsets. Its items then run along an outer and an inner axis.

    An array's shape is (outer, columns, inner, 1) or (outer, 1, inner, columns), where the columns are its classes
    or its votes. One class column is the log-odds of class 1. Reliabilities and weights broadcast.
    """

    matrices: Annotated[Maybe, Input("reals", ("outer", "A", "K", "K"))]  # of the crowd loss: each column's log C
    class_weights: Annotated[Maybe, Input("constants", ("K",))]  # "mean" is over the votes' sum of these
    ignore_index: Annotated[T, Input("constants", ())]


MATRICES = len(Batch._fields)


class AsMatrices(NamedTuple):
    """How a loss's tables give the logits of some annotators' confusion matrices."""

    logits: Callable[..., Array]  # (framework, tables, annotators) to (annotators, K, K)
    gradients: Callable[..., Sequence[np.ndarray | None]] | None = None  # for NumPy: (tables, annotators, by those)


def inputs_of(part: type) -> dict[str, Input]:
    """By field, what a named tuple's annotations declare."""
    hints = {field: get_args(hint) for field, hint in get_type_hints(part, include_extras=True).items()}
    return {
        field: declared._replace(name=declared.name or field, is_optional=kind is Maybe)
        for field, (kind, declared) in hints.items()
    }


class Signature:
    """The arrays that a kernel takes, in order. The first has a row for each item."""

    def __init__(self, inputs: Iterable[Input]) -> None:
        self.inputs = tuple(inputs)


OPS: dict[str, "Op"] = {}


class Op(Signature):
    """A loss over votes. Its inputs are a `Batch`, then its own tables, and then any `Head` and `Picks`.

    Args:
        formula: `(framework, votes, tables)` to each vote's loss, in plain array operations.
        tables: a named tuple of the inputs that are the loss's own.
        gradients: for NumPy, which cannot differentiate the formula. See `reference.gradients`.
        kernels: by back end, the module whose `launch` runs it. It is imported on first use.
    """

    in_grid: "Op | None" = None  # the same loss for a `Grid`, if it has kernels for one
    as_matrices: AsMatrices | None = None  # which takes its tables in this form
    in_rows: "Op | None" = None  # for an operation on a `Grid`: one that gives the same loss for rows

    def __init__(
        self,
        name: str,
        formula: Callable[..., Array],
        *,
        tables: type | None = None,
        gradients: Callable[..., Sequence[np.ndarray | None]] | None = None,
        kernels: Mapping[Backend, str] | None = None,
        has_head: bool = False,
        has_picks: bool = False,
    ) -> None:
        self.name, self.formula, self.gradients, self.kernels = name, formula, gradients, dict(kernels or {})
        self.has_head, self.has_picks = has_head, has_picks
        self.parts: tuple[type | None, ...] = (Batch, tables, Head if has_head else None, Picks if has_picks else None)
        batch, *others = (inputs_of(part) if part else {} for part in self.parts)
        own = [declared for part in others for declared in part.values()]
        if any(declared.is_table for declared in own):
            batch["annotators"] = batch["annotators"]._replace(is_optional=False)
        if has_head:  # their gradient is what the head's are made from, so it keeps every digit
            batch["reliability_logits"] = Input("reals", ("votes",), "extra_logits", is_optional=True)
        if has_picks:
            batch["offsets"] = Input("codes", ("I + 1",), "offsets")
            batch |= {name: batch[name]._replace(dtype="int32") for name in ("labels", "annotators")}
            batch["weights"] = batch["weights"]._replace(is_optional=False)
        if tables is Grid:
            batch["labels"] = batch["labels"]._replace(narrow=("bool", "int8", "uint8"))
        super().__init__((*batch.values(), *own))
        self.constants = tuple(place for place, x in enumerate(self.inputs) if x.kind == "constants")
        self.settings = tuple(place for place in self.constants if not self.inputs[place].axes)  # single numbers
        self._lengths = [len(part) for part in (batch, *others)]
        OPS[name] = self

    def with_head(self) -> "Op":
        return self._variant("linear", has_head=True, has_picks=self.has_picks)

    def with_picks(self) -> "Op":
        return self._variant("picked", has_head=self.has_head, has_picks=True)

    def with_grid(self, kernels: Mapping[Backend, str]) -> "Op":
        """For a loss that has no tables, or only the logits of whole matrices."""
        self.in_grid = Op(f"grid_{self.name}", self.formula, tables=Grid, kernels=kernels)
        self.in_grid.in_rows = self
        return self.in_grid

    def _variant(self, prefix: str, has_head: bool, has_picks: bool) -> "Op":
        name, tables, kernels = f"{prefix}_{self.name}", self.parts[1], self.kernels
        return Op(name, self.formula, tables=tables, kernels=kernels, has_head=has_head, has_picks=has_picks)

    def split(self, values: Iterable[T]) -> tuple[Batch[T], tuple[T, ...] | None, Head[T] | None, Picks[T] | None]:
        """One value for each input, as the batch, the tables, the head and the picks."""
        rest = iter(values)
        batch, tables, head, picks = (
            part and part(*[next(rest) for _ in range(length)])
            for part, length in zip(self.parts, self._lengths, strict=True)
        )
        return batch, tables, head, picks  # type: ignore[return-value]

    @cache  # noqa: B019  an operation lives as long as the process
    def kernel(self, backend: Backend) -> ModuleType:
        return import_module(self.kernels[backend])

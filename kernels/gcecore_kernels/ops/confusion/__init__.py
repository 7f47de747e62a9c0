"""The crowd loss with a whole matrix for each annotator: C[r, k, :] = softmax(confusion_logits[r, k, :])."""

from typing import Annotated, Generic, NamedTuple

from ...op import AsMatrices, Input, Op, T
from .reference import formula


class Matrices(NamedTuple, Generic[T]):
    confusion_logits: Annotated[T, Input("reals", ("R", "K", "K"))]


CONFUSION = Op("confusion", formula, tables=Matrices, kernels={"numba": f"{__name__}.cpu"})
CONFUSION.as_matrices = AsMatrices(lambda framework, tables, annotators: framework.take_rows(tables[0], annotators))
GRID_CONFUSION = CONFUSION.with_grid({"numba": f"{__name__}.cpu_grid", "triton": "gcecore_kernels.gpu.grid"})

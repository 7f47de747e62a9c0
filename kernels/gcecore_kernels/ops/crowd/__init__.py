"""The crowd loss: the likelihood of each vote under one model of an annotator.

An annotator r who attends, with chance λ = σ(a), answers y for class k with chance C[r, k, y].
Otherwise they give each answer with chance c, the threshold. For an item with p = softmax(z):

    C[r, k, :] = softmax over y of (shared[k, y] + bias[r, y] + diagonal[r, k] [k = y])
    L = Σ_k p[k] C[r, k, y]      s = λ L + (1 - λ) c      loss = (1 - s^q) / q

The vote pulls class k by u[k] = s^(q - 1) λ p[k] C[r, k, y], and

    d loss / d a    = -s^(q - 1) λ (1 - λ) (L - c)
    d loss / d z[k] = p[k] Σ u - u[k]
    d loss / d (the logit of C[r, k, j]) = u[k] (C[r, k, j] - [j = y])
"""

from typing import Annotated, Generic, NamedTuple

from ...op import AsMatrices, Input, Maybe, Op, T
from ..confusion import GRID_CONFUSION
from .reference import formula, gradients, logits_of, table_gradients


class Confusions(NamedTuple, Generic[T, Maybe]):
    """How a crowd confuses classes: the tables of `crowd_loss`. Any triple of these will do."""

    shared: Annotated[Maybe, Input("reals", ("K", "K"), "the confusions' shared")]  # by true class, then answer
    bias: Annotated[T, Input("reals", ("R", "K"), "the confusions' bias")]  # a leaning toward each answer
    diagonal: Annotated[T, Input("reals", ("R", "K"), "the confusions' diagonal")]  # skill in each class


def as_confusions(triple: tuple[T | None, T, T]) -> Confusions[T]:
    if not isinstance(triple, (tuple, list)) or len(triple) != 3:
        raise TypeError(f"confusions must be a triple (shared, bias, diagonal), not this {type(triple).__name__}")
    return Confusions(*triple)


CROWD = Op(
    "crowd",
    formula,
    tables=Confusions,
    gradients=gradients,
    kernels={"numba": f"{__name__}.cpu", "triton": f"{__name__}.gpu"},
)
CROWD.in_grid, CROWD.as_matrices = GRID_CONFUSION, AsMatrices(logits_of, table_gradients)
LINEAR_CROWD = CROWD.with_head()
PICKED_CROWD, PICKED_LINEAR_CROWD = CROWD.with_picks(), LINEAR_CROWD.with_picks()

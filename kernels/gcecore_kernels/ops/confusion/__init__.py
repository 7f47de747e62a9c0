"""The crowd loss with a whole matrix for each annotator: C[r, k, :] = softmax(confusion_logits[r, k, :])."""

from typing import Annotated, Generic, NamedTuple

from ...arrays import Array, Framework
from ...op import Input, Op, T
from ...reference import Votes, log_softmax
from ..crowd.reference import rows_in_use, vote_losses


class Matrices(NamedTuple, Generic[T]):
    confusion_logits: Annotated[T, Input("reals", ("R", "K", "K"))]


def formula(framework: Framework, votes: Votes, tables: Matrices[Array]) -> Array:
    places, [logits] = rows_in_use(framework, votes, tables.confusion_logits)
    return vote_losses(framework, votes, places, log_softmax(framework, logits))


CONFUSION = Op("confusion", formula, tables=Matrices, kernels={"numba": f"{__name__}.cpu"})

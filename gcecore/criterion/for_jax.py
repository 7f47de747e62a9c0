"""`CrowdLoss` for JAX."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import jax
import numpy as np
from jax.typing import ArrayLike

from ..losses.jax_binding import JAX, as_array, check_visible_rows, evaluate, narrow
from .core import Core
from .held import Held
from .questions import Votes
from .tables import Tables


def _on_device(tree: Any) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(narrow, tree))


@jax.tree_util.register_pytree_node_class
class CrowdLoss(Core):
    """`criterion(class_logits, rows)`, in place of cross-entropy. See `Core` for the arguments.

    It is immutable. To learn the annotators' tables, give `params` to the optimiser, and call `with_params(params)`.
    It is also a pytree: as an argument of a jitted function, its votes are not compiled in as constants.

    >>> from gcecore import Annotations
    >>> votes = Annotations.from_triples([0, 0, 1, 1], ["al", "bo", "al", "bo"], ["cat", "cat", "dog", "dog"])
    >>> criterion, logits = CrowdLoss(votes), np.array([[2.0, 0.0], [0.0, 2.0]])
    >>> bool(criterion(logits, [0, 1]) < criterion(logits, [1, 0]))
    True
    """

    def __init__(self, votes: Votes, **options: Any) -> None:
        super().__init__(votes, **options)
        self._tables: dict[str, jax.Array] = _on_device(self._start)

    def __call__(self, class_logits: ArrayLike, rows: ArrayLike, hidden: ArrayLike | None = None) -> jax.Array:
        given: Any = list(map(as_array, ("class_logits", "rows", "hidden"), (class_logits, rows, hidden)))
        if given[1].ndim > 1 or self.tags is not None:  # they are about to be numbered anew
            check_visible_rows(given[1], self._size)
        run = partial(evaluate, reduction=self.reduction, backend=self._backend)
        return self._evaluate(JAX, run, self._arrays, self._tables, *map(narrow, given))

    @property
    def params(self) -> dict[str, jax.Array]:
        """The tables that can be learned. Save them with the network's. They are copies, and so can be donated."""
        return {name: self._tables[name].copy() for name in self._learned}

    def with_params(self, params: Mapping[str, ArrayLike]) -> Self:
        wanted = {name: self._tables[name].shape for name in self._learned}
        given = {name: np.shape(table) for name, table in params.items()}
        if given != wanted:
            raise ValueError(f"params must have the shapes {wanted}, not {given}: are they of other votes?")
        other = copy.copy(self)
        other._tables = self._tables | dict(params)  # type: ignore[assignment]
        return other

    def _take(self, held: Held[np.ndarray]) -> None:
        self._arrays: Held[jax.Array] = _on_device(held)
        self._origin = copy.copy(self)  # stands for all that is static, when jit compares two pytrees

    def _read_tables(self) -> Tables[np.ndarray]:
        return {name: np.asarray(table) for name, table in self._tables.items()}

    def tree_flatten(self) -> tuple[tuple[Any, ...], "CrowdLoss"]:
        return (self._arrays, self._tables), self._origin

    @classmethod
    def tree_unflatten(cls, origin: Self, leaves: tuple[Any, ...]) -> Self:
        criterion = copy.copy(origin)
        criterion._origin, (criterion._arrays, criterion._tables) = origin, leaves
        return criterion

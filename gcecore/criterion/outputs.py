"""The shapes that a network's outputs may have, and how they become a row of class logits for each question."""

from typing import Any, NamedTuple

from gcecore_kernels.arrays import Framework
from gcecore_kernels.axes import Shape, place_of, with_axis
from gcecore_kernels.call import show


def fits(shape: Shape, wanted: Shape) -> bool:
    """TensorFlow may not know a length yet."""
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(x is None or y is None or x == y for x, y in pairs)


def logits_of_scores(scores: Any, levels: Any) -> Any:
    """(N, 1) to (N, K): a bell curve about each score, with half of the ratings' variance. Both are standardised."""
    return (2 * scores - levels[None]) * levels[None]


class Outputs(NamedTuple):
    kind: str  # "classes", "binary", "tags" or "ratings"
    columns: int  # classes or tags
    names: str  # some of those, for a message
    axis: int
    in_features: int | None

    @property
    def questions(self) -> int:
        return self.columns if self.kind == "tags" else 1

    def check(self, logits: Shape, rows: Shape, hidden: Shape | None) -> None:
        axis = place_of(self.axis, len(rows) + 1)
        several = [] if self.kind == "binary" else [with_axis(rows, axis, self.columns)]
        allowed = [rows, with_axis(rows, axis, 1)] * (self.kind in ("binary", "ratings")) + several
        if not any(fits(logits, shape) for shape in allowed):
            about = "" if allowed[0] is rows else f", with a column for each of the {self.kind} {self.names}"
            if len(logits) > max(len(rows), 2):
                advice = ". For another axis, pass axis"
            else:
                advice = ". For one logit an item, pass binary=True" * (self.kind == "classes" and self.columns == 2)
            raise ValueError(
                f"rows has shape {show(rows)}, so class_logits must have shape {show(allowed[0])}{about}, "
                f"not {show(logits)}{advice}"
            )
        if self.in_features is None and hidden is not None:
            raise TypeError("hidden needs a loss that was made with in_features")
        if self.in_features is not None and not fits(hidden or (), wanted := with_axis(rows, axis, self.in_features)):
            raise ValueError(f"hidden must have shape {show(wanted)}, not {hidden}")

    def are_rows(self, logits: Shape) -> bool:
        """Whether the kernels take these as they are."""
        return self.kind in ("classes", "ratings") and self.axis in (-1, 1) and logits[1:] == (self.columns,)

    def in_rows(
        self, framework: Framework, logits: Any, rows: Any, hidden: Any, items: int, levels: Any
    ) -> tuple[Any, Any, Any]:
        """Question j about item n has the row n J + j. A row past the set's `items` stays so."""
        xp, count, width = framework.xp, self.questions, 1
        if len(logits.shape) > len(rows.shape):
            logits, width = xp.moveaxis(logits, self.axis, -1), logits.shape[self.axis] // count
        logits, rows = xp.reshape(logits, (-1, width)), xp.reshape(rows, (-1,))
        if width == 1 and self.kind == "ratings":
            logits = logits_of_scores(logits, levels)
        elif width == 1:
            logits = xp.concatenate([xp.zeros_like(logits), logits], axis=1)
        if hidden is not None:
            hidden = xp.moveaxis(hidden, self.axis, -1)
            hidden = xp.reshape(xp.concatenate([hidden] * count, axis=-1), (-1, self.in_features))
        if count > 1:
            if framework.name_of(rows.dtype) in ("int8", "uint8", "int16", "uint16"):
                rows = framework.cast(rows, "int32")
            rows = xp.clip(rows, -1, items)[:, None] * count + framework.arange(count, rows)[None]
        return logits, xp.reshape(rows, (-1,)), hidden

    def shaped(self, framework: Framework, losses: Any, rows: Any) -> Any:
        """One loss for each question, in the shape of the rows or, for tags, of the logits."""
        xp, shape = framework.xp, framework.shape(rows)
        if self.kind != "tags":
            return xp.reshape(losses, shape)
        return xp.moveaxis(xp.reshape(losses, (*shape, self.columns)), -1, self.axis)

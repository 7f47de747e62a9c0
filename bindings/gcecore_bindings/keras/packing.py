"""What a `CrowdLoss` was made from, as text for a Keras config."""

import base64
import io
import json
from typing import Any, NamedTuple

import numpy as np

from gcecore.criterion.questions import Votes
from gcecore.data.annotations import Annotations
from gcecore.data.arrays import ArrayAnnotations, Runs
from gcecore.data.ids import is_missing, locate, objects, tidy

_CODES, _IDS = ("offsets", "annotators", "labels", "ties"), ("item_ids", "annotator_ids", "classes", "tags")


class Recipe(NamedTuple):
    votes: Votes
    options: dict[str, Any]


def _plain(x: Any) -> Any:
    """For JSON. An id that is neither a number nor text is kept as it is written, which is how files match ids."""
    return x.tolist() if hasattr(x, "tolist") else list(x) if isinstance(x, set | frozenset) else str(x)


def packed(recipe: Recipe) -> str:
    given, options, file = recipe.votes, dict(recipe.options), io.BytesIO()
    votes, gold = given.regions if isinstance(given, ArrayAnnotations) else given, options.pop("gold", None)
    codes, parts = {name: getattr(votes, name) for name in _CODES}, dict[str, Any]()
    if isinstance(given, ArrayAnnotations):
        shapes, lengths, regions = zip(*given.runs, strict=True)
        codes |= {"runs": np.array([np.concatenate(lengths), np.concatenate(regions)])}
        parts["arrays"] = given.item_ids, given.ignore_index, shapes, np.cumsum([len(x) for x in lengths])
    if pairs := [] if gold is None else [x for x in gold.items() if np.ndim(x[1]) or not is_missing(x[1])]:
        parts["gold"] = locate(given.item_ids, objects(item for item, _ in pairs)), [answer for _, answer in pairs]
    np.savez_compressed(file, allow_pickle=False, **{name: x for name, x in codes.items() if x is not None})
    parts |= {"codes": base64.b64encode(file.getvalue()).decode(), "kind": votes.kind, "options": options}
    return json.dumps(parts | {"ids": {name: getattr(votes, name) for name in _IDS}}, default=_plain)


def _ids(values: list[Any] | None) -> np.ndarray | None:
    return None if values is None else tidy(tuple(x) if isinstance(x, list) else x for x in values)


def unpacked(text: str) -> Recipe:
    parts = json.loads(text)
    codes, ids = dict(np.load(io.BytesIO(base64.b64decode(parts["codes"])))), parts["ids"]
    runs, named = codes.pop("runs", None), dict[str, Any]({name: _ids(values) for name, values in ids.items()})
    votes: Any = Annotations(**codes, **named, kind=parts["kind"])
    if runs is not None:
        item_ids, ignore_index, shapes, ends = parts["arrays"]
        each = [Runs(tuple(shape), *part) for shape, part in zip(shapes, np.split(runs, ends[:-1], 1), strict=True)]
        regions, votes = votes, object.__new__(ArrayAnnotations)
        vars(votes).update(item_ids=_ids(item_ids), ignore_index=ignore_index, runs=each, regions=regions)
    places, answers = parts.get("gold", ([], []))
    return Recipe(votes, parts["options"] | {"gold": dict(zip(votes.item_ids[places].tolist(), answers, strict=True))})

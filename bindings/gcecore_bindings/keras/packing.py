"""What a `CrowdLoss` was made from, as text for a Keras config."""

import base64
import io
import json
from typing import Any, NamedTuple

import numpy as np

from gcecore.data.annotations import Annotations

_CODES, _IDS = ("offsets", "annotators", "labels", "ties"), ("item_ids", "annotator_ids", "classes")


class Recipe(NamedTuple):
    votes: Annotations
    options: dict[str, Any]


def packed(recipe: Recipe) -> str:
    """An id that is neither a number nor text is kept as it is written, which is how files match ids."""
    votes, options, file = recipe.votes, dict(recipe.options), io.BytesIO()
    codes = {name: getattr(votes, name) for name in _CODES} | {"gold": votes.gold_codes(options.pop("gold", None))}
    np.savez_compressed(file, allow_pickle=False, **{name: x for name, x in codes.items() if x is not None})
    ids = {
        name: [x if isinstance(x, str | int | float) else str(x) for x in getattr(votes, name).tolist()]
        for name in _IDS
    }
    parts = {"codes": base64.b64encode(file.getvalue()).decode(), "ids": ids, "options": options}
    return json.dumps(parts, default=lambda x: x.tolist())


def unpacked(text: str) -> Recipe:
    parts = json.loads(text)
    codes = dict(np.load(io.BytesIO(base64.b64decode(parts["codes"]))))
    known, votes = codes.pop("gold", np.zeros(0, int)), Annotations(**codes, **parts["ids"])
    [items] = np.nonzero(known >= 0)
    gold = dict(zip(votes.item_ids[items], votes.classes[known[items]], strict=True))
    return Recipe(votes, parts["options"] | {"gold": gold})

"""The model file. docs/model-format.md describes it."""

from dataclasses import asdict, fields
from typing import Any

import jax

from gcecore_kernels.ops.crowd import Confusions

from ..data.features import Column
from . import archive, network
from .archive import Source
from .prediction import Model
from .scaling import Scaling
from .settings import Settings
from .trunks import MLP, ConvNet

VERSION = 2
_TRUNKS: dict[str, Any] = {"MLP": MLP, "ConvNet": ConvNet}


def describe(settings: Settings) -> dict[str, Any]:
    """Settings as plain values. A trunk of the user's own is code, so it is only noted."""
    trunk = settings.trunk
    is_ours = type(trunk) in _TRUNKS.values()
    return vars(settings) | {
        "trunk": {"kind": type(trunk).__name__, **asdict(trunk)} if is_ours else {"kind": "custom"}
    }


def save(model: Model, path: Source) -> None:
    """Write a model. The file is replaced whole, or not at all."""
    content = {field.name: getattr(model, field.name) for field in fields(Model)}
    content |= {
        "params": jax.tree.leaves(model.params),
        "scaling": model.scaling._asdict(),
        "columns": [column._asdict() for column in model.columns],
        "settings": describe(model.settings),
        "confusions": model.confusions and model.confusions._asdict(),
    }
    archive.write(path, "model", VERSION, content)


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It has no confusions. Its settings have the weight of a term that training no longer adds."""
    anchor = content["settings"].pop("anchor", 0)
    notes = (f"trained with an anchor of weight {anchor}",) if anchor else ()
    return content | {"confusions": None, "reasons": content["reasons"] + notes}


def load(path: Source, trunk: Any = None) -> Model:
    """Read a model. One that was trained with a trunk of the user's own needs that `trunk` again."""
    version, content = archive.read(path, "model", VERSION)
    content = _from_version_1(content) if version == 1 else content
    described = content["settings"]["trunk"]
    if (kind := described.pop("kind")) in _TRUNKS:
        trunk = _TRUNKS[kind](**described)
    elif trunk is None:
        raise ValueError(f"{path} was trained with a custom trunk: pass it again, as load(path, trunk=...)")
    settings = Settings(**content["settings"] | {"trunk": trunk})
    sizes = content["shape"], len(content["classes"]), settings.head_size
    wanted, structure = jax.tree.flatten(jax.eval_shape(lambda: network.init(jax.random.key(0), trunk, *sizes)))
    if [x.shape for x in wanted] != [x.shape for x in content["params"]]:
        raise ValueError(f"the parameters in {path} do not fit this trunk")
    content |= {
        "params": jax.tree.unflatten(structure, content["params"]),
        "scaling": Scaling(**content["scaling"]),
        "columns": tuple(Column(**column) for column in content["columns"]),
        "settings": settings,
        "confusions": content["confusions"] and Confusions(**content["confusions"]),
    }
    return Model(**content)

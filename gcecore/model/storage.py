"""The model file. docs/model-format.md describes it."""

import math
from dataclasses import asdict, fields
from typing import Any

import jax
import numpy as np

from gcecore_kernels.ops.crowd import Confusions

from ..data.features import Column
from . import archive, network
from .archive import Source
from .prediction import Model
from .scaling import Scaling
from .settings import Settings
from .trunks import MLP, ConvNet

VERSION = 4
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
    with archive.writing(path, "model", VERSION, content):
        pass


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It has no confusions. Its settings have the weight of a term that training no longer adds."""
    anchor = content["settings"].pop("anchor", 0)
    notes = (f"trained with an anchor of weight {anchor}",) if anchor else ()
    return content | {"confusions": None, "reasons": content["reasons"] + notes}


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """Its scaling ranks no column, and has no limit."""
    return content | {"scaling": content["scaling"] | {"ranked": {}, "limit": math.inf}}


def _from_version_3(content: dict[str, Any]) -> dict[str, Any]:
    """Its classes are never ratings."""
    return content | {"scale": None}


def load(path: Source, trunk: Any = None) -> Model:
    """Read a model. One that was trained with a trunk of the user's own needs that `trunk` again."""
    version, content = archive.read(path, "model", VERSION)
    try:
        for migrate in (_from_version_1, _from_version_2, _from_version_3)[version - 1 :]:
            content = migrate(content)
        return _checked(_model_of(content, trunk))
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} cannot be used: {error}") from None


def _model_of(content: dict[str, Any], trunk: Any) -> Model:
    content = {field.name: content[field.name] for field in fields(Model)}
    described = content["settings"]["trunk"]
    if (kind := described.pop("kind")) in _TRUNKS:
        trunk = _TRUNKS[kind](**described)
    elif trunk is None:
        raise ValueError("it was trained with a custom trunk: pass that again, as load(path, trunk=...)")
    settings = Settings(**content["settings"] | {"trunk": trunk})
    sizes = content["shape"], len(content["classes"]), settings.head_size
    wanted, structure = jax.tree.flatten(jax.eval_shape(lambda: network.init(jax.random.key(0), trunk, *sizes)))
    if [x.shape for x in wanted] != [x.shape for x in content["params"]]:
        raise ValueError(f"its params do not fit this trunk, items of shape {sizes[0]} and {sizes[1]} classes")
    content |= {
        "params": jax.tree.unflatten(structure, content["params"]),
        "scaling": Scaling(**content["scaling"]),
        "columns": tuple(Column(**column) for column in content["columns"]),
        "settings": settings,
        "confusions": content["confusions"] and Confusions(**content["confusions"]),
    }
    return Model(**content)


def _checked(model: Model) -> Model:
    annotators, classes = len(model.annotator_ids), len(model.classes)
    arrays: list[tuple[str, Any, tuple[int, ...]]] = [("table", model.table, (annotators, model.settings.head_size))]
    arrays += [("params", x, x.shape) for x in jax.tree.leaves(model.params)]
    arrays += [("scaling", x, (1 if len(model.shape) == 2 else model.shape[-1],)) for x in model.scaling[:3]]
    for rows, x in zip((classes, annotators + 1, annotators + 1), model.confusions or (), strict=False):
        arrays += [] if x is None else [("confusions", x, (rows, classes))]
    arrays += [] if model.scale is None else [("scale", model.scale, (classes,))]
    for name, array, shape in arrays:
        if np.shape(array) != shape:
            raise ValueError(f"an array of its {name} has the shape {np.shape(array)}, and not {shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"a number in its {name} is not finite")
    return model

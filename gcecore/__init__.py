"""Learning from crowds: fused losses, label aggregation and training.

Names load on first use, so importing this package loads no framework.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gcecore_kernels.cpu.runtime.threads import get_num_threads as get_num_threads
    from gcecore_kernels.cpu.runtime.threads import set_num_threads as set_num_threads
    from gcecore_kernels.ops.crowd import Confusions as Confusions

    from .aggregation.api import aggregate as aggregate
    from .aggregation.result import Aggregation as Aggregation
    from .criterion.for_jax import CrowdLoss as CrowdLoss
    from .data.annotations import Annotations as Annotations
    from .data.arrays import ArrayAnnotations as ArrayAnnotations
    from .data.features import Features as Features
    from .losses.for_jax import confusion_loss as confusion_loss
    from .losses.for_jax import crowd_loss as crowd_loss
    from .losses.for_jax import gce_loss as gce_loss
    from .losses.for_jax import linear_crowd_loss as linear_crowd_loss
    from .losses.for_jax import linear_tgce_loss as linear_tgce_loss
    from .losses.for_jax import tgce_loss as tgce_loss
    from .losses.for_numpy import crowd_value as crowd_value
    from .losses.for_numpy import crowd_value_and_grad as crowd_value_and_grad
    from .losses.for_numpy import tgce_value as tgce_value
    from .losses.for_numpy import tgce_value_and_grad as tgce_value_and_grad
    from .quality.alpha import krippendorff_alpha as krippendorff_alpha
    from .quality.grades import grade_annotators as grade_annotators
    from .quality.queue import relabelling_queue as relabelling_queue
    from .readers.features import read_features as read_features
    from .readers.gold import read_gold as read_gold
    from .readers.votes import read_annotations as read_annotations

_HOMES = {
    "read_gold": ".readers.gold",
    "krippendorff_alpha": ".quality.alpha",
    "relabelling_queue": ".quality.queue",
    "grade_annotators": ".quality.grades",
    "Aggregation": ".aggregation.result",
    "aggregate": ".aggregation.api",
    "CrowdLoss": ".criterion.for_jax",
    "Features": ".data.features",
    "read_features": ".readers.features",
    "read_annotations": ".readers.votes",
    "Annotations": ".data.annotations",
    "ArrayAnnotations": ".data.arrays",
    "Confusions": "gcecore_kernels.ops.crowd",
    "confusion_loss": ".losses.for_jax",
    "crowd_loss": ".losses.for_jax",
    "linear_crowd_loss": ".losses.for_jax",
    "crowd_value": ".losses.for_numpy",
    "crowd_value_and_grad": ".losses.for_numpy",
    "gce_loss": ".losses.for_jax",
    "linear_tgce_loss": ".losses.for_jax",
    "tgce_loss": ".losses.for_jax",
    "tgce_value": ".losses.for_numpy",
    "tgce_value_and_grad": ".losses.for_numpy",
    "get_num_threads": "gcecore_kernels.cpu.runtime.threads",
    "set_num_threads": "gcecore_kernels.cpu.runtime.threads",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("model", "simulate", "plots"):
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'gcecore' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return __all__

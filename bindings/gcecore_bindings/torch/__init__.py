"""The losses for PyTorch: Numba on CPU tensors, Triton on CUDA tensors, and the reference elsewhere."""

from typing import TYPE_CHECKING, Any

from gcecore.extras import needing

if TYPE_CHECKING:
    from .criterion import CrowdLoss

with needing("torch"):
    from .functional import confusion_loss, crowd_loss, gce_loss, linear_crowd_loss, linear_tgce_loss, tgce_loss
    from .modules import ReliabilityHead, TGCELoss
    from .optimiser import RowAdam

__all__ = [
    "CrowdLoss",
    "ReliabilityHead",
    "RowAdam",
    "TGCELoss",
    "confusion_loss",
    "crowd_loss",
    "gce_loss",
    "linear_crowd_loss",
    "linear_tgce_loss",
    "tgce_loss",
]


def __getattr__(name: str) -> Any:
    """`CrowdLoss` loads on first use, since its aggregator loads Numba."""
    if name != "CrowdLoss":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .criterion import CrowdLoss

    return CrowdLoss

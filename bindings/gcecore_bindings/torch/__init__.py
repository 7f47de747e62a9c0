"""The losses for PyTorch: Numba on CPU tensors, Triton on CUDA tensors, and the reference elsewhere."""

from gcecore.extras import needing

with needing("torch"):
    from .criterion import CrowdLoss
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

"""The losses for Keras 3."""

from gcecore.extras import needing

with needing("keras"):
    from .criterion import CrowdLoss
    from .tgce import TGCELoss

__all__ = ["CrowdLoss", "TGCELoss"]

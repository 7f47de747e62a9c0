"""TGCE and both gradients on images and volumes, with uint8 masks of which a tenth is ignored."""

from typing import Any

from . import loss_contenders
from . import mask_contenders as by
from .harness import Row
from .mask_contenders import MaskShape

SHAPES = [
    MaskShape((12, 384, 384), 2, 2),
    MaskShape((6, 400, 600), 2, 10),
    MaskShape((8, 320, 320), 3, 4, "shared reliability"),
    MaskShape((2, 96, 96, 64), 5, 3),
    MaskShape((2, 40, 144, 144), 14, 6),
    MaskShape((4, 513, 513), 21, 2),
    MaskShape((8, 256, 256), 19, 10),
    MaskShape((16, 224, 224), 4, 7, "channels last"),
    MaskShape((4, 360, 480), 12, 3, "channels last"),
    MaskShape((4, 64, 64), 6, 5),
]
UNTUNED = [
    MaskShape((5, 333, 500), 3, 5),
    MaskShape((3, 48, 80, 112), 7, 2),
    MaskShape((2, 480, 640), 17, 8),
    MaskShape((10, 200, 300), 2, 3, "channels last"),
]
OURS = {"JAX": by.ours_jax, "NumPy": by.ours_numpy, "torch": by.ours_torch}
ROWS = [
    Row(table, str(shape), shape.batch, OURS, by.PEERS, {"copy": by.copy}, loss_contenders.same_results)
    for table, shapes in (("masks", SHAPES), ("untuned masks", UNTUNED))
    for shape in shapes
]


def test_masks(compete: Any) -> None:
    compete()

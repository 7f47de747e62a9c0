"""What can be set in training."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from .trunks import MLP

STEPS = 700  # of a run on a small set. Up to 128 features, steps are cheap and overfit less, so it takes twice as many


@dataclass(frozen=True)
class Settings:
    """`fit` chooses whatever is None, from the data and from held-out votes."""

    objective: str = "auto"  # which is "crowd". The other is "tgce"
    q: float | None = None  # 0 for "crowd", and 0.5 for "tgce"
    trunk: Any = field(default_factory=MLP)
    head_size: int = 16  # D, the length of an annotator's row

    dropout: float | None = None
    input_noise: float | None = None  # in standard deviations of each feature
    l1: float = 0.0  # the elastic net on the network's weights: l1 Σ |w| + l2 / 2 Σ w²
    l2: float | None = None
    shrinkage: float | None = None  # the precision of the prior that pulls each annotator toward the crowd

    learning_rate: float = 2e-3  # of Adam, at first; it falls to 0 along a cosine
    batch_size: int | None = None
    max_epochs: int | None = None
    held_out: float = 0.2  # the share of items that guide every choice; 0 turns choosing and stopping off
    patience: int | None = None  # epochs with a clearly worse held-out score before training stops
    seed: int = 0

    def __post_init__(self) -> None:
        if self.q is not None and not 0 <= self.q <= 1:
            raise ValueError(f"q must be in [0, 1], not {self.q}")
        shares = dict.fromkeys(("dropout", "held_out"), (0, 1))
        sizes = dict.fromkeys(("input_noise", "l1", "l2", "shrinkage", "learning_rate", "seed"), (0, math.inf))
        counts = dict.fromkeys(("head_size", "batch_size", "max_epochs", "patience"), (1, math.inf))
        for name, (low, high) in (shares | sizes | counts).items():
            if (value := getattr(self, name)) is not None and not low <= value < high:
                raise ValueError(f"{name} must be in [{low}, {high}), not {value}")

    def filled(self, **defaults: Any) -> "Settings":
        """With these values wherever there is none yet."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def sized_for(self, items: int, features: int, devices: int) -> "Settings":
        """With a batch size and epochs that suit the data: 20 of them, but more if it is small, and as few as 5."""
        size = min(max(128, 2 ** int(math.log2(max(items // 64, 1)))), 1024)
        size = self.batch_size or math.ceil(size / devices) * devices
        if size % devices:
            raise ValueError(f"batch_size, {size}, must be a multiple of the {devices} devices")
        steps = math.ceil(items / size)
        epochs = self.max_epochs or max(STEPS * (1 + (features <= 128)) // steps, min(20, 4_000 // steps), 5)
        return self.filled(batch_size=size, max_epochs=epochs, patience=max(3, epochs // 3))

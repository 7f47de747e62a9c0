"""What can be set in training."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from .trunks import MLP

OBJECTIVES = ("auto", "crowd", "tgce", "confusion", "rcdnn", "crowd-layer", "majority", "aggregate", "gold")


@dataclass(frozen=True)
class Settings:
    """`fit` chooses whatever is None, from the size of the data and from held-out votes."""

    objective: str = "auto"  # which is "crowd"
    q: float | None = None  # of "crowd", where None is 0, and of "tgce", where it is chosen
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
        if self.objective not in OBJECTIVES:
            raise ValueError(f"objective must be one of {OBJECTIVES}, not {self.objective!r}")
        if self.q is not None and not (0 <= self.q <= 1 and self.objective in ("auto", "crowd", "tgce")):
            raise ValueError(
                f"q must be in [0, 1], and goes with the objective 'crowd' or 'tgce', "
                f"not {self.q} with {self.objective!r}"
            )
        shares = dict.fromkeys(("dropout", "held_out"), (0, 1))
        sizes = dict.fromkeys(("input_noise", "l1", "l2", "shrinkage", "learning_rate", "seed"), (0, math.inf))
        counts = dict.fromkeys(("head_size", "batch_size", "max_epochs", "patience"), (1, math.inf))
        for name, (low, high) in (shares | sizes | counts).items():
            if (value := getattr(self, name)) is not None and not low <= value < high:
                raise ValueError(f"{name} must be in [{low}, {high}), not {value}")

    def filled(self, **defaults: Any) -> "Settings":
        """With these values wherever there is none yet."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def sized_for(self, items: int) -> "Settings":
        """About 100 epochs, with more for a tiny set and fewer for a large one."""
        batch_size = self.batch_size or min(max(64, 2 ** int(math.log2(max(items // 32, 1)))), 1024)
        steps = math.ceil(items / batch_size)
        settings = self.filled(batch_size=batch_size, max_epochs=max(400 // steps, min(100, 4_000 // steps), 5))
        return settings.filled(patience=max(3, (settings.max_epochs or 0) // 3))

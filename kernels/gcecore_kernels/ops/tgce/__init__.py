"""The truncated generalised cross-entropy.

For an item with class logits z and p = softmax(z), and a vote y with reliability λ = σ(a):

    g = (1 - p[y]^q) / q      c = (1 - C^q) / q      loss = λ g + (1 - λ) c
    d loss / d a    = λ (1 - λ) (g - c)
    d loss / d z[k] = λ p[y]^q (p[k] - [k = y])

λ p[y]^q is the vote's *pull*.
"""

from ...op import Op
from .reference import formula, gradients

DEFAULT_Q = 0.3

TGCE = Op("tgce", formula, gradients=gradients, kernels={"numba": f"{__name__}.cpu", "triton": f"{__name__}.gpu"})
LINEAR_TGCE = TGCE.with_head()
GRID_TGCE = TGCE.with_grid({"numba": f"{__name__}.cpu_grid", "triton": "gcecore_kernels.gpu.grid"})

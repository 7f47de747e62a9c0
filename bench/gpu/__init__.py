"""Check, tune and time the Triton kernels on a GPU. `python -m bench.gpu` runs from a bare checkout."""

import os
import sys
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[2] / root) for root in ("kernels", "bindings")]
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # there is a process for each shape already
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the device with torch

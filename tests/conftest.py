import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

os.environ["TRITON_INTERPRET"] = "1"  # `python -m bench.gpu` checks the kernels on a GPU
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or torch's idle threads take the other worker's core
os.environ.setdefault("KERAS_BACKEND", "jax")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    folder = Path(os.environ.get("GCECORE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set GCECORE_DATA to the folder of data sets")
    return folder


@pytest.fixture(scope="session")
def python():
    """Run a program in a new process, and return what it printed."""

    def run(program, *args, **environment):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        command, environment = [sys.executable, "-c", program, *map(str, args)], inherited | environment
        done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout[-2_000:] + done.stderr
        return done.stdout

    return run

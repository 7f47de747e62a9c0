"""The shape of the project: imports, docs, examples and the benchmark's own commands."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest
import torch

from gcecore_bindings.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# From the bottom up. A part may import itself and those before it.
LAYERS = ["gcecore_kernels"]
LAYERS += [f"gcecore.{x}" for x in ("extras", "files", "data", "readers", "losses", "aggregation", "criterion")]
LAYERS += [f"gcecore.{x}" for x in ("quality", "simulate", "model", "plots")]
LAYERS += ["gcecore_bindings"]
FRAMEWORKS = {
    "jax": ("gcecore.losses", "gcecore.criterion.for_jax", "gcecore.model"),
    "torch": ("gcecore_bindings.torch",),
    "triton": (
        "gcecore_kernels.gpu",
        "gcecore_kernels.ops.tgce.gpu",
        "gcecore_kernels.ops.crowd.gpu",
        "gcecore_bindings.torch.on_gpu",
    ),
    "keras": ("gcecore_bindings.keras",),
}


def imports():
    for base in (ROOT / "gcecore", ROOT / "kernels/gcecore_kernels", ROOT / "bindings/gcecore_bindings"):
        for path in base.rglob("*.py"):
            parts = path.relative_to(base.parent).with_suffix("").parts
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Import):
                    yield from ((".".join(parts), alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield ".".join(parts), ".".join([*parts[: -node.level], *filter(None, [node.module])])


def layer_of(module):
    found = (place for place, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}."))
    return next(found, len(LAYERS) - 1.5 if module.partition(".")[0] == "gcecore" else -1)


def test_imports_run_one_way():
    pairs = set(imports())
    assert {(user, used) for user, used in pairs if layer_of(used) > layer_of(user)} == set()
    for framework, homes in FRAMEWORKS.items():
        users = {user for user, used in pairs if used.partition(".")[0] == framework}
        assert users
        assert all(user.startswith(homes) for user in users), users


def test_importing_loads_no_framework(python):
    assert python("import sys, gcecore; print({'jax', 'torch', 'numba', 'numpy'} & set(sys.modules))") == "set()\n"


def test_a_missing_extra_is_named(python):
    program = """
import sys
sys.modules.update(torch=None, keras=None, matplotlib=None)
for name in ("gcecore_bindings.torch", "gcecore_bindings.keras", "gcecore.plots"):
    try:
        __import__(name)
    except ImportError as error:
        print(error)
"""
    assert re.findall(r"pip install '\.\[(\w+)\]'", python(program)) == ["torch", "keras", "plots"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs(page, tmp_path, monkeypatch):
    """A page's Python blocks and `gcecore` lines run in order, beside the sample files. Its links lead somewhere."""
    text, logits = page.read_text("utf-8"), torch.zeros(4, 3, requires_grad=True)
    names = {
        "class_logits": logits,
        "reliability_logits": logits,
        "labels": logits.long(),
        "model": torch.nn.Linear(3, 3),
        "x": logits,
        "rows": torch.arange(4),
    }  # the README's reader has these
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http|#)([^)#]+)", text))
    for sample in (ROOT / "examples").glob("*.csv"):
        (tmp_path / "examples").mkdir(exist_ok=True)
        (tmp_path / "examples" / sample.name).write_bytes(sample.read_bytes())
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^gcecore (.*)", block, re.MULTILINE) if language == "sh" else ():
            assert main(shlex.split(line, comments=True)) == 0


@pytest.mark.parametrize("name", ["pytorch", "flax_nnx", "keras3"])
def test_examples(python, name):
    assert float(python((ROOT / "examples" / f"{name}.py").read_text()).split()[-1]) > 0.85


RUN = "import runpy, sys; runpy.run_module(sys.argv.pop(1), run_name='__main__')"


def test_the_gpu_command_rehearses(python, tmp_path):
    python(RUN, "bench.gpu", "--rehearse", "-o", tmp_path / "gpu.md", TORCHDYNAMO_DISABLE="1")
    assert re.search(r"passed: .*torch\.compile.*warps", (tmp_path / "gpu.md").read_text(), re.DOTALL)


def test_the_benchmark_takes_a_users_shape(python, tmp_path):
    files = f"--json={tmp_path / 'times.json'}", f"--chart={tmp_path / 'times.png'}"
    assert "N=9 K=3 votes=2" in python(RUN, "pytest", "bench", "--shape=9,3,2", "-k", "not torch", *files)
    times = json.loads((tmp_path / "times.json").read_text())
    assert [time["contender"] for time in times if time["ratio"]] == ["JAX", "NumPy"]
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")

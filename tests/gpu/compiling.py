"""Compile what the launcher would launch, with no GPU. Run it in a process without Triton's interpreter."""

import itertools
import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gcecore_bindings.torch.tensors import TORCH, types_of
from gcecore_kernels.call import make_call, make_plan, shapes_of
from gcecore_kernels.gpu.frame import rescale
from gcecore_kernels.ops.confusion import GRID_CONFUSION
from gcecore_kernels.ops.crowd import CROWD, LINEAR_CROWD, PICKED_CROWD
from gcecore_kernels.ops.tgce import GRID_TGCE, LINEAR_TGCE, TGCE

TYPES = {
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "uint8": "u8",
    "bool": "i1",
    "int32": "i32",
    "int64": "i64",
}


def empty(*shape, dtype="float32"):
    return torch.empty(shape, dtype=getattr(torch, dtype) if isinstance(dtype, str) else dtype, device="meta")


def type_of(argument):
    if isinstance(argument, int):
        return "i32" if argument < 2**31 else "i64"
    return "*" + TYPES[str(argument.dtype).removeprefix("torch.")]


def launch(
    run, op, classes, votes, reduction="mean", *, csr=True, real="float32", code="int32", options=False, width=0,
    items=1_000, shared=True, plain=False,
):  # fmt: skip
    slots = (items * votes,) if csr else (items, votes)
    labels, offsets = empty(*slots, dtype=code), empty(items + 1, dtype=code) if csr else None
    a, weights = None if plain else empty(*slots, dtype=real), empty(*slots) if options else None
    arrays = [empty(items, classes, dtype=real), labels, offsets, None if op is TGCE else labels, a, weights, empty()]
    arrays += [empty() if options else None]
    if "crowd" in op.name:
        arrays += [empty(classes, classes) if shared else None, empty(9, classes), empty(9, classes)]
    if width:
        arrays += [empty(items, width), empty(9, width), empty(9)]
    if op.has_picks:
        arrays[4], arrays[5] = None, empty(*slots)
        arrays += [empty(items, dtype="int64"), empty(9, dtype="int32"), empty()]
    plan = make_plan(TORCH, op, types_of(op, arrays), "float32", "int64")
    upstream = {"mean": None, "sum": empty(), "none": empty(items)}[reduction]
    call = make_call(op, plan, shapes_of(arrays), reduction, "triton", "cuda")
    op.kernel("triton").launch(run, call, arrays, () if plain else plan.differentiable, upstream)


def launch_grid(run, z, labels, a, reduction="mean", real="float32", code="uint8", options=False, op=GRID_TGCE):
    votes, classes = empty(*labels, dtype=code), max(z[1] * z[3], 2)
    arrays = [empty(*z, dtype=real), votes, None, None, a and empty(*a), empty(*labels) if options else None, empty()]
    arrays += [empty() if options else None, None if op is GRID_TGCE else empty(2, 3, classes, classes)]
    arrays += [empty(classes) if options else None, empty()]
    plan = make_plan(TORCH, op, types_of(op, arrays), "float32", "int64")
    call = make_call(op, plan, shapes_of(arrays), reduction, "triton", "cuda")
    upstream = empty(call.items) if reduction == "none" else None
    op.kernel("triton").launch(run, call, arrays, plan.differentiable if a else (), upstream)


def launch_variants(run):
    """Every path of every kernel: each flag both ways, each type, and tiles from the narrowest to the widest."""
    for classes, votes in [(2, 1), (2, 50), (10, 5), (16, 50), (17, 1), (17, 50), (100, 10), (1_000, 5), (100_000, 50)]:
        launch(run, TGCE, classes, votes)
    for classes, votes, shared in [(2, 1, True), (2, 50, False), (100, 1, True), (1_000, 5, True), (100_000, 1, False)]:
        launch(run, CROWD, classes, votes, shared=shared)
    for op, classes in ((TGCE, 3), (TGCE, 300), (CROWD, 10)):
        launch(run, op, classes, 3, "none", csr=False, real="bfloat16", code="int64", options=True)
        launch(run, op, classes, 3, "sum", real="float16", code="int64", items=2**31)
        launch(run, op, classes, 1, csr=False, plain=True)
    for op, width, csr in ((LINEAR_TGCE, 5, False), (LINEAR_TGCE, 64, True), (LINEAR_CROWD, 300, True)):
        launch(run, op, 10, 5, csr=csr, width=width)
    for classes, votes in ((2, 5), (100, 1)):
        launch(run, PICKED_CROWD, classes, votes)
    masks = 2, 3, 4_096, 1
    for classes, a in ((1, masks), (4, (1, 3, 1, 1)), (21, (2, 1, 4_096, 1)), (150, None)):
        launch_grid(run, (2, classes, 4_096, 1), masks, a, code="bool" if classes == 1 else "uint8")
    launch_grid(run, (2, 1, 4_096, 21), masks, masks, "none", "bfloat16", "int64", options=True)
    for classes, a in ((2, None), (21, (1, 3, 1, 1))):
        launch_grid(run, (2, classes, 4_096, 1), masks, a, op=GRID_CONFUSION)
    for real in ("float32", "bfloat16"):
        run(rescale, 1, [empty(), 1_000, empty(1_000, dtype=real)], [], BLOCK=1024)


def resources(capability, every=1):
    found, launches = {}, itertools.count()

    def run(kernel, programs, arguments, results, **constants):
        options = {name: constants.pop(name) for name in ("num_warps", "maxnreg") if name in constants}
        made = [empty(*result.shape, dtype=result.dtype) for result in results]
        if next(launches) % every:
            return made
        types = [type_of(x) for x in (*arguments, *made)]
        signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
        aligned = {(place,): [["tt.divisibility", 16]] for place, kind in enumerate(types) if kind[0] == "*"}
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options | {"enable_fp_fusion": True})
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        name = f"{kernel.__name__}({', '.join(types)}) {constants}"
        found[name] = {key: int(value) for key, value in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", usage)}
        return made

    launch_variants(run)
    return found

import argparse
import multiprocessing
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .processes import results

PARTS = "checks", "masks", "tgce", "crowd", "criterion", "tuning"


def run(parts: list[str], is_rehearsal: bool) -> Iterator[str]:
    """The report, a line at a time."""
    import torch
    import triton

    from . import checks, timing

    if not is_rehearsal and not torch.cuda.is_available():
        raise SystemExit("there is no CUDA device. --rehearse tries this command without one")
    device, name = ("cpu", "Triton's interpreter") if is_rehearsal else ("cuda", torch.cuda.get_device_name())
    yield f"{name}, torch {torch.__version__}, Triton {triton.__version__}"
    for part in parts:
        yield ""
        if part == "checks":
            for label, _, error in results(checks.steps(device), os.cpu_count() or 1):
                yield f"- FAILED: {label}\n{error}" if error else f"- passed: {label}"
            continue
        table = timing.TABLES[part]
        shapes = table.tiny if is_rehearsal else table.shapes
        with multiprocessing.Manager() as manager:
            turn = timing.Turn(manager.Barrier(len(shapes)), manager.Lock())
            steps = {str(shape): partial(timing.row, table.contenders, shape, device, turn) for shape in shapes}
            for label, cells, error in results(steps, len(shapes)):
                yield f"- FAILED: {label}\n{error}" if error else f"{label}\n{cells}\n"


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu", description="Check, tune and time the Triton kernels.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}. The default is all, in that order")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu.md"), help="where the report goes")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes in the interpreter; times mean nothing")
    arguments, failures = parser.parse_args(), 0
    os.environ["TRITON_INTERPRET"] = str(int(arguments.rehearse))
    with arguments.output.open("w", buffering=1) as report:
        for line in run(arguments.parts or list(PARTS), arguments.rehearse):
            print(line, flush=True)
            print(line, file=report)
            failures += "FAILED" in line
    return failures


if __name__ == "__main__":
    raise SystemExit(main())

import argparse
import os
import time
import traceback
from functools import partial
from pathlib import Path

parser = argparse.ArgumentParser(prog="python -m bench.gpu", description="Check, tune and time the Triton kernels.")
parser.add_argument("-o", "--output", type=Path, default=Path("gpu.md"), help="where the tables go")
parser.add_argument("--rehearse", action="store_true", help="tiny sizes in Triton's interpreter; times mean nothing")
arguments = parser.parse_args()
os.environ["TRITON_INTERPRET"] = str(int(arguments.rehearse))

import torch  # noqa: E402
import triton  # noqa: E402

from ..crowd_contenders import CrowdShape  # noqa: E402
from ..shapes import Shape  # noqa: E402
from . import checks, timing  # noqa: E402

BUDGET = 380  # seconds after which no further step starts


def main() -> int:
    if not arguments.rehearse and not torch.cuda.is_available():
        parser.error("there is no CUDA device. --rehearse tries this command without one")
    device, items, repeats, shapes, crowds = "cuda", 3_000, 20, timing.SHAPES, timing.CROWD_SHAPES
    if arguments.rehearse:
        device, items, repeats, shapes, crowds = "cpu", 21, 1, [Shape(40, 5, 2)], [CrowdShape(4, 2, 2, 90)]
    steps = {name: partial(checks.check_case, *case, device, repeats) for name, *case in checks.cases(items)}
    if device == "cuda":
        steps |= {"CUDA graph": checks.check_graph_capture, "over 2^31 logits": checks.check_64_bit_positions}
    steps["timing the crowd loss"] = partial(timing.compare_crowd, crowds, device)
    steps["timing TGCE"] = partial(timing.compare, shapes, device)
    steps["tuning"] = partial(timing.tune, [*shapes[-3:], *crowds[-3:]], device)

    name = "Triton's interpreter" if arguments.rehearse else torch.cuda.get_device_name()
    parts, failed, end = (
        [f"{name}, torch {torch.__version__}, Triton {triton.__version__}"],
        [],
        time.monotonic() + BUDGET,
    )
    for label, step in steps.items():
        try:
            if time.monotonic() > end:
                raise TimeoutError("out of time")
            parts += filter(None, [step()])
        except Exception:  # one failure must not cost the rest of a rare run
            failed.append(label)
            print(f"FAILED: {label}\n{traceback.format_exc(limit=-3)}", flush=True)
    parts.append(
        f"{len(steps) - len(failed)} of {len(steps)} steps passed." + "".join(f"\n- failed: {x}" for x in failed)
    )
    arguments.output.write_text(text := "\n\n".join(parts) + "\n")
    print(text)
    return len(failed)


raise SystemExit(main())

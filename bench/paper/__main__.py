"""Run what the results file still lacks, and print the table."""

import argparse
import json
from pathlib import Path

import pandas as pd

from gcecore.files import replacing

from . import methods
from .sets import SETS
from .tables import print_results

QUICK_SETS = ["iris", "wine", "1-D"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.paper", description="Rebuild Table 3 of the GCECDL paper.")
    parser.add_argument("sets", nargs="*", metavar="SET", help=f"of {', '.join(SETS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="one draw of three sets that need no download")
    parser.add_argument("--draws", type=int, help="at most this many of each set")
    parser.add_argument("--measure", choices=methods.MEASURES, default="accuracy")
    parser.add_argument("--results", type=Path, default=Path(".benchmarks/paper"), help="a folder to resume from")
    arguments = parser.parse_args()
    names = arguments.sets or (QUICK_SETS if arguments.quick else list(SETS))
    if unknown := set(names) - SETS.keys():
        parser.error(f"there is no set {unknown.pop()!r}")
    arguments.results.mkdir(parents=True, exist_ok=True)

    runs = []
    for seed in range(1 if arguments.quick else arguments.draws or 10):
        for name in [name for name in names if seed < SETS[name].draws]:
            path = arguments.results / f"{name}-{seed}.json"
            if not path.exists():
                try:
                    draw = SETS[name].draw(seed)
                except FileNotFoundError as error:
                    print(f"{name} is not run: there is no {error.filename}")
                    names.remove(name)
                    continue
                found = [{"set": name, "draw": seed, **run} for run in methods.run(draw, SETS[name].settings, seed)]
                with replacing(path) as file:
                    file.write(json.dumps(found).encode())
                print(f"{name}, draw {seed}:", *(f"{run['accuracy']:.1f}" for run in found), flush=True)
            runs += json.loads(path.read_text())
    if runs:
        print_results(pd.DataFrame(runs), arguments.measure)


main()

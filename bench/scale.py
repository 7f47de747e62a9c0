"""Whole jobs, each in a process of its own, at one size and at ten times that. Run `python -m bench.scale`."""

import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from scipy.stats import spearmanr

import gcecore
from gcecore import model, simulate

from . import baselines
from .data import FOLDER, file_of
from .report import print_table

GCECORE = [sys.executable, "-m", "gcecore_bindings.cli"]
EPOCHS = 5

LOSS = """
import sys, time, numpy as np, gcecore
n, rng = int(sys.argv[1]) // 5, np.random.default_rng(0)
arrays = rng.random((n, 10), np.float32), rng.random((n, 5), np.float32), rng.integers(10, size=(n, 5), dtype=np.int32)
gcecore.tgce_value(*(x[:1] for x in arrays))
start = time.perf_counter()
gcecore.tgce_value_and_grad(*arrays)
print(time.perf_counter() - start)
"""
DAWID_SKENE = """
import sys, time, numpy as np, gcecore
n, rng = int(sys.argv[1]), np.random.default_rng(0)
columns = np.arange(n, dtype=np.int32) // 10, *(rng.integers(k, size=n, dtype=np.int32) for k in (n // 100, 5))
start = time.perf_counter()
gcecore.aggregate(gcecore.Annotations.from_triples(*columns), "dawid-skene", max_iter=10, tol=0)
print(time.perf_counter() - start)
"""
SHARE = """
import sys, jax, numpy as np, gcecore
folder, address, count, rank = sys.argv[1], f"127.0.0.1:{sys.argv[2]}", *map(int, sys.argv[3:])
jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
share, test = np.load(f"{folder}/share{rank}.npz"), np.load(f"{folder}/test.npz")
votes = gcecore.Annotations.from_triples(*share["triples"])
fitted = gcecore.model.fit(share["x"], votes, sharded=True, held_out=0, max_epochs=1)
np.save(f"{folder}/right{rank}", gcecore.model.predict(fitted, test["x"]) == test["truth"])
"""
FIRST_CALL = "import gcecore; gcecore.{}([[0.0, 1.0]], [[0.0]], [[1]])"
MEASURING = """
import resource, subprocess, sys, time
start = time.perf_counter()
said = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE, text=True).stdout
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20, said[-30:])
"""


def measure(*command: object, **environment: str) -> tuple[float, float]:
    """Seconds and peak GB, on Linux. A program that prints one number has timed itself.

    It starts from a small process, since a child inherits its parent's peak.
    """
    words = [sys.executable, "-c", MEASURING, *map(str, command)]
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak, *said = done.stdout.split()
    return float(said[0] if len(said) == 1 else seconds), float(peak)


def starts(folder: Path) -> None:
    commands = {"--help": [*GCECORE, "--help"], "demo": [*GCECORE, "demo"]}
    for name in ("tgce_value_and_grad", "tgce_loss"):
        commands[f"import, and the first {name}"] = [sys.executable, "-c", FIRST_CALL.format(name)]
    if FOLDER.is_dir():
        votes, features = (file_of("music", part) for part in ("annotations", "features"))
        commands["aggregate, rte"] = [*GCECORE, "aggregate", file_of("rte", "annotations"), "-o", folder / "labels"]
        commands["train, music"] = [*GCECORE, "train", votes, "--features", features, "-o", folder / "model"]
    rows = []
    for name, command in commands.items():
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), tempfile.mkdtemp(dir=folder))
        rows.append([name, *(f"{measure(*command, **caches)[0]:.2f}" for _ in range(2))])
    print_table(["command", "cold s", "warm s"], rows)


def _saved_crowd(folder: Path, votes: int, spammers: float = 0.6) -> simulate.SimulatedCrowd:
    """Ten votes an item, and as many annotators as items. Half of those have a leaning and a blind spot."""
    crowd = simulate.large_crowd(votes // 10, votes // 10, 10, spammers=spammers, biased=0.5)
    np.save(folder / f"{votes}.npy", crowd.features)
    columns = {"item": crowd.votes.items, "annotator": crowd.votes.annotators, "label": crowd.votes.labels}
    pyarrow.parquet.write_table(pa.table(columns), folder / f"{votes}.parquet")
    return crowd


def _command(folder: Path, name: str, votes: int) -> list[object]:
    options = ["--features", folder / f"{votes}.npy", "--max-epochs", EPOCHS] if name == "train" else []
    return [*GCECORE, name, folder / f"{votes}.parquet", "-o", folder / name, *options]


def sizes(folder: Path) -> None:
    for votes in (10**6, 10**7):
        _saved_crowd(folder, votes)
    jobs = {
        "TGCE and gradients": (10**7, lambda votes: [sys.executable, "-c", LOSS, votes]),
        "Dawid-Skene, 10 iterations": (10**7, lambda votes: [sys.executable, "-c", DAWID_SKENE, votes]),
        **{f"gcecore {name}": (10**6, partial(_command, folder, name)) for name in ("aggregate", "report", "train")},
    }
    rows = []
    for name, (votes, job) in jobs.items():
        small, large = (measure(*job(size)) for size in (votes, 10 * votes))
        rows.append([name, f"{votes:,}", *(f"{x:.2f}" for pair in zip(small, large, strict=True) for x in pair)])
    print_table(["job", "votes", "s", "s at 10x", "peak GB", "GB at 10x"], rows)
    print(f"The larger report is {(folder / 'report').stat().st_size / 1e3:.0f} kB.\n")


def learned(folder: Path) -> None:
    for spammers in (0.6, 0.8):
        print(f"With {spammers:.0%} spammers")
        _learned(folder, spammers)


def _learned(folder: Path, spammers: float) -> None:
    """The baselines take the fit's settings. No model has seen the true classes of the items that are scored."""
    x, truth, votes, skill = _saved_crowd(folder, 10**7, spammers)
    measure(*_command(folder, "train", 10**7))
    fitted = model.load(folder / "train")
    rest, test = np.split(np.arange(len(x)), [-50_000])
    seen, options = votes.select(rest), {"settings": fitted.settings, "held_out": 0}
    guesses = {
        "gcecore train": model.predict_proba(fitted, x[test]),
        "trained on the majority": model.predict_proba(baselines.on_majority(x, seen, **options), x[test]),
        "trained on the aggregate": baselines.on_aggregate(x[rest], seen, fitted)(x[test]),
        "trained on gold": model.predict_proba(baselines.on_labels(x, seen, truth[rest], **options), x[test]),
    }
    rows = [[name, f"{(gcecore.aggregate(votes, name).labels == truth).mean():.1%}"] for name in ("majority", "auto")]
    rows += [[name, f"{(proba.argmax(1) == truth[test]).mean():.1%}"] for name, proba in guesses.items()]
    print_table([repr(fitted), "accuracy"], rows)
    summary = model.summarize_annotators(fitted, x, votes)
    for least in (1, 10, 100):
        kept = summary.votes >= least
        print(
            f"Skill of the {kept.sum():,} annotators with {least}+ votes: "
            f"Spearman {spearmanr(summary.accuracy[kept], skill[kept])[0]:.2f}"
        )


def processes(folder: Path) -> None:
    """Each process loads only its share of 400,000 items, which have 256 features and a million annotators."""
    crowd, rows = simulate.large_crowd(400_000, 1_000_000, 10, features=256, biased=0.5), []
    np.savez(folder / "test", x=crowd.features[-20_000:], truth=crowd.truth[-20_000:])
    for count in (1, 2, 4):
        for rank in range(count):
            share = crowd.votes.select(slice(rank, -20_000, count))
            triples = np.array([share.items, share.annotators, share.labels])
            np.savez(folder / f"share{rank}", x=crowd.features[share.item_ids], triples=triples)
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        with ThreadPoolExecutor(count) as threads:
            runs = [threads.submit(measure, sys.executable, "-c", SHARE, folder, port, count, x) for x in range(count)]
        seconds, peak = np.max([run.result() for run in runs], axis=0)
        rows.append([str(count), f"{peak:.2f}", f"{np.load(folder / 'right0.npy').mean():.1%}", f"{seconds:.0f}"])
    print_table(["processes", "peak GB of each", "accuracy", "s"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["starts", "sizes", "learned", "processes"]:
            {"starts": starts, "sizes": sizes, "learned": learned, "processes": processes}[part](Path(scratch))

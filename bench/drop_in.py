"""`CrowdLoss` beside cross-entropy, in an ordinary loop where only the loss changes. Run `python -m bench.drop_in`."""

import argparse
import multiprocessing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn import functional as F

import gcecore
from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss

from . import crowds
from .baselines import majority_labels
from .crowds import Crowd, accuracy_and_nll
from .data import votes_and_truth
from .paper.sets import SETS as PAPER_SETS
from .report import print_table
from .simulated import any_design

WIDTH, BATCH, STEPS = 128, 64, 900


def on_targets(targets: np.ndarray) -> Callable[..., torch.Tensor]:
    table = torch.tensor(targets)
    return lambda logits, rows: F.cross_entropy(logits, table[rows])


LOSSES: dict[str, Callable[[gcecore.Annotations], Any]] = {
    "majority": lambda votes: on_targets(pd.Index(votes.classes).get_indexer(majority_labels(votes))),
    "aggregate": lambda votes: on_targets(gcecore.aggregate(votes).proba.astype(np.float32)),
    "CrowdLoss": lambda votes: CrowdLoss(votes).requires_grad_(False),
    "learned": CrowdLoss,
    "in_features": partial(CrowdLoss, in_features=WIDTH),
}


def train(crowd: Crowd, criterion: Any, rate: float, seed: int) -> tuple[float, float]:
    """One hidden layer with dropout and input noise, under AdamW with a cosine schedule."""
    torch.manual_seed(seed)
    scale = StandardScaler().fit(crowd.features).transform
    x, unseen = (torch.tensor(scale(part), dtype=torch.float32) for part in (crowd.features, crowd.test_features))
    trunk = nn.Sequential(nn.Linear(x.shape[1], WIDTH), nn.ReLU(), nn.Dropout(0.3))
    network = nn.Sequential(trunk, top := nn.Linear(WIDTH, crowd.votes.n_classes))
    tables = criterion.parameters() if isinstance(criterion, nn.Module) else ()
    optimiser, steps = torch.optim.AdamW([*network.parameters(), *tables], rate, fused=True), -(-len(x) // BATCH)
    epochs = min(max(STEPS // steps, 8), 100)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * steps)
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(x)).tensor_split(steps)):
        hidden = trunk(x[rows] + 0.3 * torch.randn(len(rows), x.shape[1]))
        optimiser.zero_grad()
        criterion(top(hidden), rows, *[hidden] * bool(getattr(criterion, "in_features", None))).backward()
        optimiser.step()
        schedule.step()
    return accuracy_and_nll(network.eval()(unseen).softmax(1).detach().numpy(), crowd.test_truth)


def with_features(votes: gcecore.Annotations, truth: np.ndarray, seed: int) -> Crowd:
    """Votes that came with none get those of overlapping Gaussian classes."""
    rng = np.random.default_rng(seed)
    centres, unseen = rng.normal(0, 0.35, (votes.n_classes, 32)), rng.choice(truth, 2_000)
    x, x_unseen = (centres[classes] + rng.normal(size=(len(classes), 32)) for classes in (truth, unseen))
    return Crowd(x, votes, x_unseen, unseen)


def thinned(crowd: Crowd, most: int, seed: int) -> Crowd:
    shuffled = pd.Series(crowd.votes.items).sample(frac=1, random_state=seed)
    return crowd._replace(
        votes=crowd.votes.select_votes(shuffled.groupby(shuffled).cumcount().sort_index().values < most)
    )


def others(seed: int) -> Iterator[tuple[str, Crowd]]:
    """Crowds of other kinds than the twelve, by group. None is scored on a real set's test items."""
    for name in crowds.SETS:
        if len((crowd := crowds.load(name, is_development=True)).test_truth):
            yield "real crowds, cut to one or two votes an item", thinned(crowd, 1 + seed % 2, seed)
    for name in ("bird", "dog", "rte", "web", "trec", "cf", "zc_all", "face", "llm_framing"):
        votes, truth = votes_and_truth(name)
        yield "other real votes, with made-up features", with_features(votes[truth >= 0], truth[truth >= 0], seed)
    for name in ("iris", "wine", "new_thyroid", "balance"):
        x, truth, votes, test = PAPER_SETS[name].draw(seed)
        yield "the paper's five annotators", Crowd(x[votes.item_ids], votes, x[test], truth[test])
    rng = np.random.default_rng(seed)
    for _ in range(10):
        votes, truth = any_design(rng)._replace(items=2_000).draw(seed)
        yield "simulated: rare classes, sorted batches, copies", with_features(votes, truth[votes.item_ids], seed)
    for size, each in ((40, 3), (300, 5), (3_000, 5)):
        x, truth, votes, _ = simulate.large_crowd(5_000, size, each, biased=0.5, seed=seed)
        yield (
            "simulated: 60% spammers, half with a favourite",
            Crowd(x[:3_000], votes[:3_000], x[3_000:], truth[3_000:]),
        )


def _run(losses: list[str], rate: float, task: tuple[str, Crowd, int]) -> np.ndarray:
    torch.set_num_threads(1)
    _, crowd, seed = task
    return np.array([train(crowd, LOSSES[name](crowd.votes), rate, seed) for name in losses])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.drop_in", description="CrowdLoss beside cross-entropy.")
    parser.add_argument("crowds", nargs="?", default="test", choices=["test", "development", "others"])
    parser.add_argument("--losses", nargs="+", default=list(LOSSES), choices=LOSSES)
    parser.add_argument("--rate", type=float, default=2e-3, help="of the network, and of any tables that are learned")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    if arguments.crowds == "others":
        tasks = [(*named, seed) for seed in arguments.seeds for named in others(seed)]
    else:
        loaded = {name: crowds.load(name, arguments.crowds == "development") for name in crowds.SETS}
        tasks = [(*named, seed) for named in loaded.items() if len(named[1].test_truth) for seed in arguments.seeds]
    with multiprocessing.Pool() as pool:
        found = np.array(pool.map(partial(_run, arguments.losses, arguments.rate), tasks, 1))
    names = np.array([name for name, *_ in tasks])
    means = {name: found[names == name].mean(0) for name in dict.fromkeys(names)}
    means["mean"] = np.mean(list(means.values()), 0)
    rows = [[name, *(f"{accuracy:.1f} / {loss:.2f}" for accuracy, loss in row)] for name, row in means.items()]
    print_table(["accuracy / NLL", *arguments.losses], rows)


if __name__ == "__main__":
    main()

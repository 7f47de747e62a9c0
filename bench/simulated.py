"""Simulated crowds for judging an aggregator, with no features."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gcecore import Annotations

SHOWINGS = "at random", "in sorted batches", "in batches from a pool", "to two teams"


class Design(NamedTuple):
    items: int = 3_000
    classes: int = 2
    rarest: float = 1.0  # the last class's share, over the first's
    votes_an_item: int = 3
    votes_an_annotator: int = 100
    shown: str = "at random"
    knowing: tuple[float, float] = (0.4, 0.9)  # the range of the chance that an annotator knows. Otherwise they guess
    spammers: float = 0.0  # the share who always guess, half of them always the same answer
    copy_cats: int = 0  # how many more annotators repeat the first one's votes
    hard_items: float = 0.0  # the share that annotators know a fifth as often

    def draw(self, seed: int) -> tuple[Annotations, np.ndarray]:
        """The votes, and each item's true class."""
        rng, shares = np.random.default_rng(seed), self.rarest ** np.linspace(0, 1, self.classes)
        truth = np.sort(rng.choice(self.classes, self.items, p=shares / shares.sum()))
        who = self._assign(rng, truth)
        size = who.max() + 1
        kind = rng.permutation(size) / size + 1 / size
        knowing = np.where(kind <= self.spammers, 0, rng.uniform(*self.knowing, size))
        ease = np.where(rng.random((self.items, 1)) < self.hard_items, 0.2, 1)
        guesses = rng.integers(self.classes, size=who.shape)
        guesses = np.where((kind <= self.spammers / 2)[who], rng.integers(self.classes, size=size)[who], guesses)
        labels = np.where(rng.random(who.shape) < knowing[who] * ease, truth[:, None], guesses)
        rows = np.array([np.indices(who.shape)[0], who, labels]).reshape(3, -1)
        copies = [rows[:, rows[1] == 0] + [[0], [size + copy], [0]] for copy in range(self.copy_cats)]
        return Annotations.from_triples(*np.hstack([rows, *copies]), classes=range(self.classes)), truth

    def _assign(self, rng: np.random.Generator, truth: np.ndarray) -> np.ndarray:
        """(items, votes an item): the annotators of items that are in order of class."""
        each, places = self.votes_an_item, np.arange(self.items)
        pool = max(self.items * each // self.votes_an_annotator, each)

        def teams(count: int, pool: int) -> np.ndarray:
            return np.array([rng.choice(pool, each, replace=False) for _ in range(count)])

        if self.shown == "in sorted batches":
            return (places // self.votes_an_annotator * each)[:, None] + np.arange(each)
        if self.shown == "in batches from a pool":
            return teams(self.items // 25 + 1, pool)[places // 25]
        if self.shown == "to two teams":  # one is given 85% of the even classes, and the other of the odd ones
            half = max(pool // 2, each)
            return teams(self.items, half) + half * ((truth % 2 == 1) ^ (rng.random(self.items) < 0.15))[:, None]
        return teams(self.items, pool)


def any_design(rng: np.random.Generator, independent: bool = False) -> Design:
    """A design with each trait drawn from a list. `independent` leaves out all that ties votes together."""

    def choose(choices: Sequence[Any]) -> Any:
        return choices[rng.integers(len(choices))]

    design = Design(
        classes=choose([2, 3, 5, 12]),
        rarest=choose([1, 0.3, 0.05]),
        votes_an_item=choose([3, 5, 2, 9] if independent else [3, 5, 2, 9, 1]),
        votes_an_annotator=choose([100, 3, 15, 500, 3_000]),
        knowing=choose([(0.4, 0.9), (0.6, 0.6), (0.8, 0.8), (0.7, 0.98)]),
        spammers=choose([0, 0.3]),
    )
    if independent:
        return design
    return design._replace(shown=choose(SHOWINGS), copy_cats=choose([0, 0, 1, 2]), hard_items=choose([0, 0.2]))


def judges(kind: str, seed: int, items: int = 2_000) -> tuple[Annotations, np.ndarray]:
    """Six judges of a yes-or-no question. The first four share mistakes, in one of three ways."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=(items, 1))

    def answers(accuracy: float, judges: int) -> np.ndarray:
        return truth ^ (rng.random((items, judges)) > accuracy)

    if kind == "one source":
        sharing = np.where(rng.random((items, 4)) < 0.8, answers(0.72, 1), answers(0.75, 4))
    elif kind == "one bias":
        sharing = 0.8 * (2 * truth - 1) + 0.4 + rng.normal(size=(items, 1)) + rng.normal(0, 0.6, (items, 4)) > 0
    else:  # "traps"
        sharing = np.where(
            (rng.random((items, 1)) < 0.25) & (rng.random((items, 4)) < 0.9), 1 - truth, answers(0.95, 4)
        )
    return Annotations.from_dense(np.hstack([sharing, answers(0.87, 2)])), truth[:, 0]


JUDGES = "one source", "one bias", "traps"

"""Simulated crowds, whose annotators are reliable in some regions of the input and not in others."""

from typing import Any, NamedTuple

import numpy as np

from .data.annotations import Annotations
from .data.ids import Coded, encode

# Eq. 22 of the GCECDL paper: how each of its five annotators mixes the three functions of Eqs. 19-21.
_MIXING = np.array([[0.4, 0.7, -0.5, 0.0, -0.7], [0.4, -1.0, -0.1, -0.8, 1.0], [3.1, -1.8, -0.6, -1.2, 1.0]])


def paper_reliability(position: np.ndarray) -> np.ndarray:
    """(N, 5): the λ of the paper's annotators at positions in [0, 1]. One is right where it is over 0.5."""
    t = np.pi * np.asarray(position)
    first = 4.5 * np.cos(2 * t + 1.5 * np.pi) - 3 * np.sin(4.3 * t + 0.3 * np.pi)
    second = 4.5 * np.cos(1.5 * t + 0.5 * np.pi) + 5 * np.sin(3 * t + 1.5 * np.pi)
    return 1 / (1 + np.exp(-np.column_stack([first, second, np.ones_like(t)]) @ _MIXING))


def paper_positions(features: np.ndarray, labels: Any, seed: int = 0) -> np.ndarray:
    """Each item's place in [0, 1], as the paper's authors find it.

    That is a 1-D t-SNE of the standardised features, with half the smallest class as its perplexity.
    From 25,000 items on it is their sum, and a lone feature is its own position.
    """
    x = np.asarray(features, np.float32).reshape(len(features), -1)
    x = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    if len(x) >= 25_000 or x.shape[1] == 1:
        position = x.sum(1)
    else:
        from sklearn.manifold import TSNE

        perplexity = max(np.bincount(encode(labels).codes).min() / 2, 1)
        position = TSNE(1, perplexity=perplexity, init="random", random_state=seed).fit_transform(x)[:, 0]
    return (position - position.min()) / np.ptp(position)


def _answers(rng: np.random.Generator, truth: np.ndarray, is_right: np.ndarray, classes: int) -> np.ndarray:
    """The truth, or else a wrong class drawn uniformly."""
    return (truth + ~is_right * rng.integers(1, classes, is_right.shape, np.int32)) % classes


def paper_votes(position: np.ndarray, labels: Any, seed: int = 0) -> Annotations:
    """The five annotators of the paper's Section 4.2, who each label every item."""
    truth = encode(labels)
    table = _answers(
        np.random.default_rng(seed), truth.codes[:, None], paper_reliability(position) > 0.5, len(truth.values)
    )
    items, annotators = np.indices(table.shape).reshape(2, -1)
    return Annotations.from_triples(items, annotators, Coded(table.ravel(), truth.values), classes=truth.values)


def paper_line(items: int = 5_000, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The paper's 1-D set of three classes: features (N, 1) in [0, 1], and the true labels."""
    x = np.random.default_rng(seed).random((items, 1))
    wave = np.sin(2 * np.pi * x)
    return x, np.hstack([wave, -wave, 0.5 - np.sin(2 * np.pi * (x + 0.25))]).argmax(1)


class SimulatedCrowd(NamedTuple):
    features: np.ndarray  # (N, features), float32; item n is row n
    truth: np.ndarray
    votes: Annotations
    skill: np.ndarray  # each annotator's chance of being right on a random item


def large_crowd(
    items: int,
    annotators: int,
    votes_per_item: int = 5,
    *,
    classes: int = 5,
    features: int = 32,
    spammers: float = 0.6,
    biased: float = 0.0,
    seed: int = 0,
) -> SimulatedCrowd:
    """A sparse, heavy-tailed crowd on overlapping Gaussian classes, in time and memory linear in its votes.

    Half of the votes follow Zipf's law, and the rest are spread evenly. Each annotator knows the answer
    with chance σ(their level + their own slope · two features), and otherwise guesses. For the share who
    are spammers that level is very low.

    The share who are biased have a leaning and a blind spot. They always guess one answer, which is most often
    an early class. And they take one class, most often a late one, for the class before it.
    """
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=items, dtype=np.int32)
    x = rng.standard_normal((items, features), np.float32)
    place = x[:, :2].copy()
    x += (rng.standard_normal((classes, features), np.float32) * (3 / features**0.5))[truth]
    level = (rng.normal(np.where(rng.random(annotators) < spammers, -4, 0.5), 1)).astype(np.float32)
    slope = rng.standard_normal((annotators, place.shape[1]), np.float32)

    item, draws = np.arange(items, dtype=np.int32).repeat(votes_per_item), rng.random(items * votes_per_item)
    who = np.where(draws < 0.5, (annotators + 1) ** (2 * draws) - 1, (2 * draws - 1) * annotators).astype(np.int32)
    knows = rng.logistic(size=len(item)) < level[who] + np.einsum("vd,vd->v", slope[who], place[item])
    labels = _answers(rng, truth[item], knows | (rng.random(len(item)) < 1 / classes), classes)
    is_biased = rng.random(annotators) < biased
    leaning, blind = (rng.geometric(0.5, (2, annotators)) - 1) % classes
    seen = (truth[item] - (truth[item] == classes - 1 - blind[who])) % classes
    labels = np.where(is_biased[who], np.where(knows, seen, leaning[who]), labels)
    votes = Annotations.from_triples(item, Coded(who, np.arange(annotators)), labels, classes=range(classes))

    nodes, weights = np.polynomial.hermite_e.hermegauss(15)  # the mean over a normal input
    spread = np.linalg.norm(slope, axis=1)
    knowing: Any = sum(
        weight / (1 + np.exp(-level - spread * node))
        for node, weight in zip(nodes, weights / weights.sum(), strict=True)
    )
    return SimulatedCrowd(x, truth, votes, knowing * (1 - is_biased / classes) + (1 - knowing) / classes)

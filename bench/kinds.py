"""Accuracy on masks, tokens, tags and ratings. Run `python -m bench.kinds [PART...]`."""

import argparse
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import f1_score, r2_score
from torch import nn
from torch.nn import functional as F

import gcecore
from gcecore import model
from gcecore_bindings.torch import CrowdLoss

from .data import coco_masks, file_of, gold_of
from .report import print_table

SEEDS = range(3)
Lines = Iterator[list[str]]


def train(network: nn.Module, x: torch.Tensor, criterion: Any, batch: int, epochs: int, decay: float) -> nn.Module:
    """The criterion takes the network's outputs and the inputs' row numbers."""
    optimiser, steps = (
        torch.optim.AdamW(network.parameters(), 1e-2, weight_decay=decay, fused=True),
        -(-len(x) // batch),
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * steps)
    for rows in (rows for _ in range(epochs) for rows in torch.randperm(len(x)).tensor_split(steps)):
        optimiser.zero_grad()
        criterion(network(x[rows]), rows).backward()
        optimiser.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def mean_of(trial: Callable[[], Any]) -> np.ndarray:
    return np.mean([(torch.manual_seed(seed), trial())[1] for seed in SEEDS], 0)


def mean_iou(masks: Any, gold: Any) -> float:
    return np.mean([(masks[item] & truth).sum() / (masks[item] | truth).sum() for item, truth in gold.items()])


def masks() -> Lines:
    frame, gold = coco_masks()
    yield ["IoU on seg_coco_crowd", "majority", "auto"]
    for most in (None, 10, 5, 3):
        scores = []
        for seed in SEEDS if most else [0]:
            part = frame.sample(frac=1, random_state=seed).groupby("task").head(most or len(frame))
            votes = gcecore.ArrayAnnotations(part.task, part.worker, part.segmentation)
            labels = (gcecore.aggregate(votes, method).labels for method in ("majority", "auto"))
            scores.append([mean_iou(dict(zip(votes.item_ids, x, strict=True)), gold) for x in labels])
        yield [f"{most or 'all'} annotators an object", *(f"{x:.4f}" for x in np.mean(scores, 0))]


def spans_in(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """As in CoNLL's own scoring, an I that continues nothing starts a span."""
    starts = [at for at, tag in enumerate(tags) if tag[0] != "I" or not at or tags[at - 1][2:] != tag[2:]]
    return {(start, end, tags[start][2:]) for start, end in zip(starts, [*starts[1:], len(tags)], strict=True)} - {
        (start, start + 1, "") for start in starts
    }


def span_f1(found: Any, gold: Any) -> float:
    pairs = [(spans_in(x), spans_in(truth.split())) for x, truth in zip(found, gold, strict=True)]
    return 200 * sum(len(x & y) for x, y in pairs) / sum(len(x) + len(y) for x, y in pairs)


def token_features(texts: Sequence[str], buckets: int) -> torch.Tensor:
    """Each token's word, affixes and shape, and its neighbours' words and shapes, as hashed codes."""
    rows = []
    for words in map(str.split, texts):
        lower = ["", "", *(word.lower() for word in words), "", ""]
        shapes = [
            "",
            "",
            *(re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", re.sub(r"\d+", "0", x))) for x in words),
            "",
            "",
        ]
        for at in range(2, len(lower) - 2):
            keys = (
                *lower[at - 2 : at + 3],
                *shapes[at - 1 : at + 2],
                lower[at][:3],
                lower[at][-3:],
                shapes[at - 1 : at + 2],
            )
            rows.append([zlib.crc32(f"{place} {key}".encode()) % buckets for place, key in enumerate(keys)])
    return torch.tensor(rows)


def tokens(is_development: bool = False) -> Lines:
    frame, gold = (
        pd.read_csv(file_of("seq_conll_ner", "annotations"), dtype=str, keep_default_na=False),
        gold_of("seq_conll_ner"),
    )
    texts = pd.read_csv(file_of("seq_conll_ner", "texts"), dtype=str, keep_default_na=False).set_index("item").text
    test = frame["item"].unique()[::5] if is_development else gold.index[gold.split == "test"]
    frame = frame[~frame["item"].isin(test)]
    votes = gcecore.ArrayAnnotations(frame["item"], frame.annotator, frame.label)
    x, unseen = (token_features(texts[ids], 1 << 16) for ids in (votes.item_ids, test))
    ends = np.cumsum([len(text.split()) for text in texts[test]])[:-1]

    def tagger(criterion: Any) -> float:
        network = nn.Sequential(nn.EmbeddingBag(1 << 16, len(votes.classes), mode="sum"))
        nn.init.zeros_(network[0].weight)
        codes = train(network, x, criterion, 256, 10, 0.01)(unseen).argmax(1).numpy()
        return span_f1(np.split(votes.classes[codes], ends), gold.label[test])

    yield ["span F1 on seq_conll_ner", "labels", "a tagger trained on them"]
    for method in ("majority", "auto"):
        result = gcecore.aggregate(votes, method)
        hard = torch.tensor(pd.Index(votes.classes).get_indexer(np.concatenate(result.labels)))
        scores = span_f1(result.labels, gold.label[votes.item_ids]), mean_of(partial(tagger, on(hard)))
        yield [method, *(f"{score:.1f}" for score in scores)]
    soft = torch.tensor(np.concatenate([result.proba_of(item) for item in votes.item_ids]), dtype=torch.float32)
    yield ["auto's probabilities", "", f"{mean_of(partial(tagger, on(soft))):.1f}"]
    criterion = CrowdLoss(votes).requires_grad_(False)
    rows = torch.tensor(np.concatenate(criterion.rows_of(votes.item_ids)))
    yield ["CrowdLoss", "", f"{mean_of(partial(tagger, lambda z, places: criterion(z, rows[places]))):.1f}"]


def on(targets: torch.Tensor, loss: Any = F.cross_entropy) -> Any:
    return lambda outputs, rows: loss(outputs, targets[rows])


PREVALENCES = np.array([0.02, 0.05, 0.2, 0.5])
TAGGERS = {  # by annotator, the ranges of their chances of missing a tag and of adding one, and the votes an item
    "careful, 5 votes": ((0.05, 0.3), (0.0, 0.03), 5),
    "forgetful, 3 votes": ((0.2, 0.6), (0.0, 0.02), 3),
    "noisy, 5 votes": ((0.05, 0.35), (0.05, 0.35), 5),
    "careful, 1 vote": ((0.05, 0.3), (0.0, 0.03), 1),
}


def tagged(misses: Any, adds: Any, each: int, seed: int) -> tuple[np.ndarray, np.ndarray, gcecore.Annotations]:
    """Features and true tags of 8,000 items, and 30 annotators' votes on the first half."""
    rng, tags = np.random.default_rng(seed), len(PREVALENCES)
    truth = rng.random((8_000, tags)) < PREVALENCES
    x = (truth @ rng.normal(0, 0.75, (tags, 24)) + rng.normal(size=(8_000, 24))).astype(np.float32)
    who = rng.random((4_000, 30)).argsort(1)[:, :each]
    chances = np.where(truth[:4_000, None], 1 - rng.uniform(*misses, (30, 1))[who], rng.uniform(*adds, (30, 1))[who])
    lists = [np.flatnonzero(row) for row in (rng.random(chances.shape) < chances).reshape(-1, tags)]
    return x, truth, gcecore.Annotations.from_triples(np.arange(4_000).repeat(each), who.ravel(), lists)


def tags(is_development: bool = False) -> Lines:
    yield ["F1 of a classifier", "trained on", *(f"at {x:.0%}" for x in PREVALENCES)]
    for name, crowd in TAGGERS.items():
        scores: dict[str, list[np.ndarray]] = {}
        for seed in SEEDS:
            x, truth, votes = tagged(*crowd, seed + 100 * is_development)
            majority, auto = (
                torch.tensor(gcecore.aggregate(votes, method).proba).float() for method in ("majority", "auto")
            )
            losses = {"majority": (majority >= 0.5).float(), "auto": auto}
            losses = {key: on(y, F.binary_cross_entropy_with_logits) for key, y in losses.items()}
            for key, criterion in (losses | {"CrowdLoss": CrowdLoss(votes).requires_grad_(False)}).items():
                torch.manual_seed(seed)
                network = nn.Sequential(nn.Linear(24, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, truth.shape[1]))
                found = train(network, torch.tensor(x[:4_000]), criterion, 64, 10, 0.1)(torch.tensor(x[4_000:])) > 0
                scores.setdefault(key, []).append(100 * f1_score(truth[4_000:], found.numpy(), average=None))
        for key, found in scores.items():
            yield [name, key, *(f"{x:.1f}" for x in np.mean(found, 0))]
    votes = gcecore.read_annotations(file_of("ml_medrel", "annotations"))
    results = {method: gcecore.aggregate(votes, method) for method in ("majority", "auto")}
    for tag, gold in gold_of("ml_medrel").groupby("option"):
        for method, result in results.items():
            right = pd.Series(result.by_tag[tag].labels, result.item_ids)[gold.index] == (gold.label == "1")
            yield [f"accuracy of ml_medrel's {tag}", method, f"{100 * right.mean():.1f}", "", "", ""]


def ratings(is_development: bool = False) -> Lines:
    votes, gold = (
        gcecore.read_annotations(file_of("movie_ratings", "annotations"), kind="ratings"),
        gold_of("movie_ratings"),
    )
    features = (
        pd.read_csv(file_of("movie_ratings", "features"), dtype={"item": str}).set_index("item").astype(np.float32)
    )
    truth, test = gold.label.astype(float), votes.item_ids[::4] if is_development else gold.index[gold.split == "test"]
    votes = votes.select(~pd.Index(votes.item_ids).isin(test))
    x, unseen, rated = (
        features.loc[votes.item_ids].to_numpy(),
        features.loc[test].to_numpy(),
        gcecore.aggregate(votes).ratings,
    )
    means = gcecore.aggregate(votes, "majority").proba @ votes.classes.astype(float)
    yield ["movie_ratings", "RMSE of the values", "R² on test films"]
    for name, values in (("mean vote, and ridge", means), ("auto, and ridge", rated.values)):
        predicted = RidgeCV(np.geomspace(1, 1e7, 30)).fit(x, values).predict(unseen)
        error = np.sqrt(np.mean((values - truth[votes.item_ids]) ** 2))
        yield [name, f"{error:.3f}", f"{r2_score(truth[test], predicted):.3f}"]
    by_row = replace(votes, item_ids=np.arange(len(x)))
    fits = (model.predict_values(model.fit(x, by_row, seed=seed), unseen) for seed in SEEDS)
    yield ["model.fit", "", f"{np.mean([r2_score(truth[test], values) for values in fits]):.3f}"]
    criterion, inputs = CrowdLoss(votes).requires_grad_(False), [torch.tensor(part / x.std()) for part in (x, unseen)]

    def linear() -> float:
        scores = train(nn.Sequential(nn.Dropout(0.2), nn.Linear(x.shape[1], 1)), inputs[0], criterion, 64, 40, 0.0)(
            inputs[1]
        )
        return r2_score(truth[test], criterion.values(scores))

    yield ["a linear score under CrowdLoss", "", f"{mean_of(linear):.3f}"]


PARTS: dict[str, Callable[[bool], Lines]] = {
    "masks": lambda _: masks(),
    "tokens": tokens,
    "tags": tags,
    "ratings": ratings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.kinds")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--development", action="store_true", help="score on held-out training items, and other draws")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        header, *lines = PARTS[part](arguments.development)
        print_table(header, lines)

"""The public data sets, which are not part of the project."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import gcecore

FOLDER = Path(os.environ.get("GCECORE_DATA", Path(__file__).parents[2] / "shared" / "data"))
AGGREGATION_SETS = ["bird", "dog", "rte", "web", "trec", "cf", "music", "sp", "zc_all", "product", "face"]
AGGREGATION_SETS += ["labelme", "reuters", "enisear", "movie_3class", "mbic_bias", "mbic_opinion"]
AGGREGATION_SETS += ["medrel_cause", "medrel_treat", "llm_framing"]


def file_of(name: str, part: str) -> Path:
    path = FOLDER / name / f"{part}.csv"
    return path if path.exists() else path.with_suffix(".csv.gz")


def gold_of(name: str) -> pd.DataFrame:
    return pd.read_csv(file_of(name, "gold"), dtype=str, keep_default_na=False).set_index("item")


def votes_and_truth(name: str) -> tuple[gcecore.Annotations, np.ndarray]:
    """A set's votes, and each item's gold class as a code, or -1."""
    votes = gcecore.read_annotations(file_of(name, "annotations"))
    return votes, pd.Index(votes.classes).get_indexer(gold_of(name).label.reindex(votes.item_ids))


def as_frame(votes: gcecore.Annotations) -> pd.DataFrame:
    """Codes in crowd-kit's form."""
    return pd.DataFrame({"task": votes.items, "worker": votes.annotators, "label": votes.labels})


def coco_masks() -> tuple[pd.DataFrame, dict[int, np.ndarray]]:
    """The masks of seg_coco_crowd in crowd-kit's form, and each object's gold mask."""
    frame, arrays = pd.read_csv(file_of("seg_coco_crowd", "annotations")), np.load(FOLDER / "seg_coco_crowd/masks.npz")
    votes = {item: arrays[f"votes_{item}"] for item in frame["item"].unique()}
    masks = [votes[item][place] for item, place in zip(frame["item"], frame.mask_index, strict=True)]
    gold = {item: arrays[f"gold_{item}"] for item in votes}
    return pd.DataFrame({"task": frame["item"], "worker": frame.annotator, "segmentation": masks}), gold

"""A trained model, and what it can say."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit, softmax

from gcecore_kernels.ops.crowd import Confusions

from ..aggregation.crowd import check_size
from ..aggregation.evidence import with_votes
from ..data.annotations import Annotations
from ..data.csr import slots_of
from ..data.features import Column, Features, as_features
from ..data.ids import locate
from . import network
from .scaling import Scaling
from .settings import Settings
from .trunks import Params

CHUNK = 2048  # items that go through the network at a time


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    params: Params
    table: np.ndarray  # (R, D): each annotator's deviation from the crowd
    scaling: Scaling
    shape: tuple[int, ...]  # of an item's features
    columns: tuple[Column, ...]  # if they came from a table
    classes: np.ndarray
    annotator_ids: np.ndarray
    settings: Settings  # with every choice filled in
    epochs: int  # where training stopped
    reasons: tuple[str, ...]  # for the choices
    confusions: Confusions[np.ndarray] | None = None  # of the objective "crowd", with a last row for a stranger
    scale: np.ndarray | None = None  # each class's value, if they are ratings

    def __repr__(self) -> str:
        q = f" with q = {self.settings.q}" if self.settings.q else ""
        return (
            f"<Model of {len(self.classes):,} classes and {len(self.table):,} annotators: "
            f"{self.settings.objective}{q}, {self.epochs} epochs>"
        )


_apply = jax.jit(network.apply, static_argnums=1)


def run_network(params: Params, trunk: Any, x: np.ndarray, fields: int = 3) -> network.Outputs:
    """The first few outputs for scaled features, in NumPy. Chunks are padded to a few sizes, to compile few."""
    size, parts = 32 if len(x) <= 32 else 256 if len(x) <= CHUNK else CHUNK, []
    for start in range(0, max(len(x), 1), size):
        chunk = np.zeros((size, *x.shape[1:]), np.float32)
        chunk[: len(x) - start] = x[start : start + size]
        parts.append(_apply(params, trunk, chunk)[:fields])
    joined = [np.concatenate(arrays)[: len(x)] for arrays in zip(*parts, strict=True)]
    return network.Outputs._make([*joined, None][:4])


def checked(model: Model, features: Any) -> Features:
    features = as_features(features, model.columns)
    if features.shape != model.shape:
        raise ValueError(f"the model takes items of shape {model.shape}, not {features.shape}")
    return features


def outputs_by_block(
    model: Model, features: Any, rows: np.ndarray | None = None, fields: int = 3
) -> Iterator[network.Outputs]:
    features, params = checked(model, features), jax.device_put(model.params)
    rows = np.arange(len(features)) if rows is None else rows
    for block in features.blocks(rows) if len(rows) else [rows]:
        yield run_network(params, model.settings.trunk, model.scaling(features.take(block)), fields)


def _proba(model: Model, features: Any, rows: np.ndarray | None = None) -> np.ndarray:
    return np.concatenate(
        [softmax(x.class_logits.astype(float), axis=1) for x in outputs_by_block(model, features, rows)]
    )


def predict_proba(model: Model, features: Any) -> np.ndarray:
    """(N, K), in the order of `model.classes`. `features` is an array, or `Features`."""
    return _proba(model, features)


def predict(model: Model, features: Any) -> np.ndarray:
    """Each item's most probable class, as the user's own value."""
    return model.classes[np.concatenate([x.class_logits.argmax(1) for x in outputs_by_block(model, features)])]


def predict_values(model: Model, features: Any) -> np.ndarray:
    """Each item's expected rating, from a model that was trained on ratings."""
    if model.scale is None:
        raise ValueError("this model was trained on classes: read the votes with kind='ratings'")
    return _proba(model, features) @ model.scale


def rows_of_annotators(model: Model, annotator_ids: Any) -> np.ndarray:
    places = locate(model.annotator_ids, annotator_ids)
    return model.table[places] * (places >= 0)[:, None]


def _skills(model: Model, annotator_ids: Any) -> np.ndarray | None:
    """(annotators, K): the chance that each is right about an item of each class, if they attend."""
    if model.confusions is None:
        return None
    places, (shared, bias, diagonal) = locate(model.annotator_ids, annotator_ids), model.confusions
    leaning = softmax(bias[places].astype(float), axis=1)
    if shared is None:
        right, wrong = leaning, 1 - leaning
    else:
        exps = softmax(shared.astype(float), axis=1)
        right, wrong = leaning * exps.diagonal(), leaning @ (exps * (1 - np.eye(len(exps)))).T
    right = right * np.exp(diagonal[places], dtype=float)
    return (right / (right + wrong)).astype(np.float32)


def reliability(model: Model, features: Any, annotators: Any = None) -> np.ndarray:
    """(N, annotators): the chance that each of these annotator ids, or of all, attends to an item and is right.

    That is λ Σ_k p[k] C[k, k], and λ alone for a model with no confusions. One that the model never saw gets
    the crowd's. It says where an annotator agrees with the model, and is not a calibrated accuracy.
    """
    features, ids = checked(model, features), model.annotator_ids if annotators is None else annotators
    rows = rows_of_annotators(model, ids)
    advice = "Name some annotators, or use summarize_annotators"
    check_size("the reliabilities", len(features), len(rows), advice=advice)
    skills, parts = _skills(model, ids), []
    for z, hidden, common, _ in outputs_by_block(model, features):
        attends = expit(hidden @ rows.T + common[:, None])
        parts.append(attends if skills is None else attends * (softmax(z, axis=1) @ skills.T))
    return np.concatenate(parts)


class AnnotatorSummary(NamedTuple):
    annotator_ids: np.ndarray
    votes: np.ndarray
    accuracy: np.ndarray  # agreement with the model's class, with a few pseudo-votes at the crowd's
    reliability: np.ndarray  # its mean on their own items; NaN with no vote


def summarize_annotators(model: Model, features: Any, votes: Annotations) -> AnnotatorSummary:
    """A line for each annotator of these votes, in time and memory that grow with the votes alone."""
    features, votes = checked(model, features), votes.with_classes(model.classes)
    table, skills = rows_of_annotators(model, votes.annotator_ids), _skills(model, votes.annotator_ids)
    (agrees, trust), first = np.empty((2, votes.n_votes), np.float32), 0
    for z, hidden, common, _ in outputs_by_block(model, features, features.rows_of(votes.item_ids)):
        offsets, slots = slots_of(votes.offsets, np.arange(first, first := first + len(z)))
        items = np.repeat(np.arange(len(z)), np.diff(offsets))
        agrees[slots] = z.argmax(1)[items] == votes.labels[slots]
        trust[slots] = expit(np.einsum("vd,vd->v", hidden[items], table[votes.annotators[slots]]) + common[items])
        if skills is not None:
            trust[slots] *= np.einsum("vk,vk->v", softmax(z, axis=1)[items], skills[votes.annotators[slots]])
    counts, right, trusted = (np.bincount(votes.annotators, x, votes.n_annotators) for x in (None, agrees, trust))
    accuracy = (right + 3 * right.sum() / max(votes.n_votes, 1)) / (counts + 3)
    return AnnotatorSummary(votes.annotator_ids, counts, accuracy, trusted / np.where(counts > 0, counts, np.nan))


def posterior(model: Model, features: Any, votes: Annotations, gold: Mapping[Any, Any] | None = None) -> np.ndarray:
    """(items of `votes`, K): class probabilities from both the features and the votes."""
    features = checked(model, features)
    return with_votes(
        _proba(model, features, features.rows_of(votes.item_ids)), votes.with_classes(model.classes), gold
    )

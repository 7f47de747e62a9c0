"""Other libraries' ways to learn a classifier from a crowd.

The networks are ours, with the scaling, dropout, input noise, weight decay and schedule that `fit` chose for the set.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from cleanlab.multiannotator import get_label_quality_multiannotator
from crowdkit.learning import CoNAL, CrowdLayer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from threadpoolctl import threadpool_limits
from torch.nn import functional as F

import gcecore
from gcecore import model

from .baselines import Predictor, majority_labels


class Network(torch.nn.Module):
    """Gives the class logits and the embedding."""

    def __init__(self, like: model.Model) -> None:
        super().__init__()
        torch.manual_seed(like.settings.seed)
        self.settings, widths = like.settings, (*like.shape, *like.settings.trunk.widths, len(like.classes))
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*sizes) for sizes in pairwise(widths))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        x = x + self.training * self.settings.input_noise * torch.randn_like(x)
        for layer in self.layers[:-1]:
            x = F.dropout(layer(x).relu(), self.settings.dropout, self.training)
        return self.layers[-1](x), x


def _with_crowd_kit(x: np.ndarray, votes: gcecore.Annotations, like: model.Model, head: Any, outputs: Any) -> Predictor:
    network, settings, inputs = Network(like), like.settings, torch.tensor(like.scaling(x))
    rates = {"lr": settings.learning_rate, "weight_decay": settings.l2}, {"lr": 5 * settings.learning_rate}
    optimiser = torch.optim.Adam([{"params": x.parameters(), **y} for x, y in zip((network, head), rates, strict=True)])
    steps = math.ceil(len(x) / settings.batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps * settings.max_epochs)
    for _ in range(settings.max_epochs):
        for rows in torch.randperm(len(x)).tensor_split(steps):
            batch = votes.select(rows.numpy())
            items, annotators, labels = (torch.tensor(a).long() for a in (batch.items, batch.annotators, batch.labels))
            logits, embedding = network(inputs[rows])
            optimiser.zero_grad()
            F.cross_entropy(outputs(logits[items], embedding[items], annotators), labels).backward()
            optimiser.step()
            schedule.step()
    return lambda x: network.eval()(torch.tensor(like.scaling(x)))[0].softmax(1).detach().numpy()


def crowd_layer(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    layer = CrowdLayer(votes.n_classes, votes.n_annotators, "mw")
    return _with_crowd_kit(x, votes, like, layer, lambda logits, _, who: layer(logits.softmax(1), who))


def conal(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    layer = CoNAL(votes.n_classes, votes.n_annotators)
    return _with_crowd_kit(x, votes, like, layer, lambda logits, embedding, who: layer(embedding, logits, who))


def annot_mix(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    from skactiveml.classifier.multiannotator import AnnotMixClassifier  # it is not among the `dev` extras
    from skorch.callbacks import LRScheduler

    settings = like.settings  # it does better with less weight decay
    options = {"optimizer": torch.optim.Adam, "lr": settings.learning_rate, "optimizer__weight_decay": settings.l2 / 10}
    options |= {"max_epochs": settings.max_epochs, "batch_size": settings.batch_size, "iterator_train__shuffle": True}
    options |= {"callbacks": [LRScheduler("CosineAnnealingLR", T_max=settings.max_epochs)], "verbose": 0}
    learner = AnnotMixClassifier(Network(like), classes=votes.classes, missing_label=-1, neural_net_param_dict=options)
    learner.fit(like.scaling(x), np.asarray(votes))
    return lambda x: learner.predict_proba(like.scaling(x))


@threadpool_limits.wrap(1)  # on problems this small, threads slow it down
def _tuned_regression(x: np.ndarray, labels: np.ndarray) -> Any:
    grid, folds = {"C": np.logspace(-4, 1, 11)}, KFold(5, shuffle=True, random_state=0)
    return GridSearchCV(LogisticRegression(max_iter=1_000), grid, cv=folds).fit(x, labels).best_estimator_


def regression(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    """Logistic regression on the majority's labels, tuned by cross-validation."""
    fitted = _tuned_regression(like.scaling(x), majority_labels(votes))
    return lambda x: fitted.predict_proba(like.scaling(x))


def crowdlab(x: np.ndarray, votes: gcecore.Annotations, like: model.Model) -> Predictor:
    """The same regression, trained again on the labels that cleanlab makes of its predictions and the votes."""
    inputs, table, labels = like.scaling(x), np.asarray(votes), majority_labels(votes)
    proba = cross_val_predict(_tuned_regression(inputs, labels), inputs, labels, method="predict_proba")
    options = {"return_detailed_quality": False, "return_annotator_stats": False, "verbose": False}
    found = get_label_quality_multiannotator(np.where(table < 0, np.nan, table), proba, **options)
    fitted = _tuned_regression(inputs, found["label_quality"].consensus_label.to_numpy(int))
    return lambda x: fitted.predict_proba(like.scaling(x))


LEARNERS = {
    "regression": regression,
    "cleanlab": crowdlab,
    "CrowdLayer": crowd_layer,
    "CoNAL": conal,
    "Annot-Mix": annot_mix,
}

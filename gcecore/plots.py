"""The GCECDL paper's pictures. Each function returns a matplotlib figure, and leaves pyplot's state alone."""

import math
from typing import Any

import numpy as np

from .extras import needing
from .model import Model, grad_cam, predict, predict_proba, reliability
from .model.prediction import checked

with needing("plots"):
    from matplotlib.figure import Figure

MOST_ANNOTATORS = 8  # unless they are named
MOST_POINTS = 2_000


def _named(model: Model, annotators: Any) -> list[Any]:
    return list(model.annotator_ids[:MOST_ANNOTATORS] if annotators is None else annotators)


def _literal(value: Any) -> str:
    """Between dollar signs, matplotlib would read a name as mathematics."""
    return str(value).replace("$", r"\$")


def _sample(model: Model, features: Any) -> np.ndarray:
    features = checked(model, features)
    return features.take(np.sort(np.random.default_rng(0).permutation(len(features))[:MOST_POINTS]))


def over_input(model: Model, features: Any, annotators: Any = None, truth: Any = None) -> Figure:
    """Class probabilities and each annotator's reliability, along a single feature (Figs. 4 and 5).

    `truth`, (N, annotators), shades where each one really is right.
    """
    x, names = checked(model, features).values, _named(model, annotators)
    if x.shape[1:] != (1,):
        raise ValueError(f"this picture is for one feature, not {x.shape[1:]}: see reliability_map")
    order = x[:, 0].argsort()
    x, figure = x[order], Figure((7, 2 + 0.7 * len(names)), layout="constrained")
    top, *rows = figure.subplots(1 + len(names), sharex=True, height_ratios=[2.2, *[1] * len(names)])
    lines = top.plot(x[:, 0], predict_proba(model, x))
    top.legend(
        lines,
        [f"class {_literal(name)}" for name in model.classes],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=5,
        frameon=False,
    )
    top.set_ylabel("probability")
    for place, (axes, name, trust) in enumerate(zip(rows, names, reliability(model, x, names).T, strict=True)):
        if truth is not None:
            axes.fill_between(x[:, 0], np.asarray(truth)[order, place], color="0.87", linewidth=0)
        axes.plot(x[:, 0], trust, color="black", linewidth=1.2)
        axes.set(ylabel=_literal(name), ylim=(-0.08, 1.08), yticks=(0, 1))
    rows[0].set_title("each annotator's reliability", fontsize="medium")
    rows[-1].set_xlabel("input" if truth is None else "input (shaded where the annotator really is right)")
    return figure


def reliability_map(model: Model, features: Any, annotators: Any = None) -> Figure:
    """A t-SNE map of the items, coloured by predicted class and then by each annotator's reliability."""
    from sklearn.manifold import TSNE

    x, names = _sample(model, features), _named(model, annotators)
    places = TSNE(perplexity=min(30, len(x) / 4), random_state=0).fit_transform(model.scaling(x).reshape(len(x), -1))
    rows = math.ceil((1 + len(names)) / 3)
    figure = Figure((9, 2.7 * rows), layout="constrained")
    first, *rest = (figure.add_subplot(rows, 3, 1 + place, xticks=[], yticks=[]) for place in range(1 + len(names)))
    first.scatter(
        places[:, 0], places[:, 1], c=predict_proba(model, x).argmax(1) % 10, s=6, cmap="tab10", vmin=0, vmax=10
    )
    first.set_title("predicted class")
    for axes, name, trust in zip(rest, names, reliability(model, x, names).T, strict=True):
        dots = axes.scatter(places[:, 0], places[:, 1], c=trust, s=6, vmin=0, vmax=1)
        axes.set_title(f"annotator {_literal(name)}")
    figure.colorbar(dots, ax=[first, *rest], label="reliability", shrink=0.7)
    return figure


def reliability_densities(model: Model, features: Any, annotators: Any = None) -> Figure:
    """How each annotator's reliability is spread over the items."""
    names = _named(model, annotators)
    figure = Figure((6, 1 + 0.7 * len(names)), layout="constrained")
    rows = figure.subplots(len(names), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, name, trust in zip(rows, names, reliability(model, _sample(model, features), names).T, strict=True):
        axes.hist(trust, 25, range=(0, 1), density=True)
        axes.axvline(trust.mean(), color="black", linewidth=1)
        axes.set(ylabel=_literal(name), yticks=[])
    rows[-1].set_xlabel("reliability (the line is its mean)")
    figure.supylabel("annotator", size="medium")
    return figure


def attention(model: Model, images: Any, annotators: Any = None) -> Figure:
    """Grad-CAM++ of a few images: for the predicted class, and for each annotator's reliability (Figs. 6 and 7)."""
    x, names = checked(model, images).values, _named(model, annotators)
    if not 0 < len(x) <= 32:
        raise ValueError(f"this picture has a row for each image, and takes 1 to 32 of them, not {len(x):,}")
    heats = [grad_cam(model, x, name) for name in (None, *names)]
    figure = Figure((1.4 * (2 + len(names)), 1.55 * len(x)), layout="constrained")
    grid = figure.subplots(len(x), 2 + len(names), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for n, (row, label, trusts) in enumerate(zip(grid, predict(model, x), reliability(model, x, names), strict=True)):
        titles = [
            "",
            f"class {label}",
            *(f"{name}: {trust:.2f}" for name, trust in zip(names, trusts, strict=True)),
        ]
        for axes, title, heat in zip(row, titles, [None, *heats], strict=True):
            axes.imshow(x[n].reshape(*x.shape[1:3], -1).mean(2), cmap="gray")
            axes.set_title(_literal(title), size="small")
            if heat is not None:
                axes.imshow(heat[n], cmap="inferno", alpha=0.65, vmin=0, vmax=1)
    return figure

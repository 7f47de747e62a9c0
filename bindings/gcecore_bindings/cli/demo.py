"""`gcecore demo`: the paper's five annotators, simulated on scikit-learn's Wine set."""

from argparse import Namespace

import numpy as np
from sklearn.datasets import load_wine

import gcecore
from gcecore import model, simulate


def run(_: Namespace) -> None:
    x, truth = load_wine(return_X_y=True)
    votes, test = simulate.paper_votes(simulate.paper_positions(x, truth), truth).split(0.3)
    print(f"Wine, with the GCECDL paper's simulated annotators: {votes.summary()}\n", flush=True)

    def accuracy(labels: np.ndarray, items: np.ndarray) -> str:
        return f"{(labels == truth[items]).mean():6.1%}"

    majority = gcecore.aggregate(votes, "majority").labels
    fitted = model.fit(x, votes)
    no_votes, labels = votes.select_votes(votes.labels < 0), dict(zip(votes.item_ids, majority, strict=True))
    plain = model.fit(x, no_votes, fitted.settings, gold=labels, held_out=0)
    print(f"{'Accuracy':42}{'training':>10}{'test':>10}")
    print(f"{'  majority vote':42}{accuracy(majority, votes.item_ids):>10}")
    for name, each in (("a network trained on majority vote", plain), ("gcecore", fitted)):
        scores = (accuracy(model.predict(each, x[part.item_ids]), part.item_ids) for part in (votes, test))
        print(f"  {name:40}" + "".join(f"{score:>10}" for score in scores))

    print(f"\n{'Accuracy of each annotator':42}{'estimated':>10}{'true':>10}")
    for annotator, estimate in enumerate(model.summarize_annotators(fitted, x, votes).accuracy):
        theirs = votes.annotators == annotator
        true = accuracy(votes.labels[theirs], votes.item_ids[votes.items[theirs]])
        print(f"  {f'annotator {annotator + 1}':40}{estimate:>10.1%}{true:>10}")
    print(f"\n{fitted}")

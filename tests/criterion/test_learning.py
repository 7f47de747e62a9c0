"""What a network learns from `CrowdLoss`, on ordinary crowds."""

import numpy as np
import pytest
import torch
from torch import nn

from bench.simulated import Design
from gcecore import Annotations, simulate
from gcecore_bindings.torch import CrowdLoss


def trained(criterion, x, rate=None, steps=300):
    """A network. The criterion's tables reach the optimiser only if they have a rate."""
    torch.manual_seed(0)
    trunk, top = nn.Sequential(nn.Linear(x.shape[1], 32), nn.Tanh()), nn.Linear(32, len(criterion.classes))
    network, x = nn.Sequential(trunk, top), torch.tensor(x, dtype=torch.float32)
    groups = [{"params": network.parameters()}, *[{"params": criterion.parameters(), "lr": rate}] * bool(rate)]
    optimiser = torch.optim.AdamW(groups, 1e-2, fused=True)
    for step in range(steps):
        rows, optimiser.param_groups[0]["lr"] = torch.randint(len(x), (128,)), 1e-2 * (1 - step / steps)
        hidden = trunk(x[rows])
        optimiser.zero_grad()
        criterion(top(hidden), rows, hidden if criterion.in_features else None).backward()
        optimiser.step()
    return lambda x: network(torch.tensor(x, dtype=torch.float32)).argmax(1).numpy()


def features_of(truth, seed=1):
    """The best possible accuracy is 93% with two equally common classes, and 88% with three."""
    return np.random.default_rng(seed).normal(size=(len(truth), 4)) + 3 / 2**0.5 * np.eye(4)[truth]


def lone_answerers():
    rng = np.random.default_rng(0)
    truth, who = rng.integers(2, size=2_000), np.argsort(rng.random((2_000, 24)))[:, :5]
    labels = (truth[:, None] ^ (rng.random(who.shape) > 0.88)) * (who >= 13)
    return Annotations.from_triples(np.arange(2_000).repeat(5), who.ravel(), labels.ravel()), truth


CROWDS = {
    "13 of 24 always give one answer": (lone_answerers(), 0.91),
    "sorted batches": (Design(2_000, 3, votes_an_item=9, shown="in sorted batches").draw(0), 0.86),
    "one vote an item": (Design(2_000, votes_an_item=1, spammers=0.3).draw(0), 0.9),
    "three votes an annotator": (Design(2_000, 3, votes_an_annotator=3).draw(0), 0.86),
}


@pytest.mark.parametrize("rate", [None, 2e-5, 1e-2])
@pytest.mark.parametrize("name", CROWDS)
def test_any_rate_for_the_tables(name, rate):
    (votes, truth), least = CROWDS[name]
    predict = trained(CrowdLoss(votes), features_of(truth), rate)
    assert (predict(features_of(truth, 2)) == truth).mean() > least


def test_features_show_who_guesses_where_single_votes_cannot():
    rng = np.random.default_rng(0)
    truth, who = rng.integers(3, size=3_000), rng.integers(6, size=3_000)
    labels = np.where(who < 2, rng.integers(3, size=3_000), truth)
    criterion = CrowdLoss(Annotations.from_triples(np.arange(3_000), who, labels))
    assert len(set(criterion.accuracy().values())) == 1
    trained(criterion, features_of(truth), 1e-2)
    accuracy = list(criterion.accuracy().values())
    assert max(accuracy[:2]) < 0.5 < 0.85 < min(accuracy[2:])


def test_class_weights_find_a_rare_class():
    votes, truth = Design(3_000, rarest=0.05, knowing=(0.6, 0.9)).draw(0)
    x, unseen = features_of(truth), features_of(np.ones(1_000, int), 2)
    plain, weighted = (trained(CrowdLoss(votes, class_weights=w), x)(unseen).mean() for w in (None, [1, 20]))
    assert weighted > max(plain + 0.1, 0.85)


def test_gold_settles_a_crowd_that_is_wrong_together():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=1_500)
    votes = Annotations.from_dense(truth[:, None] ^ (rng.random((1_500, 5)) > [0.1, 0.15, 0.1, 0.9, 0.85]))
    predict = trained(CrowdLoss(votes, gold=dict(enumerate(truth[:30].tolist()))), features_of(truth))
    assert (predict(features_of(truth, 2)) == truth).mean() > 0.91


def test_reliability_that_depends_on_the_input():
    x, truth = simulate.paper_line(1_000)
    votes, x = simulate.paper_votes(x[:, 0], truth), 8 * (x - 0.5)
    plain, with_head = (
        (trained(CrowdLoss(votes, in_features=width), x, 1e-2, 600)(x) == truth).mean() for width in (None, 32)
    )
    assert with_head > max(plain, 0.9)

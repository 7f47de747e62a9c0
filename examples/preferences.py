"""Learn a reward for each argument from a crowd's preferences, beside plain Bradley-Terry.

    python examples/preferences.py VOTES.csv

The table has a row for each vote, with the columns item, annotator, label (left, right or tie), left and right.
It was written for the arguments of Habernal & Gurevych 2016, which 3,815 annotators compared.
"""

import sys

import numpy as np
import pandas as pd
import torch
from torch.nn import functional as F

import gcecore
from gcecore_bindings.torch import CrowdLoss

frame = pd.read_csv(sys.argv[1]).query("label != 'tie'")
codes, arguments = pd.factorize(frame[["left", "right"]].to_numpy().ravel())
sides, said_right = torch.tensor(codes.reshape(-1, 2)), torch.tensor(frame.label.eq("right").to_numpy(np.float32))
is_held_out = frame["item"].isin(frame["item"].drop_duplicates().sample(frac=0.2, random_state=0)).to_numpy(copy=True)


def train(loss_of):
    """A reward model would give these rewards from the texts. Here each argument simply has its own."""
    rewards = torch.zeros(len(arguments), requires_grad=True)
    optimiser = torch.optim.Adam([rewards], 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        (loss_of(rewards[sides[:, 1]] - rewards[sides[:, 0]]) + 1e-5 * rewards.square().sum()).backward()
        optimiser.step()
    return (rewards[sides[:, 1]] - rewards[sides[:, 0]]).detach().sigmoid()[is_held_out]


def show(name, chances):
    said = said_right[is_held_out]
    nll, accuracy = F.binary_cross_entropy(chances, said), (chances.round() == said).float().mean()
    print(f"{name:14} NLL {nll:.4f}  accuracy {accuracy:.4f}")


show(
    "Bradley-Terry",
    train(lambda gaps: F.binary_cross_entropy_with_logits(gaps[~is_held_out], said_right[~is_held_out])),
)

# A difference of rewards is one logit: the log-odds of the second class, "right".
criterion = CrowdLoss(gcecore.Annotations.from_frame(frame[~is_held_out], classes=["left", "right"]), binary=True)
firsts = np.flatnonzero(~frame["item"].duplicated() & ~is_held_out)  # one row of the table for each pair
rows = torch.tensor(criterion.rows_of(frame["item"].iloc[firsts]))
show("CrowdLoss", train(lambda gaps: criterion(gaps[firsts], rows)))

"""Train a PyTorch model on a sparse crowd of 2,000 annotators. An item's label is its row in the votes."""

import torch
from torch.utils.data import DataLoader, TensorDataset

from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss

torch.manual_seed(0)
features, truth, votes, _ = simulate.large_crowd(items=5_000, annotators=2_000)
x = torch.from_numpy(features)

model, criterion = torch.nn.Linear(32, votes.n_classes), CrowdLoss(votes)
optimiser = torch.optim.AdamW(model.parameters(), 1e-2)

for _ in range(5):
    for inputs, rows in DataLoader(TensorDataset(x, torch.arange(len(x))), 128, shuffle=True):
        optimiser.zero_grad()
        criterion(model(inputs), rows).backward()
        optimiser.step()

print(f"accuracy {(model(x).argmax(1).numpy() == truth).mean():.3f}")

"""Train with Lightning. The loss is part of the module, so its tables are learned and saved with the network."""

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss


class Classifier(lightning.LightningModule):
    def __init__(self, votes):
        super().__init__()
        self.network, self.criterion = torch.nn.Linear(32, votes.n_classes), CrowdLoss(votes)

    def training_step(self, batch):
        x, rows = batch
        return self.criterion(self.network(x), rows)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-2)


lightning.seed_everything(0)
features, truth, votes, _ = simulate.large_crowd(items=3_000, annotators=300)
x, model = torch.from_numpy(features), Classifier(votes)
trainer = lightning.Trainer(max_epochs=5, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(model, DataLoader(TensorDataset(x, torch.arange(len(x))), 128, shuffle=True))

print(f"accuracy {(model.network(x).argmax(1).numpy() == truth).mean():.3f}")

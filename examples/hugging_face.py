"""Train a tiny transformer with Hugging Face's Trainer. An item's label is its row in the votes."""

import tempfile

import numpy as np
import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss

set_seed(0)
_, truth, votes, _ = simulate.large_crowd(items=640, annotators=50, classes=3, spammers=0.3)
tokens = np.random.default_rng(0).integers(10, size=(640, 4)) + 10 * truth[:, None]  # each class has its own words
dataset = [{"input_ids": ids.tolist(), "labels": row} for row, ids in enumerate(tokens)]

sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=30, num_labels=votes.n_classes, **sizes))

with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(folder, learning_rate=3e-3, per_device_train_batch_size=32, disable_tqdm=True)
    Trainer(model, arguments, train_dataset=dataset, compute_loss_func=CrowdLoss(votes)).train()

guesses = model.cpu().eval()(torch.tensor(tokens)).logits.argmax(1).numpy()
print(f"accuracy {(guesses == truth).mean():.3f}")

"""Fine-tune MiniLM on a real crowd's votes, with Hugging Face's Trainer. Run `python -m bench.finetune`."""

import argparse
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.special import softmax

import gcecore

from .crowds import accuracy_and_nll
from .data import file_of, gold_of
from .drop_in import LOSSES
from .report import print_table

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 64


def fine_tune(name: str, loss: str, epochs: int, rate: float, seed: int) -> tuple[float, float, float]:
    """Accuracy, NLL and seconds. The test items' votes are dropped, and their gold is used only to score."""
    texts = pd.read_csv(file_of(name, "texts"), dtype=str).set_index("item").text
    gold, votes = gold_of(name).query("split == 'test'"), gcecore.read_annotations(file_of(name, "annotations"))
    votes = votes[~pd.Index(votes.item_ids).isin(gold.index)]
    criterion = LOSSES[loss](votes)

    def compute_loss(outputs: Any, rows: torch.Tensor, num_items_in_batch: Any) -> torch.Tensor:
        return criterion(outputs.logits, rows)

    def tokenised(items: Any) -> list[dict[str, Any]]:
        return [dict(tokenizer(text, truncation=True, max_length=MOST_TOKENS)) for text in texts[items]]

    transformers.set_seed(seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=votes.n_classes)
    dataset = [item | {"labels": row} for row, item in enumerate(tokenised(votes.item_ids))]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, learning_rate=rate, num_train_epochs=epochs, per_device_train_batch_size=16, seed=seed,
            save_strategy="no", disable_tqdm=True,
        )  # fmt: skip
        trainer = transformers.Trainer(
            model, arguments, train_dataset=dataset, processing_class=tokenizer, compute_loss_func=compute_loss
        )
        trainer.remove_callback(transformers.PrinterCallback)
        start = time.perf_counter()
        trainer.train()
        seconds, logits = time.perf_counter() - start, trainer.predict(tokenised(gold.index)).predictions
    return *accuracy_and_nll(softmax(logits, 1), pd.Index(votes.classes).get_indexer(gold.label)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.finetune", description="Fine-tune MiniLM on a crowd's votes."
    )
    parser.add_argument("set", nargs="?", default="enisear", choices=["enisear", "sentiment_polarity"])
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--seeds", type=int, default=3, help="how many runs each figure is the mean of")
    arguments, rows = parser.parse_args(), []
    transformers.logging.set_verbosity_error()
    for loss in ("majority", "aggregate", "CrowdLoss"):
        runs = [
            fine_tune(arguments.set, loss, arguments.epochs, arguments.rate, seed) for seed in range(arguments.seeds)
        ]
        accuracy, nll, seconds = np.mean(runs, axis=0)
        rows.append(
            [loss, f"{accuracy:.1f}", ", ".join(f"{run[0]:.1f}" for run in runs), f"{nll:.2f}", f"{seconds:.0f}"]
        )
    print_table([arguments.set, "accuracy", "by seed", "NLL", "seconds"], rows)


if __name__ == "__main__":
    main()

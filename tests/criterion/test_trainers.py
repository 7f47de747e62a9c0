"""`CrowdLoss` in Hugging Face's Trainer and in Lightning, on tiny models."""

import runpy
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss, ReliabilityHead

X, TRUTH, EVERY, _ = simulate.large_crowd(400, 30, classes=3, spammers=0.3)
EVERY = EVERY.select_votes(np.random.default_rng(0).random(EVERY.n_votes) < 0.7)
VOTES, HELD_OUT = EVERY.select(slice(300)), EVERY.select(slice(300, None))
TOKENS = torch.randint(10, (400, 4), generator=torch.Generator().manual_seed(0)) + 10 * torch.tensor(TRUTH)[:, None]
CONFIG = BertConfig(
    vocab_size=30, num_labels=3, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2,
    hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0,
)  # fmt: skip


@pytest.mark.parametrize("name", ["hugging_face", "lightning_module"])
def test_examples(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


class WithCrowd(BertForSequenceClassification):
    def __init__(self, config, votes=VOTES):
        super().__init__(config)
        self.criterion, self.head = CrowdLoss(votes), ReliabilityHead(32, 200)
        self.post_init()


def trainer_of(folder, **options):
    set_seed(0)
    model = WithCrowd(CONFIG)
    held_out = model.criterion.for_votes(HELD_OUT)
    train, validation = (
        [{"input_ids": ids.tolist(), "labels": row} for row, ids in enumerate(part)] for part in TOKENS.split(300)
    )

    def loss(outputs, rows, num_items_in_batch):
        return (model.criterion if model.training else held_out)(outputs, rows, num_items_in_batch=num_items_in_batch)

    arguments = TrainingArguments(folder, use_cpu=True, disable_tqdm=True, save_strategy="no", **options)
    return Trainer(model, arguments, train_dataset=train, eval_dataset=validation, compute_loss_func=loss)


def test_the_trainer_accumulates_to_one_batch(tmp_path):
    """An epoch's last step has 44 items, so its parts are uneven."""
    options = {"optim": "sgd", "learning_rate": 0.5, "num_train_epochs": 1}
    states = []
    for parts in (1, 4):
        trainer = trainer_of(
            tmp_path, per_device_train_batch_size=64 // parts, gradient_accumulation_steps=parts, **options
        )
        trainer.train()
        states.append(trainer.model.state_dict())
    torch.testing.assert_close(*states)


def test_the_trainer_in_bf16_evaluates_saves_and_reloads(tmp_path):
    trainer = trainer_of(tmp_path, bf16=True, learning_rate=3e-3, per_device_train_batch_size=16, num_train_epochs=5)
    before, accuracy = trainer.evaluate()["eval_loss"], trainer.model.criterion.accuracy()
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.9 * before
    assert (trainer.predict(trainer.eval_dataset).predictions.argmax(1) == TRUTH[300:]).mean() > 0.95
    trainer.save_model()
    assert WithCrowd.from_pretrained(tmp_path).criterion.accuracy() == trainer.model.criterion.accuracy() != accuracy
    with pytest.raises(ValueError, match="other annotators or classes"):
        WithCrowd.from_pretrained(tmp_path, VOTES.with_annotators(range(29, -1, -1)))


def test_from_pretrained_starts_the_modules_that_were_not_saved(tmp_path):
    BertForSequenceClassification(CONFIG).save_pretrained(tmp_path)
    model = WithCrowd.from_pretrained(tmp_path)
    torch.testing.assert_close(model.criterion.state_dict(), CrowdLoss(VOTES).state_dict())
    assert (model.head.bias == 1).all()
    assert not model.head.weight.any()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network, self.criterion = torch.nn.Linear(32, 3), CrowdLoss(VOTES)
        self.held_out = self.criterion.for_votes(HELD_OUT)

    def training_step(self, batch):
        return self.criterion(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.held_out(self.network(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def fitted(parts, **options):
    lightning.seed_everything(0)
    model, sets = Classifier(), [TensorDataset(x, torch.arange(len(x))) for x in torch.tensor(X).split(300)]
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=10, accumulate_grad_batches=parts, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False, **options,
    )  # fmt: skip
    trainer.fit(model, DataLoader(sets[0], 60 // parts, shuffle=True), validation := DataLoader(sets[1], 50))
    return model, trainer, validation


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning(tmp_path):
    torch.testing.assert_close(*(fitted(parts)[0].state_dict() for parts in (1, 3)))
    model, trainer, validation = fitted(2, precision="bf16-mixed")
    assert (model.network(torch.tensor(X[300:])).argmax(1).numpy() == TRUTH[300:]).mean() > 0.8
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = Classifier.load_from_checkpoint(tmp_path / "last.ckpt")
    assert loaded.criterion.accuracy() == model.criterion.accuracy() != CrowdLoss(VOTES).accuracy()
    assert trainer.validate(loaded, validation, verbose=False) == trainer.validate(model, validation, verbose=False)

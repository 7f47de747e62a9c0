"""`CrowdLoss` on tokens, masks, single logits, tags and ratings."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, r2_score
from torch import nn
from torch.nn import functional as F

import gcecore
from bench import kinds
from gcecore import Annotations, ArrayAnnotations, model
from gcecore_bindings.keras import packing
from gcecore_bindings.torch import CrowdLoss

from ..test_kinds import rated
from .oracle import crowd_of

RNG = np.random.default_rng(0)
TAGS = kinds.tagged((0.05, 0.3), (0.0, 0.1), 3, seed=0)[2][:300]


def normal(*shape):
    return torch.tensor(RNG.normal(size=shape), dtype=torch.float32)


def in_both(votes, logits, rows, hidden=None, **options):
    """torch's loss, once JAX's has agreed with it."""
    loss = CrowdLoss(votes, **options)(logits, rows, hidden)
    arrays = [None if x is None else x.numpy() for x in (logits, rows, hidden)]
    np.testing.assert_allclose(gcecore.CrowdLoss(votes, **options)(*arrays), loss.detach(), 1e-5, 1e-6)
    return loss


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("width", [None, 4])
def test_rows_of_any_shape(axis, width):
    votes = crowd_of(30, 3, None)[0]
    rows, logits, hidden = (
        torch.tensor([[0, 7, -100, 3, 3], [29, -100, -100, 1, 2]]),
        normal(10, 3),
        width and normal(10, 4),
    )
    flat = CrowdLoss(votes, in_features=width, reduction="none")(logits, rows.flatten(), hidden)
    shaped = [x if x is None else x.reshape(2, 5, -1).movedim(-1, axis) for x in (logits, rows, hidden)]
    options = {"in_features": width, "axis": axis}
    torch.testing.assert_close(in_both(votes, shaped[0], rows, shaped[2], reduction="none", **options), flat.view(2, 5))
    torch.testing.assert_close(in_both(votes, shaped[0], rows, shaped[2], **options), flat.sum() / 7)


def test_a_single_logit_is_the_log_odds_of_the_second_class():
    votes, gaps, rows = crowd_of(30, 2, None)[0], normal(9), torch.arange(9)
    answer = CrowdLoss(votes)(torch.stack([-gaps / 2, gaps / 2], 1), rows)
    for logits in (gaps, gaps[:, None]):
        torch.testing.assert_close(in_both(votes, logits, rows, binary=True), answer)


@pytest.mark.parametrize("width", [None, 3])
def test_each_tag_is_its_own_binary_loss(width):
    logits, rows, hidden = (
        normal(6, 4),
        torch.tensor([5, 0, -100, 299, 7, 7], dtype=torch.int16),
        width and normal(6, 3),
    )
    options = {"in_features": width, "reduction": "none", "q": 0.2, "label_smoothing": 0.1}
    gold, weights = {5: [0, 3]}, [3.0, 1, 2, 0.5]
    losses = in_both(TAGS, logits, rows, hidden, gold=gold, class_weights=weights, **options)
    criterion = CrowdLoss(TAGS, gold=gold)
    for tag in range(4):
        alone = CrowdLoss(
            TAGS.for_tag(tag), binary=True, gold={5: tag in (0, 3)}, class_weights=[1, weights[tag]], **options
        )
        torch.testing.assert_close(losses[:, tag], alone(logits[:, tag], rows, hidden))
        np.testing.assert_allclose(criterion.confusion(4)[tag], alone.confusion(4), 1e-5)
    torch.testing.assert_close(criterion(logits, rows, num_items_in_batch=5), criterion(logits, rows))
    other = criterion.for_votes(TAGS[::-1], gold)
    torch.testing.assert_close(
        other(logits[:1], torch.tensor([294])), criterion(logits[:1], rows[:1]), rtol=0.05, atol=0
    )


@pytest.mark.parametrize("crowd", ["noisy, 5 votes", "careful, 1 vote"])
def test_rare_tags_survive(crowd):
    x, truth, votes = kinds.tagged(*kinds.TAGGERS[crowd], seed=7)
    majority = torch.tensor(gcecore.aggregate(votes, "majority").proba >= 0.5).float()
    scores = []
    for criterion in (kinds.on(majority, F.binary_cross_entropy_with_logits), CrowdLoss(votes)):
        torch.manual_seed(0)
        network = kinds.train(nn.Linear(24, 4), torch.tensor(x[:4_000]), criterion, 64, 8, 0.1)
        scores.append(f1_score(truth[4_000:], network(torch.tensor(x[4_000:])) > 0, average=None))
    assert (scores[1][:2] > scores[0][:2]).all()


def test_lone_votes_for_a_rare_class_are_not_explained_away():
    said = (np.arange(1_000) < 30).astype(int)
    criterion = CrowdLoss(Annotations.from_triples(np.arange(1_000), np.arange(1_000) % 7, said))
    assert criterion.confusion(0)[0, 1] < said.mean()


def test_ratings_train_a_single_score_and_the_trainer(tmp_path):
    votes, truth, *_ = rated(600, 12, 2, offset=1.5)
    x = np.column_stack([(truth - 10) / 3, RNG.normal(size=(600, 5))]).astype(np.float32)
    criterion = CrowdLoss(votes)
    torch.manual_seed(0)
    network = kinds.train(nn.Linear(6, 1), torch.tensor(x), criterion, 32, 20, 0.0)
    assert r2_score(truth, criterion.values(network(torch.tensor(x)))) > 0.97
    assert in_both(votes, normal(3), torch.arange(3), reduction="none").shape == (3,)

    model.save(model.fit(x, votes, held_out=0), tmp_path / "model.npz")
    assert r2_score(truth, model.predict_values(model.load(tmp_path / "model.npz"), x)) > 0.95


SENTENCES = ArrayAnnotations("uuuvvv", "abcabc", ["O B-X I-X", "O B-X O", "O B-X I-X", *[["B-X", None]] * 3])


def test_hugging_faces_token_collator_takes_the_rows_as_labels():
    from tokenizers import Tokenizer, models
    from transformers import DataCollatorForTokenClassification, PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"_": 0}, "_")), pad_token="_")
    criterion = CrowdLoss(SENTENCES)
    examples = [{"input_ids": [0] * len(rows), "labels": rows.tolist()} for rows in criterion.rows_of(["u", "v"])]
    rows = DataCollatorForTokenClassification(tokenizer)(examples)["labels"]
    assert (rows < 0).tolist() == [[False] * 3, [False, True, True]]
    logits = torch.zeros(2, 3, 3, requires_grad=True)
    criterion({"logits": logits}, rows, num_items_in_batch=4).backward()
    assert criterion.classes[logits.grad.argmin(2)[rows >= 0]].tolist() == ["O", "B-X", "I-X", "B-X"]
    assert not logits.grad[rows < 0].any()


@pytest.mark.parametrize(
    ("votes", "gold", "logits"),
    [
        (TAGS, {5: [0, 3], 6: {1: True}}, normal(2, 4)),
        (SENTENCES, {"u": "O O B-X"}, normal(2, 3)),
        (rated(20, 3, 2, 1)[0], {0: 5}, normal(2)),
    ],
    ids=["tags", "tokens", "ratings"],
)
def test_keras_saves_every_kind(votes, gold, logits):
    again, options = packing.unpacked(packing.packed(packing.Recipe(votes, {"gold": gold})))
    rows = torch.tensor([5, 6] if votes is not SENTENCES else [3, 6])
    torch.testing.assert_close(CrowdLoss(again, **options)(logits, rows), CrowdLoss(votes, gold=gold)(logits, rows))


@pytest.mark.parametrize(
    ("votes", "logits", "rows", "message"),
    [
        (
            SENTENCES,
            (2, 3, 5),
            (2, 5),
            r"must have shape \(2, 5, 3\), .*, not \(2, 3, 5\). For another axis, pass axis",
        ),
        (TAGS, (6, 2), (6,), r"must have shape \(6, 4\), with a column for each of the tags"),
        (TAGS.for_tag(0), (6,), (6,), "pass binary=True"),
    ],
)
def test_an_error_shows_the_expected_shape(votes, logits, rows, message):
    with pytest.raises(ValueError, match=message):
        CrowdLoss(votes)(torch.zeros(logits), torch.zeros(rows, dtype=torch.long))


def test_a_row_out_of_range_is_named_as_given():
    for criterion, array in ((CrowdLoss(TAGS), torch.tensor), (gcecore.CrowdLoss(TAGS), np.array)):
        with pytest.raises(ValueError, match=r"rows\[0, 1\] is 300, but the votes have only 300 items"):
            criterion(array([[[0.0] * 4] * 2]), array([[0, 300]]))


def test_the_example_of_preferences(python, data):
    program = "import runpy; runpy.run_path('examples/preferences.py')"
    lines = python(program, data / "pair_convarg" / "annotations.csv.gz").splitlines()
    plain, ours = (float(line.split()[-1]) for line in lines)
    assert ours >= plain > 0.75

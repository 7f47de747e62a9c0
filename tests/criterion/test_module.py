"""`CrowdLoss` as a torch module: its options, its state, and what it learns."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gcecore
from bench.simulated import Design
from gcecore import Annotations
from gcecore.criterion import core
from gcecore_bindings.torch import CrowdLoss, ReliabilityHead

from .oracle import crowd_of, moved

VOTES, *BATCH, _ = crowd_of(60, 4)
Z, ROWS = map(torch.tensor, BATCH)


def step(criterion, z=Z, rows=ROWS):
    z = z.clone().requires_grad_()
    (loss := criterion(z, rows)).backward()
    return loss.detach(), z.grad


def test_gold_on_every_item_is_weighted_cross_entropy():
    truth, weights = torch.arange(60) % 4, torch.tensor([1.0, 5, 0, 2])
    options = {"gold": dict(enumerate(truth.tolist())), "q": 0, "label_smoothing": 0}
    for given in (weights, {1: 5, "2": 0, 3: 2}):
        results = step(CrowdLoss(VOTES, class_weights=given, **options), Z[:60], torch.arange(60))
        torch.testing.assert_close(results, step(nn.CrossEntropyLoss(weights), Z[:60], truth))


def test_gold_counts_as_one_item_whatever_its_votes():
    criterion = CrowdLoss(VOTES, gold={0: 3, 1: 2}, q=0, label_smoothing=0, reduction="none")  # with 12 votes, and none
    ratios = criterion(Z[:2], [0, 1]) / F.cross_entropy(Z[:2], torch.tensor([3, 2]), reduction="none")
    assert ratios.tolist() == pytest.approx([1, 1], abs=0.02)
    assert ratios[0].item() == pytest.approx(ratios[1].item(), rel=1e-5)


def test_copies_and_tied_repeats_weigh_one_vote():
    votes, _ = Design(900, classes=3, votes_an_item=5, votes_an_annotator=450, copy_cats=3).draw(0)
    held = CrowdLoss(votes)._on_devices[torch.device("cpu"), False]
    assert held.weights[held.annotators == 0].mean() < 0.4 * held.weights[held.annotators == 1].mean()
    tied = Annotations.from_triples([0, 0, 1, 2], "aaaa", "xyxy")
    losses = CrowdLoss(tied, reduction="none")(Z[:1, :2].expand(3, 2), [0, 1, 2]).tolist()
    assert losses[0] == pytest.approx((losses[1] + losses[2]) / 2)


def test_other_votes_are_matched_by_id_and_a_stranger_is_the_crowd():
    who = np.array([f"a{code}" for code in VOTES.annotators])
    criterion = moved(CrowdLoss(Annotations.from_triples(VOTES.items, who, VOTES.labels), q=0, label_smoothing=0))
    criterion.bias.data[12:] = criterion.diagonal.data[12] = 0  # no vote moves the crowd's row
    other = criterion.for_votes(Annotations.from_triples("xy", ["a7", "_"], [3, 1]))
    for _ in range(2):
        p, crowd = Z[0].softmax(0).numpy(), criterion.shared.softmax(1).numpy()
        chances = [p @ criterion.confusion("a7")[:, 3], p @ crowd[:, 1]]
        assert [other(Z[:1], [row]).item() for row in (0, 1)] == pytest.approx((-np.log(chances)).tolist(), rel=1e-5)
        criterion.bias.data[7] += torch.arange(4)  # the tables are shared
    assert (other.item_ids.tolist(), len(criterion.item_ids)) == (["x", "y"], len(set(VOTES.items)))


def test_rows_are_found_by_id():
    criterion = CrowdLoss(Annotations.from_triples(["10", "2", "2", "7"], "aaba", "xyxy"))
    assert criterion.rows_of([2, 3, 10, 7]).tolist() == [0, -100, 2, 1]
    with pytest.raises(ValueError, match="the items 'img2' are not among"):
        criterion.rows_of(["img2"])


def test_votes_are_coded_like_other_votes():
    votes = Annotations.from_triples([2, 2], ["bo", "zed"], "xx").with_annotators(["cy", "al", "bo"])
    assert (votes.annotators.tolist(), votes.annotator_ids.tolist()) == ([2, 3], ["cy", "al", "bo", "zed"])
    with pytest.raises(ValueError, match="more than once"):
        votes.with_annotators(["al", "al"])


def test_it_starts_at_the_aggregators_annotators():
    votes, _, _, _ = crowd_of(2_000, 5)
    criterion, result = CrowdLoss(votes), gcecore.aggregate(votes)
    np.testing.assert_allclose([criterion.confusion(who) for who in range(12)], result.confusion, atol=1e-5)
    knowing = np.linspace(0.5, 0.95, 12)
    assert criterion.accuracy() == pytest.approx(dict(enumerate(knowing + (1 - knowing) / 5)), abs=0.05)
    with pytest.raises(KeyError, match="'al' is not among the annotators"):
        criterion.confusion("al")


def test_saving_copying_and_loading(tmp_path):
    criterion = moved(CrowdLoss(VOTES))
    answer, loaded = step(criterion), CrowdLoss(VOTES)
    torch.save(criterion.state_dict(), tmp_path / "state")
    step(loaded)  # its replay must see the loaded values
    loaded.load_state_dict(torch.load(tmp_path / "state"))
    others = loaded, copy.deepcopy(criterion), pickle.loads(pickle.dumps(criterion))
    criterion.shared.zero_()
    for other in others:
        torch.testing.assert_close(step(other), answer)
    reordered = CrowdLoss(VOTES.with_annotators(range(11, -1, -1)))
    before = reordered.accuracy()
    with pytest.raises(ValueError, match="other annotators or classes"):
        reordered.load_state_dict(loaded.state_dict())
    assert reordered.accuracy() == before


def test_a_replay_follows_the_module():
    criterion, reference = (moved(CrowdLoss(VOTES, backend=backend)) for backend in ("auto", "reference"))
    changes = (
        lambda x: x.bias.requires_grad_(False),
        lambda x: setattr(x, "shared", 2 * x.shared),
        lambda x: setattr(x.diagonal, "data", x.diagonal.data + 1),
        lambda x: setattr(x, "reduction", "sum"),
        lambda x: x.share_memory(),
        lambda x: x.bfloat16(),
        lambda x: x.float().requires_grad_(),
    )
    for change in changes:
        for module in (criterion, reference):
            change(module)
        for _ in range(2):
            torch.testing.assert_close(step(criterion), step(reference), rtol=1e-4, atol=1e-6)
    assert any(criterion._replays.values())


def test_backward_twice_and_second_derivatives():
    criterion, z = CrowdLoss(VOTES), Z.clone().requires_grad_()
    answer, loss = step(criterion)[1], criterion(z, ROWS)
    for factor in (3.0, 1.0):
        torch.testing.assert_close(torch.autograd.grad(factor * loss, z, retain_graph=True)[0], factor * answer)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(criterion(z, ROWS), z, create_graph=True)


def test_compiled_as_one_graph():
    criterion = CrowdLoss(VOTES)
    torch.testing.assert_close(step(torch.compile(criterion, fullgraph=True, backend="aot_eager")), step(criterion))


def test_it_follows_the_logits_to_their_device():
    criterion = CrowdLoss(VOTES)
    with torch.inference_mode():
        assert criterion(Z.to("meta"), ROWS).is_meta
    assert criterion.bias.is_meta
    assert not any(x.is_inference() for x in (criterion.bias, criterion.shared))
    with pytest.raises(ValueError, match="only 60 items"):
        criterion(Z.to("meta"), ROWS + 60)


@pytest.mark.parametrize("make", [lambda: CrowdLoss(VOTES, in_features=3), lambda: ReliabilityHead(4, 200)])
def test_starting_from_the_meta_device(make):
    with torch.device("meta"):
        module = make()
    assert all(x.is_meta for x in module.state_dict().values())
    torch.testing.assert_close(module.to_empty(device="cpu").state_dict(), make().state_dict())
    moved(module).reset_parameters()
    torch.testing.assert_close(module.state_dict(), make().state_dict())
    assert {type(x) for x in module.parameters()} == {nn.Parameter}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CrowdLoss(np.zeros((3, 2))), TypeError, "must be Annotations"),
        (lambda: CrowdLoss(Annotations.from_dense([[0, 0]])), ValueError, "at least two classes"),
        (lambda: CrowdLoss(VOTES.select_votes(VOTES.labels < 0)), ValueError, "no vote to learn from"),
        (lambda: CrowdLoss(VOTES, q=2), ValueError, "q must be"),
        (lambda: CrowdLoss(VOTES, label_smoothing=-1), ValueError, "label_smoothing must be"),
        (lambda: CrowdLoss(VOTES, in_features=0.5), ValueError, "in_features must be"),
        (lambda: CrowdLoss(VOTES, in_features=10**9), ValueError, "The limit is"),
        (lambda: CrowdLoss(VOTES, class_weights=[1, 2]), ValueError, "for each of the 4 classes"),
        (lambda: CrowdLoss(VOTES, class_weights={"cat": 2}), ValueError, "names 'cat'"),
        (lambda: CrowdLoss(VOTES, class_weights=[0] * 4), ValueError, "classes that have a weight"),
        (lambda: CrowdLoss(VOTES)(Z[:, :3], ROWS), ValueError, r"shape \(64, 4\), with a column for each"),
        (lambda: CrowdLoss(VOTES)(Z, ROWS[1:]), ValueError, r"rows has shape \(63,\)"),
        (lambda: CrowdLoss(VOTES)(Z, ROWS.float()), TypeError, "rows must be integers"),
        (lambda: CrowdLoss(VOTES)(Z, None), TypeError, "rows must be"),
        (lambda: CrowdLoss(VOTES)(Z.numpy(), ROWS), TypeError, "must be tensors"),
        (lambda: CrowdLoss(VOTES)(Z, ROWS, Z), TypeError, "made with in_features"),
        (lambda: CrowdLoss(VOTES, in_features=3)(Z, ROWS), ValueError, r"hidden must have shape \(64, 3\), not None"),
        (lambda: CrowdLoss(VOTES).for_votes(Annotations.from_dense([[7]])), ValueError, "7"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_large_table_is_not_learned(monkeypatch):
    monkeypatch.setattr(core, "MOST_LEARNED", 50)
    assert [name for name, _ in CrowdLoss(VOTES, in_features=2).named_parameters()] == list(core.HEAD)

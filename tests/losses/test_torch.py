"""The losses under torch's own machinery."""

from functools import partial

import numpy as np
import pytest
import torch
import torch._dynamo.testing

from gcecore_bindings.torch import (
    ReliabilityHead,
    RowAdam,
    TGCELoss,
    confusion_loss,
    crowd_loss,
    gce_loss,
    linear_tgce_loss,
    on_cpu,
    tgce_loss,
)  # fmt: skip

from .drivers import DRIVERS, torch_driver
from .oracle import assert_close, batch, expected, with_confusions, with_head
from .tensors import through_torch, to_array, to_tensor

CASE = batch(20, 4, padded=True)
HEAD = with_head(batch(20, 4), 500, 6)
Z, A, LABELS, _ = map(to_tensor, CASE.values())


def leaves(*tensors):
    return [x.clone().requires_grad_() for x in tensors]


def head_loss(function=linear_tgce_loss, **options):
    votes = {"annotators": HEAD["head"][3], "labels": HEAD["labels"], "offsets": HEAD["offsets"]}
    loss, d_class, *gradients = through_torch(function, (HEAD["z"], *HEAD["head"][:3]), 1.0, **votes, **options)
    return loss, d_class, None, *gradients


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_compiled_as_one_graph(reduction):
    compiled = torch.compile(TGCELoss(reduction=reduction), fullgraph=True)
    for items in (20, 7):  # a second size makes the shapes symbolic
        case = batch(items, 4)
        results = through_torch(compiled, (case["z"], case["a"]), 2.0, labels=case["labels"], offsets=case["offsets"])
        assert_close(results, expected(**case, reduction=reduction, upstream=2.0))


def test_the_head_and_the_confusion_loss_compile():
    assert_close(head_loss(torch.compile(linear_tgce_loss, fullgraph=True, backend="aot_eager")), expected(**HEAD))
    assert_close(head_loss(torch.compile(linear_tgce_loss, backend="aot_eager"), sparse=True), expected(**HEAD))
    reals, votes = ((CASE["z"], np.eye(4, dtype=np.float32)[None]), {"annotators": 0 * LABELS, "labels": LABELS})
    compiled = torch.compile(confusion_loss, fullgraph=True, backend="aot_eager")
    assert_close(*(through_torch(function, reals, 1.0, **votes) for function in (compiled, confusion_loss)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_crowd_loss_compiles_with_its_head(reduction):
    case = with_confusions(HEAD, 500) | {"reduction": reduction}
    compiled = torch_driver("auto", wrap=partial(torch.compile, fullgraph=True, backend="aot_eager"))
    assert_close(compiled(**case), expected(**case))


def test_a_new_float_q_compiles_only_once_more():
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda z, q: tgce_loss(z, A, LABELS, q=q), fullgraph=True, backend=counter)
    for q in np.linspace(0.1, 0.9, 12).tolist():
        assert compiled(*leaves(Z), q).item() == pytest.approx(expected(**CASE, q=q)[0])
    assert counter.frame_count <= 2  # torch takes a number for a constant until it changes
    with pytest.raises(ValueError, match="q must be in"):
        compiled(*leaves(Z), 1.5)


@pytest.mark.parametrize(("reduction", "wanted"), [(1, [0, 4, 9]), (2, [])])
def test_opcheck(reduction, wanted):
    z, a, bias, diagonal = leaves(Z, A, Z[:5], Z[5:10])
    given = [z, LABELS, LABELS.abs(), a, torch.tensor(0.3), bias, diagonal.detach()]
    arguments = given, [0, 1, 3, 4, 6, 9, 10], "crowd", "numba", reduction, wanted, None
    assert set(torch.library.opcheck(torch.ops.gcecore.loss, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_a_lazily_negated_view_is_read_as_its_values(backend):
    z, a = (torch._neg_view(-x) for x in (Z, A))
    assert z.is_neg() and z.is_contiguous()
    assert tgce_loss(z, a, LABELS, backend=backend).item() == pytest.approx(expected(**CASE)[0])


def test_autocast():
    layer = torch.nn.Linear(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        loss = tgce_loss(z := layer(Z), A, LABELS)
    z.retain_grad()
    loss.backward()
    assert (z.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    assert_close([to_array(loss), to_array(z.grad)], expected(**CASE | {"z": to_array(z)})[:2], 8e-3)


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_backward_twice(backend):
    z, a = leaves(Z, A)
    loss = tgce_loss(z, a, LABELS, backend=backend)
    for factor in (1, 3, 1):
        (factor * loss).backward(retain_graph=True)
    assert_close([to_array(z.grad), to_array(a.grad)], expected(**CASE, upstream=5.0)[1:])


def test_inputs_are_not_copied_and_idle_ones_get_no_backward_work(monkeypatch):
    seen, run = [], on_cpu.run
    monkeypatch.setattr(on_cpu, "run", lambda *arguments: seen.append(run(*arguments)) or seen[-1])
    assert tgce_loss(Z, A, LABELS).item() == pytest.approx(expected(**CASE)[0])
    [buffers] = seen
    assert [x.data_ptr() for x in buffers if x is not None and x.ndim] == [x.data_ptr() for x in (Z, LABELS, A)]


def test_second_derivatives_are_right_or_an_error():
    z, a = leaves(Z[:3].double(), A[:3].double())
    with pytest.raises(NotImplementedError, match="backend='reference'"):
        torch.autograd.grad(tgce_loss(z, a, LABELS[:3]), z, create_graph=True)
    assert torch.autograd.gradgradcheck(lambda *reals: tgce_loss(*reals, LABELS[:3], backend="reference"), (z, a))


def test_what_only_the_reference_can_do():
    gradient = torch.func.vmap(torch.func.grad(lambda z: tgce_loss(z, A, LABELS)))(Z[None])
    assert_close([to_array(gradient[0])], expected(**CASE)[1:2])
    [weights] = leaves(torch.ones_like(A))
    tgce_loss(Z, A, LABELS, weights=weights).backward()
    assert weights.grad.sum().item() == pytest.approx(expected(**CASE)[0])
    with pytest.raises(ValueError, match="does not support gradients by weights"):
        tgce_loss(Z, A, LABELS, weights=weights, backend="numba")


def test_other_devices():
    z, a, labels = (x.to("meta") for x in (Z, A, LABELS))
    assert tgce_loss(z, a, labels, reduction="none").shape == (20,)
    with pytest.raises(ValueError, match=r"labels is on cpu, but class_logits is on meta: move it"):
        tgce_loss(z, a, LABELS)
    with pytest.raises(ValueError, match="needs CPU tensors"):
        tgce_loss(z, a, labels, backend="numba")


def test_gce_at_q_zero_is_cross_entropy():
    answer = torch.nn.functional.cross_entropy(Z, LABELS[:, 0], ignore_index=-1)
    torch.testing.assert_close(gce_loss(Z, LABELS[:, 0], q=0), answer)


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_sparse_gradients_equal_dense_ones(backend):
    assert_close(head_loss(sparse=True, backend=backend), expected(**HEAD))
    for case in (with_confusions(HEAD, 500), with_confusions(batch(20, 2), 3)):
        assert_close(torch_driver(backend)(**case, sparse=True), expected(**case))


def test_sparse_gradients_hold_only_the_batchs_annotators():
    tables = leaves(torch.zeros(10**6, 4), torch.ones(10**6, 4))
    crowd_loss(Z, A, (None, *tables), 1_000 * torch.arange(6).expand(20, 6), LABELS, sparse=True).backward()
    assert [x.grad.coalesce().indices().tolist() for x in tables] == [[list(range(0, 6_000, 1_000))]] * 2


def test_sparse_adam_touches_only_the_batchs_annotators():
    head = ReliabilityHead(4, 1_000, sparse=True)
    optimiser, annotators = torch.optim.SparseAdam(head.parameters()), 100 * torch.arange(6).expand(20, 6)
    for labels in (LABELS, torch.full_like(LABELS, -1)):
        head(Z, Z, annotators, labels).backward()
    optimiser.step()
    assert head.weight.any(1).nonzero().ravel().tolist() == list(range(0, 600, 100))
    assert head.reliability(Z, torch.tensor([1, 100])).std(0).gt(1e-6).tolist() == [False, True]


def test_row_adam_equals_sparse_adam():
    def trained(kind):
        head, annotators = ReliabilityHead(4, 50, sparse=True), torch.arange(120).reshape(20, 6) ** 2
        optimiser = kind(head.parameters(), 0.1)
        for size in (7, 50, 13):
            optimiser.zero_grad()
            for shift in (0, 1):  # two passes leave repeated rows
                head(Z, Z, (annotators + shift) % size, LABELS).backward()
            optimiser.step()
        return head.state_dict()

    torch.testing.assert_close(trained(RowAdam), trained(torch.optim.SparseAdam), atol=1e-4, rtol=0)


def test_torchs_threads_give_the_same_bits():
    case = batch(20_000, 10)
    results = through_torch(tgce_loss, (case["z"], case["a"]), 1.0, labels=case["labels"], offsets=case["offsets"])
    np.testing.assert_equal(results, DRIVERS["numpy-numba"](**case))


def test_a_torch_process_loads_no_jax_keeps_its_threads_and_can_fork(python):
    program = """
import sys, torch
torch.set_num_threads(1)
from gcecore_bindings.torch import tgce_loss
def loss(_=None):
    return tgce_loss(torch.zeros(100_000, 4), None, torch.zeros(100_000, 1, dtype=torch.long), q=0).item()
forked = torch.utils.data.DataLoader([0], collate_fn=loss, num_workers=1, multiprocessing_context="fork")
print(round(loss(), 4), [round(x, 4) for x in forked])
print(torch.get_num_threads(), {"jax", "triton"} & set(sys.modules))
try:
    tgce_loss(torch.zeros(1, 2), None, torch.zeros(1, 1, dtype=torch.long), backend="triton")
except ValueError as error:
    print(error)
"""
    lines = python(program, TRITON_INTERPRET="0").splitlines()
    assert lines[:2] == ["1.3863 [1.3863]", "1 set()"]
    assert "needs CUDA tensors" in lines[2]

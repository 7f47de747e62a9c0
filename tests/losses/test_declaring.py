"""A loss is declared once, and every framework can then bind it."""

from typing import Annotated, NamedTuple

import jax
import numpy as np
import pytest
from scipy.special import softmax

from gcecore.losses import jax_binding
from gcecore_bindings.torch import binding
from gcecore_kernels.op import Input, Op
from gcecore_kernels.reference import by_slot

from .oracle import assert_close, batch
from .tensors import through_torch


class Costs(NamedTuple):
    costs: Annotated[object, Input("reals", ("R", "K"))]


def expected_cost(framework, votes, tables):
    proba = by_slot(framework, framework.xp.exp(votes.log_softmax), votes.is_vote, votes.items)
    return framework.xp.sum(proba * framework.take_rows(tables.costs, votes.annotators), axis=-1)


COST = Op("cost", expected_cost, tables=Costs)


def test_a_new_loss_needs_only_its_declaration():
    z, _, labels, _ = batch(9, 4, padded=True).values()
    costs, annotators = np.random.default_rng(0).random((6, 4), np.float32), np.tile(np.arange(6), (9, 1))

    def loss(evaluate, z, costs, labels, annotators):
        return evaluate(COST, (z, labels, None, annotators, None, None, 0.0, None, costs), "sum", "auto")

    d_costs = (labels >= 0).T @ softmax(z, axis=1)
    answers = (d_costs * costs).sum(), d_costs
    in_jax = jax.value_and_grad(loss, 2)(jax_binding.evaluate, z, costs, labels, annotators)
    votes = {"labels": labels, "annotators": annotators}
    in_torch = through_torch(lambda *reals, **codes: loss(binding.evaluate, *reals, **codes), (z, costs), 1.0, **votes)
    assert_close(map(np.asarray, in_jax), answers)
    assert_close(in_torch[::2], answers)
    with pytest.raises(ValueError, match=r"costs must have shape \(R, K\) with K = 4"):
        loss(jax_binding.evaluate, z, costs.T, labels, annotators)


def test_the_reference_imports_no_numba_and_starts_no_thread(python):
    program = """
import sys, threading, torch, gcecore, gcecore_bindings.torch
sys.modules.update(numba=None, llvmlite=None, triton=None)
for function, array in (
    (gcecore.crowd_value, list), (gcecore.crowd_loss, list), (gcecore_bindings.torch.crowd_loss, torch.tensor)
):
    tables = None, array([[0.0, 0.0]]), array([[0.0, 0.0]])
    print(f"{function(array([[1.0, 0.0]]), None, tables, array([[0]]), array([[1]]), backend='reference'):.4f}")
print(threading.active_count())
"""
    assert python(program).split() == ["0.6931"] * 3 + ["1"]

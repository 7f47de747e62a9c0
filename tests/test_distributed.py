"""Real processes on loopback, against one."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

JAX = """
import sys, jax, numpy as np
from gcecore import Annotations, Features, model, simulate
from gcecore.model import archive
rank, ranks, port, out = *map(int, sys.argv[1:4]), sys.argv[4]
if ranks > 1:
    address = f"127.0.0.1:{port}"
    options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, ranks, rank, **options)
assert jax.device_count() == ranks
x, truth, votes, _ = simulate.large_crowd(2_000, 101, 8, classes=3, features=12, spammers=0.4, biased=0.5)
votes = votes.select_votes(np.random.default_rng(0).random(votes.n_votes) < 0.6)
options = {"trunk": model.MLP((16,)), "learning_rate": 0.02, "devices": jax.devices() if ranks > 1 else None}
whole = model.fit(x, votes, held_out=0, max_epochs=2, **options)

# Shares of unequal sizes, each with its own coding of the annotators. Four are cut by class, so that some
# have one class of item, and show the aggregator nothing.
order = np.argsort(truth) if ranks == 4 else np.arange(2_000)
mine = votes.select(np.array_split(order, [0, 400, 1_100, 1_500][:ranks])[rank + 1])
ids = mine.item_ids[mine.items], [f"a{who}" for who in mine.annotators], mine.labels
share = Features(x[mine.item_ids], mine.item_ids), Annotations.from_triples(*ids)
options |= {"max_epochs": 12, "sharded": ranks > 1, "checkpoint": f"{out.rpartition('/')[0]}/run{ranks}"}
sharded, resumed = (model.fit(*share, **options) for _ in range(2))
np.testing.assert_array_equal(resumed.table, sharded.table)
np.savez(
    out,
    whole=np.hstack([f(whole, x) for f in (model.predict_proba, model.reliability)]),
    accuracy=(model.predict(sharded, x) == truth).mean(),
    skill=model.reliability(sharded, x, [f"a{who}" for who in range(101)]).mean(0),
    rows=len(archive.read(options["checkpoint"] + f".{rank}" * (rank > 0), "checkpoint", 99)[1]["state"][-1]),
)
"""

TORCH = """
import sys, numpy as np, torch, torch.distributed as dist
from gcecore import simulate
from gcecore_bindings.torch import CrowdLoss, ReliabilityHead
rank, ranks, out = *map(int, sys.argv[1:3]), sys.argv[4]
store = f"file://{out.rpartition('/')[0]}/store{ranks}"
dist.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
votes = simulate.large_crowd(100, 20, classes=3, spammers=0).votes

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.criterion = CrowdLoss(votes.select_votes(np.arange(votes.n_votes) % 7 < votes.items / 10))
        self.layer, self.head = torch.nn.Linear(4, 3), ReliabilityHead(3, 50, sparse=True)
    def forward(self, x, annotators, labels, rows):
        z, group = self.layer(x), dist.group.WORLD if ranks > 1 else None
        return self.head(z, z.tanh(), annotators, labels, group=group) + self.criterion(z, rows)

torch.manual_seed(0)
net = torch.nn.parallel.DistributedDataParallel(Net())
optimiser = torch.optim.SGD(net.parameters(), 1.0)
for kept in (1, 0, 2):  # votes on each item of the first shard, where the second has 5
    batch = torch.randn(16, 4), torch.randint(50, (16, 5)), torch.randint(3, (16, 5)), 6 * torch.arange(16)
    batch[2][:8, kept:] = -1
    net(*(x.chunk(ranks)[rank] for x in batch)).backward()
    optimiser.step()
    optimiser.zero_grad()
np.save(out, torch.cat([x.detach().ravel() for x in net.parameters()]))
dist.destroy_process_group()
"""


def together(python, program, ranks, folder, suffix):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

    def run(rank):
        python(program, rank, ranks, port, out := folder / f"{rank}-of-{ranks}{suffix}", GLOO_SOCKET_IFNAME="lo")
        return np.load(out)

    with ThreadPoolExecutor(ranks) as threads:
        return list(threads.map(run, range(ranks)))


def test_two_and_four_jax_processes_match_one(python, tmp_path):
    [alone] = together(python, JAX, 1, tmp_path, ".npz")
    assert alone["accuracy"] > 0.9
    for ranks in (2, 4):
        first, *others = together(python, JAX, ranks, tmp_path, ".npz")
        for other in others:
            np.testing.assert_equal(dict(other), dict(first))
        np.testing.assert_allclose(first["whole"], alone["whole"], atol=1e-4)
        assert first["accuracy"] == pytest.approx(alone["accuracy"], abs=0.015)
        assert np.corrcoef(first["skill"], alone["skill"])[0, 1] > (0.95 if ranks == 2 else 0.9)
        assert first["rows"] == -(-101 // ranks)


def test_two_torch_processes_with_uneven_votes_match_one(python, tmp_path):
    [alone], (first, second) = (together(python, TORCH, ranks, tmp_path, ".npy") for ranks in (1, 2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone, atol=1e-5)

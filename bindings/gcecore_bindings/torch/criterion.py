"""`CrowdLoss` for torch."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gcecore.criterion.core import Core
from gcecore.criterion.held import Held
from gcecore.criterion.questions import Votes
from gcecore.criterion.tables import Tables
from gcecore_kernels.arrays import as_numpy
from gcecore_kernels.op import Op, Reduction
from gcecore_kernels.values import check_rows

from .binding import evaluate
from .starting import Starting
from .tensors import TORCH, are_plain, is_eager, is_packed

MOST_REPLAYS = 256  # kinds of batch
_HOST = torch.device("cpu"), False


class CrowdLoss(Core, Starting):
    """`criterion(class_logits, rows)`, in place of `F.cross_entropy`. See `Core` for the arguments.

    It moves to the logits' device by itself. Its parameters are the annotators' tables, which an optimiser may have.

    >>> from gcecore import Annotations
    >>> votes = Annotations.from_triples([0, 0, 1, 1], ["al", "bo", "al", "bo"], ["cat", "cat", "dog", "dog"])
    >>> criterion, logits = CrowdLoss(votes), torch.tensor([[2.0, 0.0], [0.0, 2.0]])
    >>> bool(criterion(logits, torch.tensor([0, 1])) < criterion(logits, torch.tensor([1, 0])))
    True
    """

    fingerprint: Tensor

    def __init__(self, votes: Votes, **options: Any) -> None:
        Starting.__init__(self)
        Core.__init__(self, votes, **options)
        self._names = tuple(self._start)
        self._start["fingerprint"] = self._fingerprint()
        for name, values in self._start.items():
            if name in self._learned:
                self.register_parameter(name, nn.Parameter(torch.tensor(values)))
            else:
                self.register_buffer(name, torch.tensor(values))

    def forward(
        self,
        class_logits: Tensor | Mapping[str, Tensor],
        rows: Tensor,
        hidden: Tensor | None = None,
        *,
        num_items_in_batch: Tensor | int | None = None,
    ) -> Tensor:
        """As Hugging Face's `compute_loss_func`, it takes a model's output, and divides by `num_items_in_batch`."""
        if num_items_in_batch is None:
            return self._loss(class_logits, rows, hidden, self.reduction)
        total = self._loss(class_logits, rows, hidden, "sum")
        total = total if self.tags is None else total / len(self.tags)
        return total / torch.as_tensor(num_items_in_batch).flatten()[0].clamp(min=1)  # DataParallel repeats it

    def _loss(self, logits: Any, rows: Any, hidden: Tensor | None, reduction: Reduction) -> Tensor:
        """A training step on the CPU is checked once for each kind of batch, and from then on replayed."""
        logits = logits if type(logits) is Tensor or not isinstance(logits, Mapping) else logits["logits"]
        if hidden is not None or self._outputs.kind != "classes" or not _is_step_on_cpu(logits, rows):
            return self._with(partial(evaluate, reduction=reduction, backend=self._backend), logits, rows, hidden)
        kind, reals = [reduction, logits.shape, logits.dtype, rows.shape, rows.dtype], [logits]
        own: list[Any] = [*self._parameters.values(), *self._buffers.values()]
        for x in own:
            kind.append(x.data_ptr())
            if x.requires_grad:
                kind.append(True)
                reals.append(x)
        if replay := self._replays.get(key := tuple(kind)):
            return replay(rows, *reals)

        def record(op: Op, arguments: list[Any]) -> Tensor:
            if key not in self._replays and len(self._replays) < MOST_REPLAYS:
                from .replay import Replay

                self._replays[key] = Replay.of(op, arguments, reduction, self._backend, reals)
            return evaluate(op, arguments, reduction, self._backend)

        return self._with(record, logits, rows, None)

    def _with(self, run: Callable[[Op, list[Any]], Tensor], logits: Any, rows: Any, hidden: Any) -> Tensor:
        if not isinstance(logits, Tensor) or not (hidden is None or isinstance(hidden, Tensor)):
            raise TypeError("class_logits, and hidden if there is any, must be tensors: see torch.as_tensor")
        if not isinstance(rows, Tensor):
            if (given := as_numpy("rows", rows)).dtype.kind not in "iuf":
                raise TypeError(f"rows must be integers, each an item's place in item_ids, not {given.dtype}")
            rows = torch.tensor(given, device="cpu")
        if rows.is_cpu and are_plain([rows]) and not rows.is_floating_point():  # the host can look for nothing
            check_rows(rows.numpy(force=True), self._size)
        if rows.is_cpu:
            rows = rows.to(logits.device, non_blocking=True)
        where = logits.device, logits.dtype == torch.float64
        if where not in self._on_devices or self.fingerprint.device != logits.device:
            self._move(*where)
        now = {name: getattr(self, name) for name in self._names}
        return self._evaluate(TORCH, run, self._on_devices[where], now, logits, rows, hidden)

    def _take(self, held: Held[np.ndarray]) -> None:
        """The votes are no buffers: those would be saved, rounded to 16 bits, and sent to every rank at each step."""
        self._on_devices = {_HOST: Held[Tensor]._make(map(torch.from_numpy, held))}
        self._replays: dict[Hashable, Callable[..., Tensor] | None] = {}

    @torch.inference_mode(False)  # Lightning's first call is in that mode, and training could not use its tensors
    def _move(self, device: torch.device, is_double: bool) -> None:
        if self.fingerprint.device != device:
            self.to(device)
        if (device, is_double) not in self._on_devices:
            held = (x.double() if is_double and x.is_floating_point() else x for x in self._on_devices[_HOST])
            self._on_devices[device, is_double] = Held[Tensor]._make(x.to(device) for x in held)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """After `.to(device)` the votes are there too, so that even the first call compiles as one graph."""
        super()._apply(fn, recurse)
        self._move(self.fingerprint.device, False)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_on_devices": {_HOST: self._on_devices[_HOST]}, "_replays": {}}

    def starting_value(self, name: str) -> np.ndarray:
        return self._start[name]

    def _read_tables(self) -> Tables[np.ndarray]:
        return {name: getattr(self, name).detach().float().numpy(force=True) for name in self._names}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *others: Any, **options: Any) -> None:
        self._refuse_other_tables(state_dict.get(f"{prefix}fingerprint"))
        super()._load_from_state_dict(state_dict, prefix, *others, **options)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Which is how Hugging Face loads one."""
        self._refuse_other_tables(tensor if name == "fingerprint" else None)
        super().register_buffer(name, tensor, persistent)

    def _refuse_other_tables(self, fingerprint: Tensor | None) -> None:
        if fingerprint is None or fingerprint.is_meta:
            return
        if fingerprint.tolist() != self._start["fingerprint"].tolist():
            raise ValueError(
                "the saved CrowdLoss has other annotators or classes than these votes, or has them in another order. "
                "Make it from the votes that it was trained on, load it, and then call for_votes"
            )


def _is_step_on_cpu(logits: Any, rows: Any) -> bool:
    if not (is_eager() and type(logits) is Tensor and type(rows) is Tensor):
        return False
    is_training = logits.requires_grad and torch.is_grad_enabled()
    return is_training and logits.is_cpu and rows.is_cpu and is_packed(logits) and is_packed(rows)

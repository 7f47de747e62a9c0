"""Modules that start rightly even when they were built on the meta device.

`Module.to_empty` and Hugging Face's `from_pretrained` give a tensor its memory with `torch.empty_like`, and the
latter then initialises only the kinds of layer that it knows. So here, `empty_like` gives the starting values.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn


class _Unmade(nn.Parameter):
    """A tensor on the meta device that knows how to start."""

    fill: Callable[[Tensor], None]

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = nn.Parameter.__torch_function__(function, types, args, kwargs or {})
        if function is torch.empty_like and not result.is_meta and hasattr(args[0], "fill"):
            args[0].fill(result)
        return result


class Starting(nn.Module):
    """Its own parameters and buffers start at `starting_value(name)`."""

    _is_hf_initialized = True  # or Hugging Face would give an `Embedding` random values

    def starting_value(self, name: str) -> Any:
        """An array, or a number."""
        raise NotImplementedError

    def reset_parameters(self) -> None:
        for name, tensor in (*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)):
            self._fill(name, tensor)

    def _fill(self, name: str, tensor: Tensor) -> None:
        if not tensor.is_meta:
            tensor.detach().copy_(torch.as_tensor(self.starting_value(name), device="cpu"))

    def _unmade(self, name: str, tensor: Tensor) -> _Unmade:
        unmade = cast(_Unmade, _Unmade(tensor.detach(), tensor.requires_grad))
        unmade.fill = partial(self._fill, name)
        return unmade

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        super().register_parameter(name, param)  # which accelerate patches, to move it to the meta device
        if (kept := self._parameters[name]) is not None and kept.is_meta:
            self._parameters[name] = self._unmade(name, kept)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        super().register_buffer(name, tensor, persistent)
        if (kept := self._buffers[name]) is not None and kept.is_meta:
            self._buffers[name] = self._unmade(name, kept)

"""Optimizer state on its way out. The library keeps a row's moments together, which PyTorch's fused kernels misread."""

from typing import Any

import torch
from torch import Tensor


class Interleaved(Tensor):
    """A view of live state, as a state_dict has. It becomes a plain, contiguous tensor when saved, copied or loaded."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.contiguous().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.contiguous()

    def to(self, *arguments: Any, **options: Any) -> Tensor:
        return self.contiguous().to(*arguments, **options)


def marked(value: Any) -> Any:
    is_interleaved = isinstance(value, Tensor) and value._base is not None and not value.is_contiguous()
    return value.as_subclass(Interleaved) if is_interleaved else value

"""Which tensors the library can read, and how they are lent to it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from .errors import BadId, BadType, BadValue

VALUE_TYPES = (torch.float32, torch.float16, torch.bfloat16)
INDEX_TYPES = (torch.int64, torch.int32)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
Function = TypeVar("Function", bound=Callable[..., Any])


class Feature(NamedTuple):
    """One batch of bags for one table. native/features.hpp has the same fields."""

    ids: Tensor
    offsets: Tensor | None = None
    weights: Tensor | None = None
    length: int = 1
    """Of every bag, if there are no offsets."""
    has_last_offset: bool = False
    mode: str = "none"
    padding: int | None = None
    """It gets no gradient. A pooled feature skips it, and an unpooled one reads its row."""
    name: str = "input"

    def result_count(self) -> int:
        if self.offsets is None:
            return self.ids.shape[0] // self.length
        return max(self.offsets.shape[0] - self.has_last_offset, 0)

    def reads_rows_backward(self) -> bool:
        return self.mode in ("max", "min") or (self.weights is not None and self.weights.requires_grad)

    def lend(self, matrix: Tensor, name: str | None = None) -> tuple[Any, ...]:
        """`matrix` has its results, or their gradient."""
        ids, offsets, weights, *rest, own_name = self
        lent_offsets = None if offsets is None else to_dlpack(offsets.contiguous())
        lent_weights = None if weights is None else to_dlpack(weights.float().contiguous())
        return to_dlpack(ids.contiguous()), lent_offsets, lent_weights, *rest, name or own_name, lend_rows(matrix)


Use = tuple[Feature, Tensor]
"""A feature, and the gradient of its results."""


def lend_uses(uses: list[Use]) -> list[tuple[Any, ...]]:
    return [feature.lend(d_out, str(index)) for index, (feature, d_out) in enumerate(uses)]


def has_rows(matrix: Tensor) -> bool:
    """Rows may have gaps between them, as the gradient of a torch.cat() has."""
    return matrix.is_contiguous() or (matrix.stride(1) == 1 and matrix.stride(0) >= matrix.size(1))


def lend_rows(matrix: Tensor) -> object:
    return to_dlpack(matrix if has_rows(matrix) else matrix.contiguous())


def in_memory(tensor: Tensor) -> Tensor:
    """PyTorch keeps some zeros and negations as flags."""
    return tensor.clone() if tensor._is_zerotensor() or tensor.is_neg() else tensor


def is_plain(tensor: Tensor | None) -> bool:
    if tensor is None:
        return True
    if type(tensor) not in PLAIN_TYPES or not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
        return False
    return torch.compiler.is_compiling() or (torch._C._has_storage(tensor) and not tensor.is_neg())


def is_table(weight: Tensor) -> bool:
    return is_plain(weight) and weight.dtype in VALUE_TYPES and weight.dim() == 2 and has_rows(weight)


def is_traced() -> bool:
    """Whether PyTorch is watching or transforming operators, and so must be the one to run them."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._get_tracing_state() is not None


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_in_function() -> bool:
    """A reentrant checkpoint's first pass is within an autograd function, which turns both kinds of gradient off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def checked(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], dims: int | None = None) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise BadType(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise BadType(f"{name} is {tensor.dtype}, but must be {' or '.join(map(str, dtypes))}")
    if dims is not None and tensor.dim() != dims:
        raise BadValue(f"{name} has {tensor.dim()} dimensions, but must have {dims}")
    return tensor


def weights_for(ids: Tensor, name: str, weights: Tensor | None) -> Tensor | None:
    if weights is None:
        return None
    if checked(name, weights, (*VALUE_TYPES, torch.float64)).shape != ids.shape:
        raise BadValue(
            f"{name} has the shape {list(weights.shape)}, but must have the same shape as the input, {list(ids.shape)}"
        )
    return weights.reshape(-1)


def check_ids(feature: Feature, rows: int) -> None:
    """For a call that writes before its lookup would find a bad id."""
    if feature.ids.numel() > 0:
        for extreme in map(int, torch.aminmax(feature.ids)):
            if not 0 <= extreme < rows:
                raise BadId(f"feature {feature.name!r} has the id {extreme}, but its table has {rows} rows")


def uncompiled(function: Function) -> Function:
    """torch.compile runs this function as it is."""
    return cast(Function, torch.compiler.disable(function))

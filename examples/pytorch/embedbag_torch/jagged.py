"""Splits a collection's input into its features."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from .errors import BadType, BadValue
from .tensors import INDEX_TYPES, checked, is_traced, weights_for


class KeyedJaggedTensor(Protocol):
    """What is used of TorchRec's. Its weights_or_none() is used too, if it has one."""

    def keys(self) -> list[str]: ...
    def values(self) -> Tensor: ...
    def lengths(self) -> Tensor: ...


def split_features(
    names: list[str], given: Tensor | KeyedJaggedTensor, lengths: Tensor | None, weights: Tensor | None, pools: bool
) -> dict[str, tuple[Tensor, Tensor | None, Tensor | None]]:
    """Returns each feature's ids and, if it is pooled, its offsets with a last one and its weights."""
    if isinstance(given, torch.fx.Proxy) or (not torch.compiler.is_compiling() and torch._C._get_tracing_state()):
        raise BadValue("a trace cannot follow the lengths of a collection's features: use torch.export")
    if isinstance(given, Tensor) or not hasattr(given, "lengths"):
        values = checked("values", given, INDEX_TYPES, dims=1)  # type: ignore[arg-type]
        if lengths is None:
            raise BadType("values needs lengths, unless it is a KeyedJaggedTensor")
    else:
        if lengths is not None or weights is not None:
            raise BadValue("a KeyedJaggedTensor has its own lengths and weights")
        if hasattr(given, "variable_stride_per_key") and given.variable_stride_per_key():
            raise BadValue("the features of this KeyedJaggedTensor must all have the same number of samples")
        wanted, names = names, list(given.keys())
        if missing := set(wanted) - set(names):
            raise BadValue(f"the KeyedJaggedTensor lacks the features {sorted(missing)}")
        values, lengths = checked("values", given.values(), INDEX_TYPES, dims=1), given.lengths()
        weights = given.weights_or_none() if pools and hasattr(given, "weights_or_none") else None

    if checked("lengths", lengths, INDEX_TYPES, dims=1).shape[0] % len(names) != 0:
        raise BadValue(f"there are {len(lengths)} lengths, which is not a multiple of the {len(names)} features")
    weights = weights_for(values, "weights", weights)
    offsets = functional.pad(lengths.reshape(len(names), lengths.shape[0] // len(names)).cumsum(1), (1, 0))
    sizes = [values.shape[0]] + [0] * (len(names) - 1) if values.is_meta else offsets[:, -1].tolist()
    if not (torch.compiler.is_compiling() or is_traced() or values.is_meta):
        if len(lengths) > 0 and lengths.min() < 0:
            raise BadValue(f"a length is {int(lengths.min())}, so an offset would fall")
        if sum(sizes) != len(values):
            raise BadValue(f"the lengths add up to {sum(sizes)}, but there are {len(values)} values")
    absent = [None] * len(names)
    parts = zip(
        values.split_with_sizes(sizes),
        offsets.unbind() if pools else absent,
        absent if weights is None else weights.split_with_sizes(sizes),
        strict=True,
    )
    return dict(zip(names, parts, strict=True))

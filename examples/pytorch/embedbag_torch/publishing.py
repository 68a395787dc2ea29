"""Publishes a collection's tables for servers."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .dynamic import DynamicTable
from .errors import BadValue
from .modules import current_weight
from .tensors import VALUE_TYPES, checked, lend_rows

Features = Sequence[tuple[str, str, str, int | None]]
"""The name, the table, the pooling and the padding id of each."""

SAFETENSORS_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.complex64: "C64",
    torch.bool: "BOOL",
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}


def lend_dense(name: str, tensor: Tensor) -> tuple[str, str, Sequence[int], object]:
    checked(name, tensor, tuple(SAFETENSORS_TYPES))
    packed = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
    packed.view(tensor.shape).copy_(tensor)
    return name, SAFETENSORS_TYPES[tensor.dtype], tensor.shape, to_dlpack(packed.view(torch.uint8))


class Publisher:
    """A deep copy starts a new sequence of versions."""

    def __init__(self) -> None:
        self._native, self._layout, self._fit = _native.Publisher(), "f32", "min_max"
        self._features: Features = ()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Publisher, ()

    def publish_file(
        self,
        tables: Mapping[str, Any],
        features: Features,
        path: str | PathLike[str],
        layout: str | None,
        fit: str | None,
        is_snapshot: bool,
        tensors: Mapping[str, Tensor] | None,
        metadata: Mapping[str, str] | None,
    ) -> None:
        if not is_snapshot and self._features and features != self._features:
            raise BadValue(
                "a feature's pooling or padding_idx has changed, which a delta cannot say: publish a snapshot"
            )
        # A server may view these in the file as tables, where a vector would be one column.
        shaped = {
            name: torch.atleast_2d(tensor) if getattr(tensor, "dtype", None) in VALUE_TYPES else tensor
            for name, tensor in (tensors or {}).items()
        }
        layout, fit = self._layout if layout is None else layout, self._fit if fit is None else fit
        self.publish(tables, features, layout, fit, shaped, metadata, path, is_snapshot)

    @torch.no_grad()
    def publish(
        self,
        tables: Mapping[str, Any],
        features: Features,
        layout: str,
        fit: str,
        tensors: Mapping[str, Tensor] | None,
        metadata: Mapping[str, str] | None,
        path: str | PathLike[str] = "",
        is_snapshot: bool = False,
        folder: _native.Folder | None = None,
    ) -> int:
        stores = {name: table._store for name, table in tables.items() if isinstance(table, DynamicTable)}
        weights = {name: current_weight(table) for name, table in tables.items()}
        dtypes = {weights[name].dtype for name in stores or weights}
        dtype = dtypes.pop() if len(dtypes) == 1 and dtypes <= set(VALUE_TYPES) else torch.float32
        for name, weight in weights.items():
            if dtype not in (torch.float32, weight.dtype):
                raise BadValue(
                    f"table {name!r} is {weight.dtype}, so it cannot be published with dynamic ones in {dtype}"
                )
        lent = [
            (name, lend_rows(weight.to("cpu", dtype)), stores[name].native if name in stores else None)
            for name, weight in weights.items()
        ]
        dense = [lend_dense(name, tensor) for name, tensor in (tensors or {}).items()]
        version = self._native.publish(
            lent, features, layout, fit, dense, dict(metadata or {}), path, is_snapshot, folder
        )
        self._layout, self._fit, self._features = layout, fit, features
        return version


class FolderPublisher:
    """Publishes one collection into a folder. The collection's publisher() makes it."""

    def __init__(
        self,
        contents: Callable[[], tuple[Mapping[str, Any], Features]],
        publisher: Publisher,
        folder: _native.Folder,
        layout: str,
        fit: str,
    ) -> None:
        self._contents, self._publisher, self._folder = contents, publisher, folder
        self._layout, self._fit = layout, fit
        self._features: Features = ()

    def publish(self, tensors: Mapping[str, Tensor] | None = None, metadata: Mapping[str, str] | None = None) -> int:
        """Publishes the tables as they are now, and returns the version. Tensors and metadata keep their values until a
        later call names them again."""
        tables, features = self._contents()
        if self._features and features != self._features:
            raise BadValue(
                "a feature's pooling or padding_idx has changed, which a delta cannot say: make a new publisher"
            )
        version = self._publisher.publish(
            tables, features, self._layout, self._fit, tensors, metadata, folder=self._folder
        )
        self._features = features
        return version

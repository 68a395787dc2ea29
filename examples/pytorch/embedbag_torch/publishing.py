"""Publishes a collection's tables for C++ servers."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from . import _native
from .dynamic import DynamicTable
from .errors import BadValue
from .modules import current_weight
from .tensors import VALUE_TYPES, checked, lend_rows


class Publisher:
    """A deep copy starts a new sequence of versions."""

    def __init__(self) -> None:
        self._native, self._layout = _native.Publisher(), "f32"
        self._features: Sequence[tuple[str, str, str]] = ()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Publisher, ()

    @torch.no_grad()
    def publish(
        self,
        tables: Mapping[str, Any],
        features: Sequence[tuple[str, str, str]],
        path: str | PathLike[str],
        layout: str | None,
        is_snapshot: bool,
        tensors: Mapping[str, Tensor] | None,
        metadata: Mapping[str, str] | None,
    ) -> None:
        if not is_snapshot and self._features and features != self._features:
            raise BadValue("a feature's pooling has changed, which a delta cannot say: publish a snapshot")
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
        dense = {
            name: lend_rows(checked(name, torch.atleast_2d(tensor), VALUE_TYPES, dims=2).cpu())
            for name, tensor in (tensors or {}).items()
        }
        layout = self._layout if layout is None else layout
        self._native.publish(lent, features, path, layout, is_snapshot, dense, dict(metadata or {}))
        self._layout, self._features = layout, features

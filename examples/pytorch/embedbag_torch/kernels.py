"""The library's lookups and gradients, on plain tensors and outside autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .sparse import sparse_rows
from .tensors import Feature, Use, lend_uses

GradientJob = tuple[Tensor, list[Use], bool, bool]
"""A table, its uses, `sparse` and `scale_grad_by_freq`."""


def look_up(tables: Sequence[Tensor], features: Sequence[Sequence[Feature]], outs: Sequence[Tensor]) -> None:
    """`features` has a list for each table, and `outs` a matrix for each feature."""
    next_out = iter(outs)
    jobs = [
        (to_dlpack(table), [lend_forward(feature, next(next_out)) for feature in own])
        for table, own in zip(tables, features, strict=True)
    ]
    _native.lookup(jobs)


def lend_forward(feature: Feature, out: Tensor) -> tuple[Any, ...]:
    reads_padding = feature.padding is not None and feature.mode == "none"
    return (feature._replace(padding=None) if reads_padding else feature).lend(out)


def table_gradients(jobs: Sequence[GradientJob]) -> list[Tensor]:
    slices = _native.backward([(to_dlpack(table), lend_uses(uses), by_freq) for table, uses, _, by_freq in jobs])
    gradients = []
    for (table, _, sparse, _), (ids, sums) in zip(jobs, slices, strict=True):
        rows = sums if table.dtype == sums.dtype else sums.to(table.dtype)
        gradients.append(sparse_rows(ids, rows, table) if sparse else torch.zeros_like(table).index_copy_(0, ids, rows))
    return gradients


def weight_gradient(table: Tensor, feature: Feature, d_out: Tensor) -> Tensor:
    """A float32 for each id."""
    d_weights = table.new_empty(feature.ids.shape[0], dtype=torch.float32)
    _native.weight_gradient(to_dlpack(table), feature.lend(d_out), to_dlpack(d_weights))
    return d_weights


def dot(table: Tensor, feature: Feature, queries: Tensor) -> Tensor:
    """The feature is an unweighted sum. Its padding is scored as any other row."""
    return weight_gradient(table, feature._replace(padding=None), queries).to(table.dtype)


def pool(table: Tensor, feature: Feature) -> Tensor:
    out = table.new_empty(feature.result_count(), table.shape[1])
    _native.lookup([(to_dlpack(table), [lend_forward(feature, out)])])
    return out

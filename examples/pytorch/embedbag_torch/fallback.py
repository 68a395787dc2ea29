"""A lookup in PyTorch's own operators, for devices, types and transforms that the library does not serve."""

import torch
from torch import Tensor
from torch.nn import functional

from .errors import BadValue
from .tensors import Feature


def look_up(weight: Tensor, feature: Feature, sparse: bool = False, by_frequency: bool = False) -> Tensor:
    ids, offsets, weights, length, has_last_offset, mode, padding, name = feature
    if mode == "none":
        return functional.embedding(ids, weight, padding, scale_grad_by_freq=by_frequency, sparse=sparse)
    starts = torch.arange(0, ids.shape[0], length, device=ids.device) if offsets is None else offsets

    def pool(ids: Tensor, rows: Tensor, mode: str, weights: Tensor | None, padding: int | None, sparse: bool) -> Tensor:
        options = by_frequency and rows is weight, mode, sparse, weights, has_last_offset, padding
        return functional.embedding_bag(ids, rows, starts, None, 2, *options)

    counts = torch.ones_like(ids) if padding is None else (ids != padding).to(ids.dtype)

    def total(shares: Tensor) -> Tensor:
        return pool(torch.zeros_like(ids), weight.new_ones(1, 1), "sum", shares.to(weight.dtype), None, False)

    if mode in ("max", "min"):
        if weights is not None:
            raise BadValue(f"feature {name!r} takes the {mode}, so it can have no weights")
        # PyTorch has no min, and no sparse gradient of a max.
        sign = 1 if mode == "max" else -1
        rows = sign * look_up(weight, feature._replace(mode="none"), sparse, by_frequency)
        positions = torch.arange(ids.shape[0], device=ids.device)
        greatest = pool(positions, rows.masked_fill(counts[:, None] == 0, -torch.inf), "max", None, None, False)
        return (sign * greatest).masked_fill(total(counts) == 0, 0)
    weights = None if weights is None else weights.to(weight.dtype)
    if mode == "sum" or (mode == "mean" and weights is None):
        return pool(ids, weight, mode, weights, padding, sparse)
    shares = counts if weights is None or mode == "mean_by_count" else weights * counts
    totals = total(shares.square() if mode == "sqrtn" else shares)
    divisors = torch.where(totals == 0, torch.inf, totals)
    return pool(ids, weight, "sum", weights, padding, sparse) / (divisors.sqrt() if mode == "sqrtn" else divisors)


def dot(weight: Tensor, feature: Feature, queries: Tensor, sparse: bool = False, by_frequency: bool = False) -> Tensor:
    rows = look_up(weight, feature._replace(mode="none"), sparse, by_frequency)
    return (rows.view(queries.shape[0], feature.length, weight.shape[1]) * queries[:, None]).sum(-1).flatten()

"""torch.nn's two tables, with the library's kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from . import fallback, lookup
from .errors import BadType, BadValue, needs_ordinary_loop
from .fused import Fusable
from .lookup import Reading
from .optimizer import Optimizer
from .steps import use_huge_pages
from .tensors import INDEX_TYPES, Feature, check_ids, checked, is_plain, is_table, is_traced, weights_for


class StaticTable(Fusable):
    """What Embedding and EmbeddingBag add to PyTorch's."""

    num_embeddings: int
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool
    sparse: bool

    def _finish(self, dtype: torch.dtype | None, optimizer: Optimizer | None, stochastic_rounding: bool) -> None:
        """Follows PyTorch's constructor."""
        if dtype not in (None, self.weight.dtype):
            raise BadType(f"dtype is {dtype}, but _weight is {self.weight.dtype}")
        use_huge_pages(self.weight)
        self._fuse(optimizer, stochastic_rounding)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        *arguments: Any,
        optimizer: Optimizer | None = None,
        stochastic_rounding: bool = True,
        **options: Any,
    ) -> Any:
        """As PyTorch's, except that a table with an optimizer must be asked not to freeze."""
        if freeze and optimizer is not None:
            raise BadValue("an optimizer cannot step a frozen table: pass freeze=False")
        made = super().from_pretrained(embeddings, freeze, *arguments, **options)  # type: ignore[misc]
        made._fuse(optimizer, stochastic_rounding)
        return made

    def reset_parameters(self) -> None:
        super().reset_parameters()  # type: ignore[misc]
        self.reset_optimizer()

    def extra_repr(self) -> str:
        return super().extra_repr() + (
            "" if self._optimizer is None else f", optimizer={type(self._optimizer).__name__}"
        )

    def _sparse_for_pytorch(self, weight: Tensor) -> bool:
        """Comes just before PyTorch's own lookup. A fused step moves only the rows that a sparse gradient has."""
        if self._optimizer is not None and self.training and not isinstance(weight, Tensor):
            raise needs_ordinary_loop("torch.fx would keep the weight without its module")
        is_fused = isinstance(weight, Tensor) and self._stepper(weight) is not None
        if self.scale_grad_by_freq or getattr(self, "mode", None) == "max":
            # PyTorch has no sparse gradient of these. It may refuse one, but not where the gradient's form is moot.
            return self.sparse and not (torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active())
        return self.sparse or is_fused

    def _may_rewrite_rows(self) -> bool:
        """Whether another call may do so before this one's backward pass, which must then not read the table."""
        return self.max_norm is not None and torch.is_grad_enabled()

    def _read(self, weight: Tensor, features: list[Feature]) -> Reading:
        """Comes just before a lookup."""
        stepped = self._stepper(weight)
        if self.max_norm is not None:
            for feature in features:
                if not (is_traced() or torch.compiler.is_compiling() or weight.is_meta):
                    check_ids(feature, weight.shape[0])
                    check_offsets(feature)
                torch.embedding_renorm_(weight.detach(), feature.ids.contiguous(), self.max_norm, self.norm_type)
        return Reading(features, self.sparse or self._optimizer is not None, self.scale_grad_by_freq, stepped)


def current_weight(table: Fusable) -> Tensor:
    """For a caller that does not call the module, whose hooks would otherwise compute the weight."""
    for hook in table._forward_pre_hooks.values():
        if isinstance(hook, BasePruningMethod | SpectralNorm | WeightNorm):
            hook(table, ())
    return table.weight


def check_offsets(feature: Feature) -> None:
    """For a call that writes before its lookup would find a bad offset."""
    if feature.offsets is not None and feature.offsets.numel() > 0:
        ends = functional.pad(feature.offsets, (0, 1), value=len(feature.ids))
        if ends[0] != 0 or (ends.diff() < 0).any() or (feature.has_last_offset and ends[-2] != ends[-1]):
            raise BadValue(f"the first offset must be 0, and the others must ascend to the {len(feature.ids)} ids")


def is_for_pytorch(weight: Tensor, ids: Tensor, *others: Tensor | None) -> bool:
    if isinstance(ids, list | tuple):
        checked("input", ids, INDEX_TYPES)
    return is_traced() or not (is_table(weight) and is_plain(ids) and all(map(is_plain, others)))


class Embedding(StaticTable, torch.nn.Embedding):
    """torch.nn.Embedding. With an `optimizer`, each backward pass steps the table, and leaves it no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: Optimizer | None = None,
        stochastic_rounding: bool = True,
    ) -> None:
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, _weight, _freeze
        super().__init__(num_embeddings, embedding_dim, *options, device, dtype)
        self._finish(dtype, optimizer, stochastic_rounding)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight  # A parametrization computes another tensor at each access.
        if is_for_pytorch(weight, input):
            options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self._sparse_for_pytorch(weight)
            return functional.embedding(input, weight, self.padding_idx, *options)
        feature = Feature(checked("input", input, INDEX_TYPES).reshape(-1), padding=self.padding_idx)
        rows = lookup.look_up_one(weight, self._read(weight, [feature]))
        return rows if input.dim() == 1 else rows.view(*input.shape, weight.shape[1])

    def dot(self, queries: Tensor, candidates: Tensor) -> Tensor:
        """`(self(candidates) * queries[..., None, :]).sum(-1)`, without the tensor of the candidates' rows."""
        weight = self.weight
        dim = weight.shape[1]
        if not weight.is_meta and torch.is_autocast_enabled(weight.device.type):
            queries = queries.to(weight.dtype)
        checked("queries", queries, (weight.dtype,))
        if checked("candidates", candidates, INDEX_TYPES).dim() == 0 or queries.shape != (*candidates.shape[:-1], dim):
            raise BadValue(
                f"candidates has the shape {list(candidates.shape)}, so queries must have "
                f"{[*candidates.shape[:-1], dim]}, not {list(queries.shape)}"
            )
        if candidates.shape[-1] == 0 or self._may_rewrite_rows():
            return (self.forward(candidates) * queries[..., None, :]).sum(-1)
        feature = Feature(candidates.reshape(-1), None, None, candidates.shape[-1], False, "sum", self.padding_idx)
        reading = self._read(weight, [feature._replace(name="candidates")])
        return lookup.dot(weight, reading, queries.reshape(-1, dim)).view(candidates.shape)


class EmbeddingBag(StaticTable, torch.nn.EmbeddingBag):
    """torch.nn.EmbeddingBag. With an `optimizer`, each backward pass steps the table, and leaves it no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        optimizer: Optimizer | None = None,
        stochastic_rounding: bool = True,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise BadValue(f"mode is {mode!r}, but must be sum, mean or max")
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse, _weight, include_last_offset, padding_idx
        super().__init__(num_embeddings, embedding_dim, *options, device, dtype)
        self._finish(dtype, optimizer, stochastic_rounding)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        weight = self.weight  # A parametrization computes another tensor at each access.
        if is_for_pytorch(weight, input, offsets, per_sample_weights):
            sparse = self._sparse_for_pytorch(weight)
            options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, sparse, per_sample_weights
            return functional.embedding_bag(
                input, weight, offsets, *options, self.include_last_offset, self.padding_idx
            )
        reading = self._read(weight, [self._feature(input, offsets, per_sample_weights)])
        if self.mode == "max" and self._may_rewrite_rows() and not (reading.sparse and reading.by_frequency):
            return fallback.look_up(weight, reading.features[0], reading.sparse, reading.by_frequency)
        return lookup.look_up_one(weight, reading)

    def _feature(self, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Feature:
        if weights is not None and self.mode != "sum":
            raise NotImplementedError(f"per_sample_weights is only supported for mode='sum', not {self.mode!r}")
        if weights is not None and weights.dtype == torch.float64:
            raise BadType("per_sample_weights is float64, so it must have the same type as the table")
        weights = weights_for(checked("input", ids, INDEX_TYPES), "per_sample_weights", weights)
        if ids.dim() == 2:
            if offsets is not None:
                raise BadValue("the rows of a two-dimensional input are its bags, so offsets must be None")
            bags, length = ids.shape
            offsets = ids.new_zeros(bags) if length == 0 else None
            return Feature(ids.reshape(-1), offsets, weights, length, False, self.mode, self.padding_idx)
        checked("input", ids, INDEX_TYPES, dims=1)
        if offsets is None:
            raise BadValue("a one-dimensional input needs offsets")
        checked("offsets", offsets, INDEX_TYPES, dims=1)
        return Feature(ids, offsets, weights, 1, self.include_last_offset, self.mode, self.padding_idx)

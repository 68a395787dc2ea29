"""One table, in an ordinary tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .lookup import Tables, uncompiled
from .optimizers import Optimizer, checked_optimizer, state_name
from .tensors import INDEX_TYPES, VALUE_TYPES, Bags, checked, weights_for


class EmbeddingBag(Tables):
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
        super().__init__(checked_optimizer(optimizer) is not None, sparse, stochastic_rounding)
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f"mode is {mode!r}, but must be sum, mean or max")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx is {padding_idx}, but there are {num_embeddings} rows")
        if device is not None and torch.device(device).type != "cpu":
            raise ValueError(f"device is {device}, but must be the CPU")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self._optimizer = optimizer

        shape = num_embeddings, embedding_dim
        weight = torch.empty(shape, device=device, dtype=dtype) if _weight is None else _weight
        if checked("weight", weight, VALUE_TYPES if dtype is None or _weight is None else (dtype,)).shape != shape:
            raise ValueError(f"_weight has the shape {list(weight.shape)}, but must have {list(shape)}")
        self.weight = torch.nn.Parameter(checked("weight", weight, VALUE_TYPES))
        if optimizer is not None:
            self._state_name = state_name(optimizer)
            width = optimizer.rule().state_width(embedding_dim)
            state = weight.new_empty(num_embeddings, width, dtype=torch.float32)
            self.register_buffer(self._state_name, state, persistent=width > 0)
        if _weight is None:
            self.reset_parameters()
        else:
            self.reset_optimizer()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> "EmbeddingBag":
        """As PyTorch's, except that a table with an optimizer must be asked not to freeze."""
        if freeze and kwargs.get("optimizer") is not None:
            raise ValueError("an optimizer cannot step a frozen table: pass freeze=False")
        order = "max_norm", "norm_type", "scale_grad_by_freq", "mode", "sparse", "include_last_offset", "padding_idx"
        rows, dim = checked("embeddings", embeddings, VALUE_TYPES, dims=2).shape
        bag = cls(rows, dim, _weight=embeddings, **dict(zip(order[: len(args)], args, strict=True)), **kwargs)
        return bag.requires_grad_(not freeze)

    @property
    def optimizer(self) -> Optimizer | None:
        return self._optimizer

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.normal_()
            if self.padding_idx is not None:
                self.weight[self.padding_idx] = 0
        self.reset_optimizer()

    def reset_optimizer(self) -> None:
        if self._optimizer is not None:
            self._model_to_step().reset_optimizer()
            self.optimizer_steps.zero_()

    @uncompiled
    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        bags = self._bags(input, offsets, per_sample_weights)
        weight = self.weight  # A parametrization computes another tensor at each access.
        if self._optimizer is not None and torch.is_grad_enabled() and weight.grad_fn is not None:
            raise ValueError("the weight is computed from other tensors, which optimizer= cannot step: use torch.optim")
        model = self._borrow(weight)
        if self.max_norm is not None:
            model.renorm(replace(bags, padding_id=None).lend(), self.max_norm, self.norm_type)
            torch.autograd.graph.increment_version(weight)

        def look_up() -> Tensor:
            out = weight.new_empty(len(bags), weight.size(1))
            model.lookup(bags.lend(), to_dlpack(out))
            return out

        return self._tracked(look_up, model, [weight], bags, picks_rows=self.mode == "max")

    def extra_repr(self) -> str:
        optimizer = "" if self._optimizer is None else f", optimizer={type(self._optimizer).__name__}"
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}{optimizer}"

    def _bags(self, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Bags:
        if weights is not None and self.mode != "sum":
            raise NotImplementedError(f"per_sample_weights go only with mode='sum', not {self.mode!r}")
        has_last_offset = self.include_last_offset
        if isinstance(ids, Tensor) and ids.dim() == 2:
            if offsets is not None:
                raise ValueError("the rows of a two-dimensional input are its bags, so offsets must be None")
            has_last_offset = True
            if ids.is_nested:
                ids, offsets = ids.values(), ids.offsets()  # type: ignore[attr-defined]
                weights = weights.values() if weights is not None and weights.is_nested else weights
            else:
                offsets = torch.arange(len(ids) + 1, device="cpu") * ids.size(1)
        else:
            checked("input", ids, INDEX_TYPES, dims=1)
        if offsets is None:
            raise ValueError("a one-dimensional input needs offsets")
        weights = weights_for(checked("input", ids, INDEX_TYPES), "per_sample_weights", weights)
        offsets = checked("offsets", offsets, INDEX_TYPES, dims=1)
        return Bags(ids.reshape(-1), offsets, has_last_offset, weights, self.padding_idx)

    def _weights(self) -> list[Tensor]:
        return [self.weight]

    def _optimizers(self) -> Sequence[Optimizer | None]:
        return [self._optimizer]

    def _borrow(self, weight: Tensor) -> _native.BorrowedTable:
        # A detached tensor keeps these rows even if `weight.data` is replaced.
        return _native.borrow_table(to_dlpack(checked("weight", weight, VALUE_TYPES, dims=2).detach()), self.mode)

    def _model_to_step(self) -> _native.Model:
        if self._optimizer is not None and state_name(self._optimizer) != self._state_name:
            raise ValueError(f"the optimizer now needs a {state_name(self._optimizer)}, which it did not start with")
        state = checked(self._state_name, getattr(self, self._state_name), (torch.float32,))
        model = self._borrow(self.weight)
        model.set_optimizer(self._rules(), self.stochastic_rounding, to_dlpack(state.view(-1)))
        return model

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "EmbeddingBag":
        """half() and the like leave the optimizer's state in float32."""

        def converted(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return (
                result
                if tensor is self.weight or tensor is self.weight.grad or result.dtype == tensor.dtype
                else tensor
            )

        super()._apply(fn if self._optimizer is None else converted, recurse)
        return self

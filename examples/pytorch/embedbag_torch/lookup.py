"""A lookup in autograd's graph, and the step that ends its backward pass."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.autograd.function import once_differentiable
from torch.utils.dlpack import to_dlpack

from . import _native
from .optimizers import Optimizer
from .tensors import Bags, lend_rows

Use = tuple[Bags, Tensor]
Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """torch.compile cannot trace into the library, so it runs this function as it is, between two graphs."""
    return cast(Function, torch.compiler.disable(function))


class Tables(torch.nn.Module):
    """What one table and a collection have in common."""

    optimizer_steps: Tensor
    scale_grad_by_freq = False

    def __init__(self, has_optimizer: bool, sparse: bool, stochastic_rounding: bool) -> None:
        super().__init__()
        self.sparse = sparse
        self.stochastic_rounding = stochastic_rounding
        self._gathering = Gathering() if has_optimizer else None
        if has_optimizer:
            self.register_buffer("optimizer_steps", torch.zeros((), dtype=torch.int64, device="cpu"))

    def _weights(self) -> list[Tensor]:
        raise NotImplementedError

    def _optimizers(self) -> Sequence[Optimizer | None]:
        raise NotImplementedError

    def _model_to_step(self) -> _native.Model:
        raise NotImplementedError

    def _rules(self) -> list[_native.Rule | None]:
        rules = {optimizer: optimizer.rule() for optimizer in set(self._optimizers()) if optimizer is not None}
        return [None if optimizer is None else rules[optimizer] for optimizer in self._optimizers()]

    def _tracked(
        self, look_up: Callable[[], Tensor], model: _native.Model, weights: list[Tensor], bags: Bags, picks_rows: bool
    ) -> Tensor:
        """Returns look_up(), which autograd can differentiate. It reads `model`, whose rows are those of `weights`."""
        leaves = weights
        if self._gathering is not None:
            leaves = [self._gathering.counter] if any(weight.requires_grad for weight in weights) else []
        reads_rows = picks_rows or (bags.weights is not None and bags.weights.requires_grad)
        out: Tensor = Lookup.apply(Source(self, model, weights), look_up, bags, reads_rows, bags.weights, *leaves)
        return out

    def _gradients(self, source: "Source", bags: Bags, d_out: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
        if self._gathering is not None:
            return [self._gathering.add(self, (bags, d_out))]
        slices = source.model.backward(bags.lend(), lend_rows(d_out), self.scale_grad_by_freq)
        return [
            gradient_of(weight, *found, self.sparse) if is_needed else None
            for weight, found, is_needed in zip(source.weights, slices, needed, strict=True)
        ]

    def _step(self, uses: Sequence[Use]) -> None:
        lent = [(bags.lend(), lend_rows(d_out)) for bags, d_out in uses]
        self._model_to_step().step(lent, self._rules(), int(self.optimizer_steps), self.scale_grad_by_freq)
        self.optimizer_steps.add_(1)
        torch.autograd.graph.increment_version(self._weights())
        for optimizer in self._optimizers():
            if optimizer is not None:
                optimizer.note_step()


@dataclass(frozen=True)
class Source:
    """What a lookup read. By its backward pass, the module may have other weights."""

    tables: Tables
    model: _native.Model
    weights: list[Tensor]


def gradient_of(weight: Tensor, ids: Tensor, rows: Tensor, sparse: bool) -> Tensor:
    rows = rows.to(weight.dtype)
    if sparse:
        return torch.sparse_coo_tensor(ids[None], rows, weight.shape, is_coalesced=True, check_invariants=False)
    return torch.zeros_like(weight).index_copy_(0, ids, rows)


class Gathering:
    """Takes one step for all the uses of a module in a graph, by the sum of their gradients.

    Each use gives `counter` a gradient of 1. Autograd adds those up, and calls the hook after the last.
    """

    def __init__(self) -> None:
        self._thread = thread = threading.local()

        @uncompiled
        def step(count: Tensor) -> None:
            # Earlier ones are left from passes that failed.
            waiting = vars(thread).pop("waiting")[-int(count) :]
            waiting[0][0]._step([use for _, use in waiting])

        self.counter = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
        self.counter.register_hook(step)

    def add(self, tables: Tables, use: Use) -> Tensor:
        waiting = vars(self._thread).setdefault("waiting", [])
        earlier = len(waiting)
        waiting.append((tables, use))

        def forget() -> None:
            del waiting[earlier:]

        # A pass that asks only for other gradients never calls the hook, so this runs at the end of each.
        Variable._execution_engine.queue_callback(forget)
        return torch.ones_like(self.counter)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Gathering, ()


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, source: Source, look_up: Callable[[], Tensor], bags: Bags, reads_rows: bool, *inputs: Tensor | None
    ) -> Tensor:
        ctx.source, ctx.form = source, (bags.has_last_offset, bags.padding_id)
        # Autograd refuses the backward pass if any of these is written before it.
        ctx.save_for_backward(bags.ids, bags.offsets, bags.weights, *(source.weights if reads_rows else []))
        return look_up()

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        ids, offsets, weights, *_ = ctx.saved_tensors
        has_last_offset, padding_id = ctx.form
        bags = Bags(ids, offsets, has_last_offset, weights, padding_id)
        source = ctx.source
        needs_weights, *needed = ctx.needs_input_grad[4:]
        d_weights = None
        if needs_weights:
            d_weights = weights.new_empty(len(weights))
            source.model.weight_gradient(bags.lend(), lend_rows(d_out), to_dlpack(d_weights))
        gradients = source.tables._gradients(source, bags, d_out, needed) if any(needed) else [None] * len(needed)
        return None, None, None, None, d_weights, *gradients

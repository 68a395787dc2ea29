"""One step of several tables, from whatever form their gradients have."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .errors import BadType, BadValue
from .keyed_gradient import KeyedGradient
from .store import Store
from .tensors import VALUE_TYPES, Feature, Use, in_memory, is_table, lend_uses


class Step(NamedTuple):
    weight: Tensor
    uses: list[Use]
    state: Tensor
    rule: _native.Rule
    steps_taken: int
    stochastic_rounding: bool


class KeyedStep(NamedTuple):
    store: Store
    keys: Tensor
    gradient: Tensor
    rule: _native.Rule
    stochastic_rounding: bool


def row_shape(parameter: Tensor) -> tuple[int, int]:
    """Any parameter is stepped as a table. A vector is one row."""
    return (parameter.shape[0], parameter.shape[1:].numel()) if parameter.dim() > 1 else (1, parameter.numel())


def use_of(gradient: Tensor) -> Use:
    """A gradient is that of an unpooled lookup of its rows."""
    if isinstance(gradient, KeyedGradient):
        return Feature(gradient.keys), gradient.rows
    rows, dim = row_shape(gradient)
    if gradient.is_sparse and gradient.sparse_dim() == 1 and gradient.dim() > 1:
        return Feature(gradient._indices()[0].cpu()), gradient._values().reshape(-1, dim).cpu()
    return Feature(torch.arange(rows, device="cpu")), in_memory(gradient.to_dense()).reshape(rows, dim).cpu()


def new_state(weight: Tensor, rule: _native.Rule) -> Tensor:
    rows, dim = row_shape(weight)
    state = rule.initial_state(dim).to(weight.device).repeat(rows, 1)
    use_huge_pages(state)
    return state


def use_huge_pages(table: Tensor) -> None:
    """On small pages, most of a lookup in a large table goes on translating addresses."""
    if is_table(table):
        _native.move_to_huge_pages(to_dlpack(table))


def take_steps(all_steps: Sequence[Step | KeyedStep]) -> None:
    """If any gradient is not finite, no table changes."""
    steps = [step for step in all_steps if isinstance(step, Step)]
    keyed_steps = [step for step in all_steps if isinstance(step, KeyedStep)]
    # A sum is far quicker to test than each value.
    if not all(step.gradient.sum().isfinite() or step.gradient.isfinite().all() for step in keyed_steps):
        raise BadValue("the gradient of a dynamic table is not finite")
    jobs, copies = [], []
    for weight, uses, state, rule, steps_taken, stochastic in steps:
        if weight.dtype not in VALUE_TYPES:
            raise BadType(f"this optimizer steps float32, float16 and bfloat16, but a parameter is {weight.dtype}")
        rows, floats = weight, state
        if not (is_table(weight) and is_table(state) and state.is_contiguous()):
            rows, floats = weight.reshape(row_shape(weight)).cpu().contiguous(), state.cpu().contiguous()
            copies += [(weight, rows), (state, floats)]
        jobs.append((to_dlpack(rows), lend_uses(uses), to_dlpack(floats.view(-1)), rule, steps_taken, stochastic))
    _native.step(jobs)
    for original, copy in copies:
        original.copy_(copy.view(original.shape))
    torch.autograd.graph.increment_version([step.weight for step in steps])
    for store, keys, gradient, rule, stochastic_rounding in keyed_steps:
        store.step(keys, gradient, rule, stochastic_rounding)

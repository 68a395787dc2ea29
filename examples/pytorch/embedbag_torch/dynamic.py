"""A collection's dynamic table."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import Parameter
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.dlpack import to_dlpack
from torch.utils.weak import WeakIdKeyDictionary

from . import _native
from .backward_pass import BackwardPass
from .errors import BadValue
from .fused import Fusable, data_parallel_over
from .keyed_gradient import KeyedGradient
from .lookup import Reading
from .optimizer import Optimizer
from .repeats import MOST_CALLS, Repeats
from .replicas import Replicas
from .saved import Resizable, upgraded
from .steps import KeyedStep, use_of
from .store import STATE_NAMES, Found, Store, lend_keys, number_keys
from .table import Dynamic, Table
from .tensors import (
    INDEX_TYPES,
    VALUE_TYPES,
    Feature,
    Use,
    checked,
    is_in_backward,
    is_in_function,
    is_plain,
    uncompiled,
)

OWNERS = WeakIdKeyDictionary()
"""Each weight's Store and Repeats, so that tables which are tied by their weights share those."""


class DynamicTable(Fusable):
    """Its rows move as it grows, so they come and go as copies. `weight` has none, and stands for them in autograd."""

    def __init__(
        self, config: Table, dtype: torch.dtype, optimizer: Optimizer | None, stochastic_rounding: bool
    ) -> None:
        super().__init__()
        self.config, self.mode, self.padding_idx = config, config.mode, config.padding_idx
        self._store = Store(config, dtype, int(torch.randint(2**62, (), device="cpu")))
        self.weight = Parameter(torch.empty(0, config.embedding_dim, dtype=dtype, device="cpu"), not config.frozen)
        self._fuse(optimizer, stochastic_rounding)
        for name in set(STATE_NAMES) - {"weight", "clock"}:
            self.register_buffer(name, None)  # torch.distributed.checkpoint looks for each name of a state_dict.

    def __len__(self) -> int:
        return self._store.native.counts()["size"]

    def __bool__(self) -> bool:
        return True

    @property
    def clock(self) -> int:
        """The number of calls so far that could insert keys."""
        return self._store.native.counts()["clock"]

    def counters(self) -> dict[str, int]:
        """The `inserts`, `evictions`, `refusals` and `deferrals` since the table was made."""
        return {name: count for name, count in self._store.native.counts().items() if name not in ("size", "clock")}

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each key's row, or zeros, and whether it has one."""
        return self._store.find(checked("keys", keys, INDEX_TYPES, dims=1))

    def assign(self, keys: Tensor, rows: Tensor) -> None:
        """Inserts or overwrites rows, without waiting for admission."""
        floats = checked("rows", rows, (*VALUE_TYPES, torch.float64), dims=2).detach().to("cpu", torch.float32)
        self._store.native.assign(lend_keys(keys), to_dlpack(floats.resolve_neg().contiguous()))
        self._store.edited("assign", keys, floats)

    def erase(self, keys: Tensor) -> int:
        """Returns how many of the keys it had."""
        count = self._store.native.erase(lend_keys(keys))
        self._store.edited("erase", keys)
        return count

    def expire(self, before: int) -> int:
        """Erases the keys that were last used before this value of `clock`, and returns how many."""
        self._store.edited("expire", before)
        return self._store.native.expire(before)

    def entries(self) -> dict[str, Tensor]:
        """The ascending `keys`, and for each its `weight`, its usage and its optimizer's state."""
        state = self._store.state()
        entries = {name: state[name] for name in ("keys", "weight", "last_used", "uses", "clock")}
        if state["optimizer_state"].shape[1] > 0:
            entries[f"{self._store.rule_name}_state"] = state["optimizer_state"]
        return entries

    def extra_repr(self) -> str:
        return f"{self.config.num_embeddings}, {self.config.embedding_dim}, mode={self.mode!r}"

    def reset_optimizer(self) -> None:
        if self._store.rule_name:
            self._store.load({k: v for k, v in self._store.state().items() if not k.startswith("optimizer")})

    def _step(self, uses: list[Use], rule: _native.Rule, stochastic_rounding: bool) -> KeyedStep:
        keys, rows = torch.cat([feature.ids for feature, _ in uses]), torch.cat([rows for _, rows in uses])
        return KeyedStep(self._store, keys, rows, rule, stochastic_rounding)

    def _hook_weight(self) -> None:
        super()._hook_weight()
        weight = self._parameters.get("weight")
        if weight is not None:
            self._store, _ = OWNERS.setdefault(weight, (self._store, Repeats()))

    def _untie(self) -> None:
        if self.weight not in OWNERS:
            self._store = copy.deepcopy(self._store)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._hook_weight()

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if name == "weight" and (param is None or param.shape != (0, self.config.embedding_dim)):
            raise BadValue(f"table {self.config.name!r} is dynamic, so its weight has no rows: use assign()")
        super().register_parameter(name, param)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DynamicTable":
        probe = fn(torch.empty(1, dtype=self._store.dtype, device="cpu"))
        if probe.dtype != self._store.dtype or not probe.is_cpu or probe.is_shared():
            raise BadValue("a dynamic table cannot move or change type: make another, and load_state_dict()")
        return self

    @uncompiled
    def _gather(self, features: list[Feature]) -> tuple[Tensor, Reading]:
        """Returns a static table of the rows that the features' keys have, and features that read it."""
        weight = self.weight
        is_recorded = torch.compiler.is_exporting() or get_proxy_mode() is not None
        if is_recorded or weight not in OWNERS or not all(is_plain(feature.ids) for feature in features):
            raise BadValue(f"table {self.config.name!r} is dynamic, so it cannot be exported, traced or parametrized")
        stepped = self._stepper(weight)
        store, repeats = OWNERS[weight]  # Under functional_call, they are another table's.
        keys = torch.cat([feature.ids for feature in features]).long()
        # A selective checkpoint expects the same operators when it runs a pass again.
        with _disable_current_modes():
            found = self._find(keys, store, repeats)
        ids = found.ids.split_with_sizes([len(feature.ids) for feature in features])
        numbered = [feature._replace(ids=own, padding=0) for feature, own in zip(features, ids, strict=True)]
        return Gather.apply(weight, store, found, stepped), Reading(numbered, sparse=True)

    def _find(self, keys: Tensor, store: Store, repeats: Repeats) -> Found:
        weight, options = self.weight, store.config.dynamic or Dynamic()
        if is_in_backward():
            if repeats.has_forgotten() and (options.admit_after > 1 or options.on_full != "error"):
                raise BadValue(
                    f"table {self.config.name!r} allows {MOST_CALLS} checkpointed calls before a backward pass"
                )
            return repeats.repeat(keys) or store.copy_rows(*number_keys(keys, self.padding_idx))
        distinct, numbers = number_keys(keys, self.padding_idx)
        is_tracked = torch.is_grad_enabled() or is_in_function()
        new_keys = None
        if self.training and weight.requires_grad and is_tracked:
            new_keys = keys if options.admit_after > 1 else distinct
        if (wrapper := data_parallel_over(weight)) is not None:
            new_keys = Replicas.of(wrapper).begin_call(weight, store, new_keys, wrapper.require_backward_grad_sync)
        elif new_keys is not None:
            store.history = None
        if new_keys is not None:
            store.insert(new_keys)
        found = store.copy_rows(distinct, numbers)
        if is_tracked and weight.requires_grad:
            repeats.record(keys, found, store.step_count)
        return found

    def _own_state(self, saved: Mapping[str, Any], prefix: str) -> tuple[dict[str, Tensor], list[str]]:
        return upgraded({name.removeprefix(prefix): value for name, value in saved.items() if name.startswith(prefix)})

    def _names_in(self, saved: Mapping[str, Any], prefix: str) -> tuple[list[str], list[str]]:
        """The names that a load would use, and those that it would miss."""
        state, absent = self._own_state(saved, prefix)
        unknown = {prefix + name for name in state if name not in STATE_NAMES}
        return [name for name in saved if name.startswith(prefix) and name not in unknown], [
            prefix + name for name in absent
        ]

    def _check_state(self, saved: Mapping[str, Any], prefix: str) -> None:
        state, _ = self._own_state(saved, prefix)
        if "keys" in state or "weight" in state:
            Store(self.config, self._store.dtype, 0).load(state)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._store.state().items():
            destination[prefix + name] = tensor.as_subclass(Resizable) if tensor.dim() > 0 else tensor

    def _load_from_state_dict(
        self,
        saved: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        state, absent = self._own_state(saved, prefix)
        missing += [prefix + name for name in absent]
        unexpected += [prefix + name for name in state if name not in STATE_NAMES]
        if "keys" in state or "weight" in state:
            self._store.load(state)


class Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, store: Store, found: Found, stepped: Fusable | None) -> Tensor:
        ctx.store, ctx.stepped = store, stepped
        ctx.save_for_backward(found.keys)
        return found.rows.detach()

    @staticmethod
    @uncompiled
    @once_differentiable
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor | None, ...]:
        (keys,) = ctx.saved_tensors
        used, rows = use_of(d_rows.coalesce())
        gradient = KeyedGradient(ctx.store, keys.index_select(0, used.ids - 1), rows)
        if ctx.stepped is None or not ctx.stepped._can_skip_gradient(ctx.next_functions[0][0]):
            return gradient, None, None, None
        BackwardPass.current().add(ctx.stepped, [use_of(gradient)])
        return None, None, None, None

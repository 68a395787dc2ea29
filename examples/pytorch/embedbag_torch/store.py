"""A dynamic table's keys, rows and optimizer state, which the library owns."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .errors import BadValue
from .table import Dynamic, Table
from .tensors import INDEX_TYPES, VALUE_TYPES, checked, lend_rows

ENTRY_NAMES = ("keys", "weight", "last_used", "uses", "optimizer_state", "sightings")
NUMBER_NAMES = ("clock", "deferrals", "seed", "optimizer_steps")
STATE_NAMES = (*ENTRY_NAMES, *NUMBER_NAMES, "optimizer_rule", "optimizer_start")


def lend_keys(keys: Tensor, name: str = "keys") -> object:
    return to_dlpack(checked(name, keys, INDEX_TYPES, dims=1).cpu().long().contiguous())


def number_keys(keys: Tensor, padding: int | None = None) -> tuple[Tensor, Tensor]:
    """Returns the distinct keys, and each position's number among them, from 1. Padding has the number 0."""
    numbers = torch.empty(keys.shape, dtype=torch.int64, device="cpu")
    return _native.number_keys(lend_keys(keys), padding, to_dlpack(numbers)), numbers


class Found(NamedTuple):
    """A copy of the rows that some keys have, as a small static table. No later insertion or eviction changes it."""

    ids: Tensor
    """For each position, a row. Padding and missing keys have row 0, which is zeros."""
    rows: Tensor
    keys: Tensor
    """Of the rows from 1."""


class Store:
    def __init__(self, config: Table, dtype: torch.dtype, seed: int) -> None:
        options = config.dynamic or Dynamic()
        self.config, self.dtype, self.seed = config, dtype, seed
        no_rows = torch.empty(0, config.embedding_dim, dtype=dtype, device="cpu")
        self.native = _native.DynamicTable(
            config.num_embeddings,
            to_dlpack(checked("a dynamic table", no_rows, VALUE_TYPES)),
            config.init_std,
            seed,
            _native.WhenFull[options.on_full],
            options.admit_after,
            options.calls_in_flight,
        )
        self.rule_name, self.steps_taken = "", 0
        self.step_count = 0
        """Unlike steps_taken, it is never saved or set back."""
        self.history: int | None = None
        """A digest of the edits since other processes were known to have the same table, or None."""

    def find(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        rows = torch.empty(len(keys), self.config.embedding_dim, dtype=self.dtype, device="cpu")
        return rows, self._find_into(keys, rows)

    def _find_into(self, keys: Tensor, rows: Tensor) -> Tensor:
        found = rows.new_empty(len(keys), dtype=torch.uint8)
        self.native.find(lend_keys(keys), to_dlpack(rows), to_dlpack(found))
        return found.view(torch.bool)

    def copy_rows(self, distinct: Tensor, numbers: Tensor) -> Found:
        """Takes the results of number_keys()."""
        rows = torch.empty(1 + len(distinct), self.config.embedding_dim, dtype=self.dtype, device="cpu")
        rows[0] = 0
        found = self._find_into(distinct, rows[1:])
        return Found(numbers if found.all() else numbers * found[numbers - 1], rows, distinct)

    def insert(self, keys: Tensor) -> None:
        self.native.insert(lend_keys(keys), self.config.padding_idx)

    def edited(self, *arguments: Any) -> None:
        if self.history is not None:
            listed = [each.tolist() if isinstance(each, Tensor) else each for each in arguments]
            self.history = zlib.crc32(repr(listed).encode(), self.history)

    def step(self, keys: Tensor, gradient: Tensor, rule: _native.Rule, stochastic_rounding: bool) -> None:
        taken = self.steps_of(rule.name)
        self.native.step(lend_keys(keys), lend_rows(gradient.float()), rule, taken, stochastic_rounding)
        self.rule_name, self.steps_taken, self.step_count = rule.name, taken + 1, self.step_count + 1

    def steps_of(self, rule_name: str) -> int:
        return self.steps_taken if rule_name == self.rule_name else 0

    def state(self) -> dict[str, Tensor]:
        *entries, clock, deferrals, accumulator = self.native.save()
        numbers = [torch.tensor(each, device="cpu") for each in (clock, deferrals, self.seed, self.steps_taken)]
        rule_name = torch.tensor(list(self.rule_name.encode()), dtype=torch.uint8, device="cpu")
        start = torch.tensor(accumulator, dtype=torch.float64, device="cpu")
        return dict(zip(STATE_NAMES, [*entries, *numbers, rule_name, start], strict=True))

    def load(self, state: Mapping[str, Tensor]) -> None:
        """It needs `keys` and `weight`. A refusal changes nothing."""
        if "keys" not in state or "weight" not in state:
            raise BadValue(f"the keys and the weight of table {self.config.name!r} must be loaded together")
        keys = checked("keys", state["keys"], INDEX_TYPES, dims=1)
        rule_name = bytes(state["optimizer_rule"].tolist()).decode() if "optimizer_rule" in state else ""
        if "optimizer_state" not in state:
            rule_name = ""

        def rows(name: str, dtype: torch.dtype) -> object:
            tensor = state.get(name, keys.new_empty(len(keys), 0))
            return lend_rows(checked(name, tensor.to("cpu", dtype), (dtype,), dims=2))

        entries = (
            lend_keys(keys),
            rows("weight", self.dtype),
            lend_keys(state.get("last_used", torch.zeros_like(keys)), "last_used"),
            lend_keys(state.get("uses", torch.ones_like(keys)), "uses"),
            rows("optimizer_state", torch.float32),
            to_dlpack(state.get("sightings", keys[:0]).to("cpu", torch.int32).flatten().contiguous()),
        )
        absent = {"seed": self.seed}
        clock, deferrals, seed, steps_taken = (int(state.get(name, absent.get(name, 0))) for name in NUMBER_NAMES)
        accumulator = float(state["optimizer_start"]) if "optimizer_start" in state else None
        self.native.load(entries, clock, deferrals, seed, rule_name, accumulator)
        self.seed, self.rule_name, self.steps_taken, self.history = seed, rule_name, steps_taken, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.config, self.dtype, self.seed), self.state()

    def __setstate__(self, state: Mapping[str, Tensor]) -> None:
        self.load(state)

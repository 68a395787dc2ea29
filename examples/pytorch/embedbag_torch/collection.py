"""Many tables in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from . import _native, lookup
from .dynamic import DynamicTable
from .errors import BadValue
from .jagged import KeyedJaggedTensor, split_features
from .modules import Embedding, EmbeddingBag, current_weight
from .optimizer import Optimizer
from .publishing import Features, FolderPublisher, Publisher
from .table import Table
from .tensors import Feature, check_ids

AnyTable = Embedding | EmbeddingBag | DynamicTable


class TablesByName(torch.nn.Module):
    """A ModuleDict would refuse a table that is called "items"."""

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __setitem__(self, name: str, table: AnyTable) -> None:
        if name in vars(self) and name not in self._modules:
            raise BadValue(f"a table cannot be called {name!r}, which PyTorch's modules use")
        self._modules[name] = table
        if name == "type":  # PyTorch finds a table as an attribute, and would find the method first.
            vars(self)[name] = table

    def __getattr__(self, name: str) -> Any:
        if name in ("keys", "values", "items") and name not in self._modules:
            return getattr(self._modules, name)
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)


class Collection(torch.nn.Module):
    """Static and dynamic tables. `optimizer` and `padding_idx` are for the tables that have none of their own."""

    _child_name: str
    _pools: bool

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        optimizer: Optimizer | None = None,
        sparse: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.float32,
        stochastic_rounding: bool = True,
    ) -> None:
        super().__init__()
        self.optimizer = optimizer
        self.feature_names = [name for table in tables for name in table.features()]
        self.feature_dims = [table.embedding_dim for table in tables for _ in table.features()]
        self._features_by_table = {table.name: table.features() for table in tables}
        for kind, names in ("table", [table.name for table in tables]), ("feature", self.feature_names):
            if not names:
                raise BadValue(f"a collection needs at least one {kind}")
            if len(set(names)) < len(names):
                raise BadValue(f"more than one {kind} is called {max(names, key=names.count)!r}")
        if not stochastic_rounding and optimizer is None and not any(table.optimizer for table in tables):
            raise BadValue("no table has an optimizer=, so give stochastic_rounding to the one that steps them")
        children = TablesByName()
        for table in tables:
            if not self._pools and table.mode != "sum":
                raise BadValue(f"an EmbeddingCollection does not pool, but table {table.name!r} has a mode")
            own = None if table.frozen else table.optimizer or optimizer
            config = replace(
                table, optimizer=None, padding_idx=padding_idx if table.padding_idx is None else table.padding_idx
            )
            stochastic = stochastic_rounding or own is None
            if table.dynamic is not None:
                if device is not None and torch.device(device).type not in ("cpu", "meta"):
                    raise BadValue(f"table {table.name!r} is dynamic, so it must be on the CPU")
                children[table.name] = DynamicTable(config, dtype, own, stochastic)
            else:
                options = {"sparse": sparse, "device": device, "dtype": dtype, "stochastic_rounding": stochastic}
                children[table.name] = (StaticBag if self._pools else StaticRows)(config, optimizer=own, **options)
        self.add_module(self._child_name, children)
        self._publisher = Publisher()

    def _tables(self) -> TablesByName:
        children: TablesByName = getattr(self, self._child_name)
        return children

    def _mode_of(self, table: Any) -> str:
        return table.mode if self._pools else "none"

    def _skipped_by(self, table: Any) -> int | None:
        """An unpooled static table returns its padding row as it is stored, so it skips no id."""
        return table.padding_idx if self._pools or isinstance(table, DynamicTable) else None

    def _look_up(self, values: Tensor | KeyedJaggedTensor, lengths: Tensor | None, weights: Tensor | None) -> Any:
        given = split_features(self.feature_names, values, lengths, weights, self._pools)
        children = self._tables()
        listed: list[tuple[Any, list[Feature]]] = []
        for name, feature_names in self._features_by_table.items():
            table = children[name]
            mode, padding = self._mode_of(table), table.padding_idx
            if feature_names:
                listed.append((table, [Feature(*given[each], 1, True, mode, padding, each) for each in feature_names]))
        if any(isinstance(table, DynamicTable) for table, _ in listed):
            check_before_inserting(listed)
        # Tables that may refuse new keys come before those that would evict old ones.
        order = sorted(range(len(listed)), key=lambda index: may_evict(listed[index][0]))
        read = {index: read_table(*listed[index]) for index in order}
        tables, readings = zip(*(read[index] for index in range(len(listed))), strict=True)
        return lookup.look_up([*tables], [*readings], side_by_side=self._pools)

    def publisher(
        self,
        folder: str | PathLike[str],
        layout: str = "f32",
        deltas_per_snapshot: int = 100,
        deltas_kept: int = 100,
        *,
        fit: str = "min_max",
    ) -> FolderPublisher:
        """Returns an object whose publish() writes each version into the folder, for followers. It names the files,
        writes a snapshot every so often, and deletes the files that are no longer needed."""
        native = _native.Folder(folder, deltas_per_snapshot, deltas_kept)
        return FolderPublisher(self._published, self._publisher, native, layout, fit)

    def publish_snapshot(
        self,
        path: str | PathLike[str],
        layout: str = "f32",
        tensors: Mapping[str, Tensor] | None = None,
        metadata: Mapping[str, str] | None = None,
        *,
        fit: str = "min_max",
    ) -> None:
        """Writes all that a replica needs. A float32 or 16-bit float vector in `tensors` is written as one row. With
        `fit="least_squares"`, quantised rows have a smaller error in the same bytes."""
        self._publisher.publish_file(*self._published(), path, layout, fit, True, tensors, metadata)

    def publish_delta(
        self,
        path: str | PathLike[str],
        layout: str | None = None,
        tensors: Mapping[str, Tensor] | None = None,
        metadata: Mapping[str, str] | None = None,
        *,
        fit: str | None = None,
    ) -> None:
        """Writes the rows that have changed since the last delta, by default in the layout and fit of the last file."""
        self._publisher.publish_file(*self._published(), path, layout, fit, False, tensors, metadata)

    def _published(self) -> tuple[dict[str, Any], Features]:
        tables = {name: self._tables()[name] for name in self._features_by_table}
        features = [
            (feature, name, self._mode_of(table), self._skipped_by(table))
            for name, table in tables.items()
            for feature in self._features_by_table[name]
        ]
        return tables, features

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """The dynamic tables come first, since they may refuse."""
        for table in self._tables().children():
            if recurse and isinstance(table, DynamicTable):
                table._apply(fn)
        return super()._apply(fn, recurse)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if strict:
            self._check_names(self._upgraded(dict(state_dict), ""))
        return super().load_state_dict(state_dict, strict, assign)

    def _check_names(self, saved: dict[str, Any]) -> None:
        """PyTorch would load all that it can before it complained."""
        unexpected, missing = set(saved), []
        for name, table in self._tables()._modules.items():
            prefix = f"{self._child_name}.{name}."
            if isinstance(table, DynamicTable):
                own, absent = table._names_in(saved, prefix)
            else:
                own = [*table.state_dict(prefix=prefix, keep_vars=True)] if table is not None else []
                absent = [each for each in own if each not in saved]
            unexpected -= set(own)
            missing += absent
        unexpected = {name for name in unexpected if name.startswith(self._child_name + ".")}
        if missing or unexpected:
            raise BadValue(f"the state_dict has missing keys {missing} and unexpected keys {sorted(unexpected)}")

    def _upgraded(self, saved: dict[str, Any], prefix: str) -> dict[str, Any]:
        """Release 1.1 had one count of steps for all the tables."""
        if (steps := saved.pop(prefix + "optimizer_steps", None)) is not None:
            for name in self._tables():
                if self._tables()[name].optimizer is not None:
                    saved[f"{prefix}{self._child_name}.{name}.optimizer_steps"] = steps
        return saved

    def _load_from_state_dict(self, saved: dict[str, Any], prefix: str, *others: Any) -> None:
        """PyTorch calls this before it loads any table, so all are checked here."""
        self._upgraded(saved, prefix)
        for name in self._tables():
            table, own_prefix = self._tables()[name], f"{prefix}{self._child_name}.{name}."
            if isinstance(table, DynamicTable):
                table._check_state(saved, own_prefix)
                continue
            for key, tensor in table.state_dict(prefix=own_prefix, keep_vars=True).items():
                if key in saved and (shape := getattr(saved[key], "shape", None)) != tensor.shape:
                    raise BadValue(f"size mismatch for {key}: the state_dict has {shape}, and the table {tensor.shape}")
        super()._load_from_state_dict(saved, prefix, *others)


def may_evict(table: Any) -> bool:
    return (
        isinstance(table, DynamicTable) and table.config.dynamic is not None and table.config.dynamic.on_full != "error"
    )


def read_table(table: Any, features: list[Feature]) -> tuple[Tensor, lookup.Reading]:
    if isinstance(table, DynamicTable):
        return table._gather(features)
    weight = current_weight(table)
    return weight, table._read(weight, features)


def check_before_inserting(listed: list[tuple[Any, list[Feature]]]) -> None:
    for table, features in listed:
        for feature in features:
            if feature.weights is not None and feature.mode in ("max", "min"):
                raise BadValue(f"feature {feature.name!r} takes the {feature.mode}, so it can have no weights")
            if not isinstance(table, DynamicTable):
                check_ids(feature, table.num_embeddings)


class Described(torch.nn.Module):
    """A static table of a collection, which starts as its Table says."""

    weight: Tensor

    def __init__(self, config: Table, **options: Any) -> None:
        self.__dict__["config"] = config  # PyTorch's constructor calls reset_parameters().
        super().__init__(config.num_embeddings, config.embedding_dim, padding_idx=config.padding_idx, **options)
        self.mode = config.mode
        self.requires_grad_(not config.frozen)

    def reset_parameters(self: Any) -> None:
        torch.nn.init.normal_(self.weight, std=self.config.init_std)
        self._fill_padding_idx_with_zero()
        self.reset_optimizer()


class StaticBag(Described, EmbeddingBag):
    pass


class StaticRows(Described, Embedding):
    pass


class EmbeddingBagCollection(Collection):
    """Its features are pooled side by side into one matrix."""

    embedding_bags: TablesByName
    _child_name, _pools = "embedding_bags", True

    def forward(
        self, values: Tensor | KeyedJaggedTensor, lengths: Tensor | None = None, weights: Tensor | None = None
    ) -> Tensor:
        """Takes a KeyedJaggedTensor, or its arrays in the order of feature_names. Only training adds keys."""
        pooled: Tensor = self._look_up(values, lengths, weights)[0]
        return pooled

    def split(self, pooled: Tensor) -> dict[str, Tensor]:
        """Each feature's columns of an output."""
        return dict(zip(self.feature_names, pooled.split(self.feature_dims, dim=1), strict=True))


class EmbeddingCollection(Collection):
    """Its features are sequences, which are not pooled."""

    embeddings: TablesByName
    _child_name, _pools = "embeddings", False

    def forward(self, values: Tensor | KeyedJaggedTensor, lengths: Tensor | None = None) -> dict[str, Tensor]:
        """Takes what EmbeddingBagCollection does. Returns a matrix for each feature, with a row for each of its ids."""
        return dict(zip(self.feature_names, self._look_up(values, lengths, None), strict=True))

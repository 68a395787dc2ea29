"""Many tables in one call, in memory that the library owns."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from . import _native
from .lookup import Tables, Use, uncompiled
from .optimizers import Optimizer, checked_optimizer
from .table import DynamicTable, StaticTable, Table, TableModule, TablesByName
from .tensors import INDEX_TYPES, VALUE_TYPES, Bags, checked, lend_rows, weights_for


class EmbeddingBagCollection(Tables):
    """Static and dynamic tables, whose features are pooled side by side into one matrix.

    Every table that is not frozen has an optimizer, its own or `optimizer`; or none has, and they get gradients.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        *,
        optimizer: Optimizer | None = None,
        sparse: bool = False,
        dtype: torch.dtype = torch.float32,
        stochastic_rounding: bool = True,
    ) -> None:
        optimizers = optimizers_of(tables, optimizer)
        super().__init__(any(optimizers), sparse, stochastic_rounding)
        if dtype not in VALUE_TYPES:
            raise TypeError(f"dtype is {dtype}, but must be {' or '.join(map(str, VALUE_TYPES))}")
        self.dtype = dtype
        self.optimizer = optimizer
        self._tables: list[TableModule] = [
            (StaticTable if table.dynamic is None else DynamicTable)(table, own, dtype)
            for table, own in zip(tables, optimizers, strict=True)
        ]
        self.embedding_bags = TablesByName(self._tables)
        self.feature_names = [name for table in tables for name in table.features()]
        self.feature_dims = [table.embedding_dim for table in tables for _ in table.features()]
        self._picks_rows = any(table.mode in ("max", "min") for table in tables)
        self._allocate()

    @uncompiled
    def forward(self, values: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
        """Takes a KeyedJaggedTensor's arrays, in the order of feature_names. Only training adds keys."""
        weights = weights_for(checked("values", values, INDEX_TYPES, dims=1), "weights", weights)
        bags = Bags(values, offsets_of(lengths, len(values)), True, weights)
        model = self._model()
        inserts = self.training and torch.is_grad_enabled() and self._is_trained()

        def look_up() -> Tensor:
            shape = len(bags) // len(self.feature_names), sum(self.feature_dims)
            out = torch.empty(shape, dtype=self.dtype, device="cpu")
            (model.lookup_or_insert if inserts else model.lookup)(bags.lend(), to_dlpack(out))
            return out

        return self._tracked(look_up, model, self._weights(), bags, self._picks_rows)

    def split(self, pooled: Tensor) -> dict[str, Tensor]:
        """Each feature's columns of an output."""
        return dict(zip(self.feature_names, pooled.split(self.feature_dims, dim=1), strict=True))

    def publish_snapshot(
        self,
        path: str | PathLike[str],
        layout: str = "f32",
        tensors: Mapping[str, Tensor] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Writes all that a replica needs. `tensors` are matrices, or vectors, which are written as one row."""
        self._publish(path, layout, True, tensors or {}, metadata or {})

    def publish_delta(
        self,
        path: str | PathLike[str],
        layout: str = "f32",
        tensors: Mapping[str, Tensor] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Writes the rows that were stepped since the last, and whole any table that PyTorch has written."""
        self._publish(path, layout, False, tensors or {}, metadata or {})

    def _publish(
        self,
        path: str | PathLike[str],
        layout: str,
        is_snapshot: bool,
        tensors: Mapping[str, Tensor],
        metadata: Mapping[str, str],
    ) -> None:
        model = self._model()
        for index, table in enumerate(self._tables):
            if isinstance(table, StaticTable) and table.weight._version != self._known_versions[index]:
                model.mark_written(index)
                self._known_versions[index] = table.weight._version
        lent = {
            name: lend_rows(checked(name, torch.atleast_2d(tensor), VALUE_TYPES, dims=2))
            for name, tensor in tensors.items()
        }
        model.publish(path, layout, is_snapshot, lent, dict(metadata))

    def _allocate(self) -> None:
        configs = [table.config for table in self._tables]
        features = [_native.FeatureSpec(name, table.name, table.mode) for table in configs for name in table.features()]
        like = torch.empty(0, dtype=self.dtype, device="cpu")
        self._owner = _native.own_tables([table.spec() for table in self._tables], features, to_dlpack(like))
        if self._gathering is not None:
            self._owner.set_optimizer(self._rules(), self.stochastic_rounding, None)
        for index, table in enumerate(self._tables):
            table.attach(self._owner, index)
        # PyTorch counts the writes to a tensor. These counts include only those that the library knows of.
        self._known_versions = [weight._version for weight in self._weights()]

    def _is_trained(self) -> bool:
        trained = [table.weight.requires_grad for table in self._tables]
        if self._gathering is not None and any(trained):
            for table, is_trained in zip(self._tables, trained, strict=True):
                if is_trained == table.config.frozen:
                    raise ValueError(
                        f"table {table.config.name!r} has requires_grad={is_trained}, but one step serves all tables "
                        "that were not made with frozen=True"
                    )
        return any(trained)

    def _weights(self) -> list[Tensor]:
        return [table.weight for table in self._tables]

    def _optimizers(self) -> Sequence[Optimizer | None]:
        return [table.optimizer for table in self._tables]

    def _model(self) -> _native.OwnedTables:
        for table in self._tables:
            if isinstance(table, StaticTable) and not table.is_attached():
                raise ValueError(f"the weight of table {table.config.name!r} was replaced: copy_() into it instead")
        return self._owner

    def _model_to_step(self) -> _native.Model:
        return self._model()

    def _step(self, uses: Sequence[Use]) -> None:
        self._is_trained()
        super()._step(uses)
        self._known_versions = [version + 1 for version in self._known_versions]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "EmbeddingBagCollection":
        probe = fn(torch.empty(1, dtype=self.dtype, device="cpu"))
        if probe.dtype != self.dtype or not probe.is_cpu or probe.is_shared():
            raise ValueError("a collection's tables cannot move or change type: make another, and load_state_dict()")
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_owner": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._allocate()
        self.load_state_dict(state["_owner"])


def optimizers_of(tables: Sequence[Table], shared: Optimizer | None) -> list[Optimizer | None]:
    optimizers = [checked_optimizer(table.optimizer or (None if table.frozen else shared)) for table in tables]
    for table, optimizer in zip(tables, optimizers, strict=True):
        if table.frozen and optimizer is not None:
            raise ValueError(f"table {table.name!r} is frozen, but has an optimizer")
        if not table.frozen and optimizer is None and (any(optimizers) or table.dynamic is not None):
            raise ValueError(f"table {table.name!r} needs an optimizer, since it is dynamic or another table has one")
    return optimizers


def offsets_of(lengths: Tensor, id_count: int) -> Tensor:
    offsets = checked("lengths", lengths, INDEX_TYPES, dims=1).new_zeros(len(lengths) + 1, dtype=torch.int64)
    torch.cumsum(lengths, 0, out=offsets[1:])
    if offsets[-1] != id_count:
        raise ValueError(f"the lengths add up to {int(offsets[-1])}, but there are {id_count} values")
    return offsets

"""The gradient of a dynamic table."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .errors import BadValue
from .store import Store, number_keys
from .tensors import is_in_backward

aten = torch.ops.aten
Part = tuple[Tensor, Tensor]
"""Keys, and a row for each."""


class KeyedGradient(Tensor):
    """Distinct `keys`, with the gradient of each one's row in `rows`.

    A sparse tensor cannot hold keys, and row numbers would not last until the step, nor agree between processes. So
    this has the empty shape of the table's `weight`, and operators that are given it work on `rows`.
    """

    store: Store
    _parts: list[Part]
    """The results of detach() share this list."""
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, store: Store, keys: Tensor, rows: Tensor) -> "KeyedGradient":
        made = Tensor._make_wrapper_subclass(cls, (0, rows.shape[1]), dtype=rows.dtype, device=rows.device)
        made.store, made._parts = store, [(keys, rows)]
        return made

    @staticmethod
    def summed(store: Store, parts: list[Part]) -> "KeyedGradient":
        """It adds them up when it is first read, so that the sum of many uses does not cost their square."""
        made = KeyedGradient(store, *parts[0])
        made._parts = parts
        return made

    def _sum(self) -> Part:
        if len(self._parts) > 1:
            keys, rows = map(torch.cat, zip(*self._parts, strict=True))
            distinct, numbers = number_keys(keys)
            self._parts[:] = [(distinct, rows.new_zeros(len(distinct), rows.shape[1]).index_add_(0, numbers - 1, rows))]
        return self._parts[0]

    @property
    def keys(self) -> Tensor:
        return self._sum()[0]

    @property
    def rows(self) -> Tensor:
        return self._sum()[1]

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, other: Tensor) -> None:
        self.copy_(other)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"KeyedGradient(keys={self.keys}, rows={self.rows})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "KeyedGradient":
        return KeyedGradient(copy.deepcopy(self.store, memo), self.keys, self.rows.clone())

    def _become(self, other: "KeyedGradient") -> "KeyedGradient":
        self._parts[:] = [other._sum()]
        return self

    def _emptied(self) -> "KeyedGradient":
        return KeyedGradient(self.store, self.keys[:0].clone(), self.rows[:0].clone())

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, name = kwargs or {}, func.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        first, *others = (each for each in tensors if isinstance(each, KeyedGradient))
        if others and name in (aten.add, aten.add_) and not kwargs:
            total = cls.summed(first.store, first._parts + others[0]._parts)
            if name == aten.add_:
                return first._become(total)
            # Autograd writes to no term of a sum, but a user may.
            return total if is_in_backward() else total._become(total)
        if others and name == aten.copy_:
            return first._become(cls(first.store, others[0].keys, others[0].rows.clone()))
        # DistributedDataParallel copies every gradient to a bucket and back, here with nothing in it.
        if name == aten.copy_ and (args[0] is not first or (is_in_backward() and args[1].numel() == 0)):
            return args[0]
        if func == aten.mul.out and is_in_backward() and not isinstance(kwargs["out"], KeyedGradient):
            return kwargs["out"]
        if name in (aten.detach, aten.alias):
            return cls.summed(first.store, first._parts)
        if name == aten.zero_ or (name == aten.copy_ and args[1].numel() == 0):
            return first._become(first._emptied())
        if name == aten.new_empty_strided:
            return first._emptied()
        if func == aten.view.default and len(args[1]) == 1:
            return first.rows.view(-1)

        is_for_each = func.__name__.startswith(("_foreach", "_amp_foreach"))
        is_apart = is_for_each and not any(isinstance(each, list | tuple) for each in args[1:])
        is_mixed = any(each.shape == first.shape and getattr(each, "keys", None) is not first.keys for each in tensors)
        if func.namespace != "aten" or (is_mixed and not is_apart):
            raise BadValue(
                f"{func} cannot use the gradient of a dynamic table, whose weight has no rows: step it with an "
                "optimizer of embedbag_torch, decay it with weight_decay, and average it with DistributedDataParallel"
            )
        args, kwargs = tree_map(lambda each: each.rows if isinstance(each, KeyedGradient) else each, (args, kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or result.shape != first.rows.shape:
            return result
        return first if result is first.rows and func._schema.is_mutable else cls(first.store, first.keys, result)

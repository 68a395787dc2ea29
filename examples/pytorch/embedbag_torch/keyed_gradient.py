"""The gradient of a dynamic table."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .errors import BadValue
from .store import Store, number_keys

aten = torch.ops.aten


class KeyedGradient(Tensor):
    """Distinct `keys`, with the gradient of each one's row in `rows`.

    A sparse tensor cannot hold keys, and row numbers would not last until the step, nor agree between processes. So
    this has the empty shape of the table's `weight`, and operators that are given it work on `rows`.
    """

    store: Store
    keys: Tensor
    rows: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, store: Store, keys: Tensor, rows: Tensor) -> "KeyedGradient":
        made = Tensor._make_wrapper_subclass(cls, (0, rows.shape[1]), dtype=rows.dtype, device=rows.device)
        made.store, made.keys, made.rows = store, keys, rows
        return made

    @staticmethod
    def summed(store: Store, keys: Tensor, rows: Tensor) -> "KeyedGradient":
        """The keys may repeat."""
        distinct, numbers = number_keys(keys)
        return KeyedGradient(store, distinct, rows.new_zeros(len(distinct), rows.shape[1]).index_add_(0, numbers - 1, rows))

    def __repr__(self, **_: Any) -> str:
        return f"KeyedGradient(keys={self.keys}, rows={self.rows})"

    def _become(self, other: "KeyedGradient") -> "KeyedGradient":
        self.keys, self.rows = other.keys, other.rows
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, name = kwargs or {}, func.overloadpacket
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        keyed = [each for each in tensors if isinstance(each, cls)]
        first = keyed[0]
        if name in (aten.new_empty_strided, aten.zero_):
            empty = cls(first.store, first.keys[:0], first.rows[:0])
            return first._become(empty) if name == aten.zero_ else empty
        if len(keyed) == 2 and name == aten.copy_:
            return first._become(keyed[1].clone())  # type: ignore[arg-type]
        if len(keyed) == 2 and name in (aten.add, aten.add_) and not kwargs:
            keys, rows = (torch.cat([getattr(each, part) for each in keyed]) for part in ("keys", "rows"))
            total = cls.summed(first.store, keys, rows)
            return first._become(total) if name == aten.add_ else total
        # DistributedDataParallel copies every gradient to a bucket and back, here with nothing in it.
        if func in (aten.copy_.default, aten.mul.out) and any(type(each) is Tensor for each in tensors[:2]):
            return kwargs.get("out", args[0])

        is_one_list = sum(isinstance(each, list | tuple) for each in args) == 1 and isinstance(args[0], list | tuple)
        if not is_one_list and any(each.dim() == 2 and getattr(each, "keys", None) is not first.keys for each in tensors):
            raise BadValue(f"{func} cannot use the gradient of a dynamic table: use an optimizer of embedbag_torch")
        args, kwargs = tree_map(lambda each: each.rows if isinstance(each, cls) else each, (args, kwargs))
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor) or result.shape != first.rows.shape:
            return result
        return first if result is first.rows and func._schema.is_mutable else cls(first.store, first.keys, result)

"""A dynamic table's part of a state_dict."""

from typing import Any

import torch
from torch import Tensor

from .store import STATE_NAMES


class Resizable(Tensor):
    """A tensor that torch.distributed.checkpoint replaces when it loads, where it would fill a tensor of equal size.

    It is pickled as a plain tensor, and its operators return those.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __create_write_items__(self, name: str, _: object) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.clone().as_subclass(Resizable)

    def new_empty(self, *arguments: Any, **options: Any) -> Tensor:
        """The copy that an asynchronous save writes starts from this."""
        return super().new_empty(*arguments, **options).as_subclass(Resizable)


def upgraded(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], list[str]]:
    """Returns a table's state under today's names, and the names that are missing from it.

    Release 1.1 saved no seed and no admission, and had the optimizer's rule in the name of its state.
    """
    if "seed" in state or "clock" not in state:
        return state, [name for name in STATE_NAMES if name not in state]
    state = dict(state)
    for name in [name for name in state if name.endswith("_state") and name not in STATE_NAMES]:
        state["optimizer_rule"] = torch.tensor(list(name.removesuffix("_state").encode()))
        state["optimizer_state"] = state.pop(name)
    return state, [name for name in STATE_NAMES[:4] if name not in state]

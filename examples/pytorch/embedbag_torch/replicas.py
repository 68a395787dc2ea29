"""Keeps a dynamic table the same in all the processes of a DistributedDataParallel, which sees only its empty weight."""

from typing import Any

import torch
from torch import Tensor, distributed
from torch.autograd import Variable

from .keyed_gradient import KeyedGradient
from .store import Store


def gather(value: Any, group: Any) -> list[Any]:
    values = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(values, value, group)
    return values


def keys_of_all(store: Store, keys: Tensor, group: Any) -> Tensor:
    """Where the tables may differ, all first take that of the first process, as they have taken its parameters."""
    histories, parts = zip(*gather((store.history, keys), group), strict=True)
    if store.history is None or len(set(histories)) > 1:
        is_first = distributed.get_rank(group) == 0
        state: list[Any] = [store.state() if is_first else None]
        distributed.broadcast_object_list(state, distributed.get_global_rank(group, 0), group)
        if not is_first:
            store.load(state[0])
        store.history = 0
    return torch.cat(parts)


def average_when_backward_ends(weight: Tensor, gradient: KeyedGradient, group: Any) -> None:
    def average() -> None:
        keys, rows = zip(*gather((gradient.keys, gradient.rows), group), strict=True)
        weight.grad = KeyedGradient.summed(gradient.store, torch.cat(keys), torch.cat(rows) / len(rows))

    # Queued twice over, it follows DistributedDataParallel's own last step, which may replace the gradient.
    queue = Variable._execution_engine.queue_callback
    queue(lambda: queue(average))

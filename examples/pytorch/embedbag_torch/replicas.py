"""Keeps dynamic tables alike in the processes of a DistributedDataParallel, which sees only their empty weights."""

import weakref
from typing import Any, ClassVar

import torch
from torch import Tensor, distributed
from torch.autograd import Variable
from torch.nn.parallel import DistributedDataParallel

from .errors import BadValue
from .keyed_gradient import KeyedGradient
from .store import Store


class Replicas:
    _of_wrapper: ClassVar["weakref.WeakKeyDictionary[DistributedDataParallel, Replicas]"] = weakref.WeakKeyDictionary()

    def __init__(self, wrapper: DistributedDataParallel) -> None:
        self._group = wrapper.process_group
        self._stores: dict[Tensor, Store] = {}
        """By weight, in the order of their first calls."""
        self._gradients: dict[Tensor, KeyedGradient] = {}
        self._averages_before_step: dict[Store, int] = {}
        self._steps_when_compared: dict[Store, int] = {}
        self._queued_task = -1
        # Every process must take part in an average, even one that has no gradient for a table.
        note = weakref.WeakMethod(self._note_gradient)
        for parameter in wrapper._module_parameters:
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(lambda weight: (note() or (lambda _: None))(weight))

    @classmethod
    def of(cls, wrapper: DistributedDataParallel) -> "Replicas":
        if wrapper not in cls._of_wrapper:
            cls._of_wrapper[wrapper] = cls(wrapper)
        return cls._of_wrapper[wrapper]

    def begin_call(self, weight: Tensor, store: Store, new_keys: Tensor | None, averages: bool) -> Tensor | None:
        """Returns the keys that all the processes are to insert, if this one has any."""
        is_first_call = weight not in self._stores
        self._stores[weight] = store
        self._averages_before_step[store] = store.step_count if averages else -1
        last = self._gradients.pop(weight, None)
        if type(weight.grad) is Tensor:
            weight.grad = last  # The wrapper has put an empty view of a bucket in its place.
        if new_keys is None and not is_first_call:
            return None
        own_steps = store.step_count - self._steps_when_compared.get(store, store.step_count)
        self._steps_when_compared[store] = store.step_count
        histories, steps, parts = zip(*self._gather((store.history, own_steps, new_keys)), strict=True)
        if len(set(steps)) > 1:
            raise BadValue(
                f"only some processes have stepped the dynamic table {store.config.name!r}: give it an optimizer in "
                "each, and keep it out of a ZeroRedundancyOptimizer"
            )
        if store.history is None or len(set(histories)) > 1:
            self._take_first_table(store)
        return None if new_keys is None else torch.cat([part for part in parts if part is not None])

    def _gather(self, value: Any) -> list[Any]:
        values = [None] * distributed.get_world_size(self._group)
        distributed.all_gather_object(values, value, self._group)
        return values

    def _take_first_table(self, store: Store) -> None:
        is_first = distributed.get_rank(self._group) == 0
        state: list[Any] = [store.state() if is_first else None]
        distributed.broadcast_object_list(state, distributed.get_global_rank(self._group, 0), self._group)
        if not is_first:
            store.load(state[0])
        store.history = 0

    def _note_gradient(self, weight: Tensor) -> None:
        if isinstance(weight.grad, KeyedGradient):
            self._gradients[weight] = weight.grad
        if self._queued_task != (task := torch._C._current_graph_task_id()):
            self._queued_task = task
            for own in self._stores:
                if isinstance(own.grad, KeyedGradient):
                    self._gradients[own] = own.grad
            # Queued twice over, it follows the wrapper's own last step, which may replace a gradient.
            queue = Variable._execution_engine.queue_callback
            queue(lambda: queue(self._average))

    def _average(self) -> None:
        for weight, store in self._stores.items():
            if self._averages_before_step[store] != store.step_count or not weight.requires_grad:
                continue
            own = None if weight.grad is None else self._gradients.get(weight)
            parts = self._gather(
                None if own is None else (own.keys, own.rows / distributed.get_world_size(self._group))
            )
            if any(parts):
                weight.grad = self._gradients[weight] = KeyedGradient.summed(store, [*filter(None, parts)])

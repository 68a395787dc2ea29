"""Activation checkpointing runs a forward pass again, which must insert nothing, and find what it found before."""

import weakref
from types import FunctionType
from typing import NamedTuple

import torch
from torch import Tensor

from .store import Found
from .tensors import is_in_function

MOST_CALLS = 256
"""Bounds what is kept if no step ever comes."""


def segment() -> object | None:
    """Stands for the running checkpoint, unless it is reentrant. It is weak, since a checkpoint holds its model."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return weakref.ref(hooks[0]) if hooks is not None and isinstance(hooks[0], FunctionType) else None


def running_node() -> int:
    node = torch._C._current_autograd_node()
    return -1 if node is None else node._sequence_nr()


class Call(NamedTuple):
    keys: Tensor
    found: Found
    next_node: int
    """The sequence number of the first autograd node that was made after it."""
    starts_segment: bool


class Repeats:
    """One table's calls within checkpoints, since its last step."""

    def __init__(self) -> None:
        self._calls: list[Call] = []
        self._step, self._is_cut = -1, False
        self._segment: object | None = None
        self._repeating, self._next = (-1, -1), 0

    def record(self, keys: Tensor, found: Found, step: int) -> None:
        if step != self._step:
            self._calls, self._step, self._segment, self._is_cut = [], step, None, False
        current = segment()
        if current is not None or is_in_function():
            call = Call(keys, found, torch._C._autograd._get_sequence_nr(), current != self._segment)
            self._is_cut = len(self._calls) == MOST_CALLS
            self._calls, self._segment = [*self._calls[1 - MOST_CALLS :], call], current

    def has_forgotten(self) -> bool:
        """Whether the checkpoint that is being run again may have begun before the oldest call that is kept."""
        number = running_node()
        is_reentrant = segment() is None
        return self._is_cut and not any(
            call.next_node <= number and (is_reentrant or call.starts_segment) for call in self._calls
        )

    def repeat(self, keys: Tensor) -> Found | None:
        """Returns what the same call found. Calls with the same keys are told apart by their order."""
        number = running_node()
        if self._repeating != (repeating := (torch._C._current_graph_task_id(), number)):
            earlier = [index for index, call in enumerate(self._calls) if call.next_node <= number]
            # A reentrant checkpoint's node is made before its calls. Any other is run again by a later node.
            starts = [index for index in earlier if self._calls[index].starts_segment]
            self._repeating, self._next = repeating, len(earlier) if segment() is None else max(starts, default=0)
        for index in [*range(self._next, len(self._calls)), *reversed(range(min(self._next, len(self._calls))))]:
            if torch.equal(self._calls[index].keys, keys):
                self._next = index + 1
                return self._calls[index].found
        return None

"""The fused steps that wait for the end of a backward pass."""

import threading
import weakref
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.utils._pytree import tree_leaves

from .errors import needs_ordinary_loop
from .steps import take_steps, use_of
from .tensors import Use, uncompiled

if TYPE_CHECKING:
    from .fused import Fusable


class BackwardPass:
    """Only autograd holds it, so a pass that fails takes no step."""

    _by_task: ClassVar["weakref.WeakValueDictionary[int, BackwardPass]"] = weakref.WeakValueDictionary()
    _stepping = threading.Lock()

    def __init__(self) -> None:
        self.uses: dict[Fusable, list[Use]] = {}
        self.accumulated: set[Fusable] = set()
        """The modules whose weights this pass has given a gradient."""
        self.is_scaled = False

    @classmethod
    def current(cls) -> "BackwardPass":
        task = torch._C._current_graph_task_id()
        found = cls._by_task.get(task)
        if found is None:
            found = cls._by_task[task] = cls()
            Variable._execution_engine.queue_callback(found._finish)
        return found

    def add(self, module: "Fusable", uses: list[Use]) -> None:
        self.uses.setdefault(module, []).extend(uses)

    @uncompiled
    @torch.no_grad()
    def _finish(self) -> None:
        if (node := torch._C._current_autograd_node()) is not None:
            self._join_outer_pass(node)
            return
        try:
            for module in self.accumulated:
                if module.weight.grad is not None:
                    self.add(module, [use_of(module.weight.grad)])
            if self.is_scaled and self.uses:
                raise needs_ordinary_loop("a GradScaler has scaled the gradient")
            with self._stepping:
                self._take_steps()
        finally:
            self._forget()

    def _join_outer_pass(self, node: Any) -> None:
        """This pass ran within a node of another, as that of a reentrant checkpoint does."""

        def join(*_: Any) -> None:
            handle.remove()
            outer = BackwardPass.current()
            for module, uses in self.uses.items():
                outer.add(module, uses)
            outer.accumulated |= self.accumulated
            self.uses, self.accumulated = {}, set()

        handle = node.register_hook(join)

    def _take_steps(self) -> None:
        rules, steps = {}, {}
        for module, uses in self.uses.items():
            optimizer = module._optimizer
            assert optimizer is not None
            if optimizer not in rules:
                rules[optimizer] = optimizer.fused_rule()
            if (chosen := rules[optimizer]) is not None:
                rule, stochastic_rounding = chosen
                steps[module] = module._step(uses, rule, stochastic_rounding and module.stochastic_rounding)
        take_steps([*steps.values()])
        if counts := [module.optimizer_steps for module in steps if module._state_name is not None]:
            torch._foreach_add_(counts, 1)

    def _forget(self) -> None:
        for module in self.accumulated:
            module.weight.grad = None
        self.uses, self.accumulated = {}, set()

    __del__ = _forget


@cache
def watch_loss_scaling() -> None:
    """Nothing in a graph shows that its loss was scaled, and a step would then be thousands of times too long."""
    scale = torch.amp.GradScaler.scale

    @uncompiled
    def mark(_: Tensor) -> None:
        BackwardPass.current().is_scaled = True

    @wraps(scale)
    def scale_and_mark(scaler: torch.amp.GradScaler, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        for loss in tree_leaves(scaled):
            if scaler.is_enabled() and isinstance(loss, Tensor) and loss.requires_grad:
                loss.register_hook(mark)
        return scaled

    torch.amp.GradScaler.scale = scale_and_mark  # type: ignore[method-assign, assignment]

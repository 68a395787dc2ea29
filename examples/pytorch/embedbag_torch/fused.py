"""`optimizer=`: a module steps its table when a backward pass ends, by the sum of all that the pass gave it."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import Variable
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

from . import _native
from .errors import BadValue, needs_ordinary_loop
from .optimizer import Optimizer, state_name
from .steps import KeyedStep, Step, new_state, take_steps, use_of
from .tensors import Use, uncompiled


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def data_parallel_over(weight: Tensor) -> DistributedDataParallel | None:
    """The running DistributedDataParallel, if it averages the gradient of this weight."""
    wrapper: DistributedDataParallel | None = DistributedDataParallel._get_active_ddp_module()
    return wrapper if wrapper is not None and any(weight is each for each in wrapper._module_parameters) else None


def hook_after_accumulation(weight: Tensor, hook: Callable[[Tensor], None]) -> None:
    """PyTorch takes a hook only from a weight that is being trained, which this one may be later."""
    was_trained = weight.requires_grad
    weight.requires_grad_().register_post_accumulate_grad_hook(hook)
    weight.requires_grad_(was_trained)


class StepHook:
    """Stands on a weight for the module that steps it."""

    def __init__(self, module: "Fusable") -> None:
        self.module = weakref.ref(module)

    @uncompiled
    def __call__(self, weight: Tensor) -> None:
        if (module := stepper_of(weight)) is not None:
            BackwardPass.current().accumulated.add(module)


def stepper_of(weight: Tensor) -> "Fusable | None":
    """Of the modules with an optimizer that share a weight, the first."""
    for hook in (weight._post_accumulate_grad_hooks or {}).values():
        if isinstance(hook, StepHook) and (module := hook.module()) and module._parameters.get("weight") is weight:
            return module
    return None


class Fusable(torch.nn.Module):
    """A module with a `weight`, which may have an optimizer."""

    weight: Tensor
    optimizer_steps: Tensor
    _optimizer: Optimizer | None = None
    _state_name: str | None = None
    stochastic_rounding = True

    __jit_unused_properties__: ClassVar = ["optimizer"]

    @property
    def optimizer(self) -> Optimizer | None:
        return self._optimizer

    def _fuse(self, optimizer: Optimizer | None, stochastic_rounding: bool) -> None:
        if optimizer is None:
            if not stochastic_rounding:
                raise BadValue("this module has no optimizer=, so give stochastic_rounding to the one that steps it")
            return
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be an instance of one of embedbag_torch's, not {optimizer!r}")
        if optimizer.has_parameters():
            raise BadValue("optimizer= takes an optimizer that was made without parameters, such as Adagrad(lr=0.1)")
        self._optimizer, self.stochastic_rounding = optimizer, stochastic_rounding
        self.reset_optimizer()
        self._hook_weight()

    def reset_optimizer(self) -> None:
        if self._optimizer is not None:
            rule = self._optimizer.rule()
            self._state_name, state = state_name(rule), new_state(self.weight, rule)
            self.register_buffer("optimizer_steps", state.new_zeros((), dtype=torch.int64))
            self.register_buffer(self._state_name, state, persistent=state.shape[1] > 0)

    def _hook_weight(self) -> None:
        weight = self._parameters.get("weight")
        if self._optimizer is None or weight is None:
            return
        first = stepper_of(weight)
        if first is None or first._parameters is not self._parameters:
            hook_after_accumulation(weight, StepHook(self))
        if first is not None and first._optimizer is not None and first is not self:
            if first._optimizer.settings() != self._optimizer.settings():
                raise needs_ordinary_loop("two modules with different optimizers share the weight")
            self._buffers.update(first._buffers)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        super().register_parameter(name, param)
        self._hook_weight()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._optimizer is not None and "weight" in self._parameters:
            hook_after_accumulation(self.weight, StepHook(self))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        state = self._buffers.get(self._state_name or "")
        was_meta = state is not None and state.is_meta
        super()._apply(fn, recurse)
        if was_meta:
            self.reset_optimizer()
        elif state is not None and self._state_name and (moved := getattr(self, self._state_name)).dtype != state.dtype:
            self._buffers[self._state_name] = state.to(moved.device)  # half() and the like leave it in float32.
        self._hook_weight()
        return self

    def _stepper(self, weight: Tensor) -> "Fusable | None":
        """Returns the module that will step a weight that is about to be read, if one will."""
        if self._optimizer is None or not (weight.requires_grad and torch.is_grad_enabled()):
            return None
        if torch.compiler.is_compiling() and isinstance(weight, Parameter):
            return None
        stepper = stepper_of(weight)
        if stepper is None:
            raise needs_ordinary_loop("the weight is computed from other tensors, or is not the module's own")
        if data_parallel_over(weight) is not None:
            raise needs_ordinary_loop("DistributedDataParallel must average the gradient first")
        if is_in_backward():
            BackwardPass.current().gathers_inner_passes = True
        return stepper

    def _can_skip_gradient(self, accumulator: Any) -> bool:
        """Whether the step can come straight from the gradient of a lookup's results, with nobody the wiser."""
        weight = accumulator.variable
        hooks = weight._post_accumulate_grad_hooks.values()
        if weight._backward_hooks or not all(isinstance(hook, StepHook) for hook in hooks):
            return False
        try:
            return torch._C._will_engine_execute_node(accumulator) and weight is self._parameters.get("weight")
        except RuntimeError:  # torch.autograd.grad() has asked for the gradient.
            return False

    def _step(self, uses: list[Use], rule: _native.Rule, stochastic_rounding: bool) -> Step | KeyedStep:
        if state_name(rule) != self._state_name:
            raise BadValue(f"the optimizer now needs a {state_name(rule)}, which it did not start with")
        state, steps_taken = getattr(self, self._state_name), int(self.optimizer_steps)
        return Step(self.weight, uses, state, rule, steps_taken, stochastic_rounding)


class BackwardPass:
    """The steps that wait for the end of a backward pass. Only autograd holds it, so a pass that fails drops them."""

    _thread = threading.local()
    _stepping = threading.Lock()

    def __init__(self) -> None:
        self.uses: dict[Fusable, list[Use]] = {}
        self.accumulated: set[Fusable] = set()
        """The modules whose weights this pass has given a gradient."""
        self.task: int | None = torch._C._current_graph_task_id()
        self.gathers_inner_passes = False
        """A reentrant checkpoint runs its forward pass again, and then a backward pass within this one."""

    @classmethod
    def current(cls) -> "BackwardPass":
        found: BackwardPass | None = getattr(cls._thread, "current", lambda: None)()
        if found is None or not (found.gathers_inner_passes or found.task == torch._C._current_graph_task_id()):
            found = cls()
            cls._thread.current = weakref.ref(found)
            Variable._execution_engine.queue_callback(found.finish)
        return found

    def add(self, module: Fusable, uses: list[Use]) -> None:
        self.uses.setdefault(module, []).extend(uses)

    @uncompiled
    @torch.no_grad()
    def finish(self) -> None:
        try:
            for module in self.accumulated:
                if module.weight.grad is not None:
                    self.add(module, [use_of(module.weight.grad)])
            with self._stepping:
                self._take_steps()
        finally:
            self.__del__()

    def _take_steps(self) -> None:
        rules, steps = {}, []
        for module, uses in self.uses.items():
            optimizer = module._optimizer
            assert optimizer is not None
            if optimizer not in rules:
                rules[optimizer] = optimizer.fused_rule()
            rule, stochastic_rounding = rules[optimizer]
            steps.append(module._step(uses, rule, stochastic_rounding and module.stochastic_rounding))
        take_steps(steps)
        if counts := [module.optimizer_steps for module in self.uses if module._state_name is not None]:
            torch._foreach_add_(counts, 1)

    def __del__(self) -> None:
        for module in self.accumulated:
            module.weight.grad = None
        self.uses, self.accumulated, self.task, self.gathers_inner_passes = {}, set(), None, False

"""`optimizer=`: a module steps its table when a backward pass ends, by the sum of all that the pass gave it."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.parallel import DistributedDataParallel

from . import _native
from .backward_pass import BackwardPass, watch_loss_scaling
from .errors import BadValue, needs_ordinary_loop
from .optimizer import Optimizer, state_name
from .steps import KeyedStep, Step, new_state
from .tensors import Use, is_in_function, uncompiled


def data_parallel_over(weight: Tensor) -> DistributedDataParallel | None:
    """The running DistributedDataParallel, if it averages the gradient of this weight."""
    wrapper: DistributedDataParallel | None = DistributedDataParallel._get_active_ddp_module()
    return wrapper if wrapper is not None and any(weight is each for each in wrapper._module_parameters) else None


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_data_parallel(module: "Fusable") -> bool:
    return data_parallel_over(module.weight) is not None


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


@uncompiled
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
        watch_loss_scaling()
        self.reset_optimizer()
        self._hook_weight()

    def reset_optimizer(self) -> None:
        if self._optimizer is None:
            return
        rule = self._optimizer.rule()
        state, old = new_state(self.weight, rule), self._buffers.get(state_name(rule))
        if old is not None and (old.shape, old.device) == (state.shape, state.device):
            old.copy_(state)  # Modules that share the weight share this too.
            self.optimizer_steps.zero_()
        else:
            self._state_name = state_name(rule)
            self.register_buffer("optimizer_steps", state.new_zeros((), dtype=torch.int64))
            self.register_buffer(self._state_name, state, persistent=state.shape[1] > 0)

    def _hook_weight(self) -> None:
        weight = self._parameters.get("weight")
        if self._optimizer is None or weight is None:
            return
        state = self._buffers.get(self._state_name or "")
        if state is not None and (len(state), state.is_meta) != (len(weight), weight.is_meta):
            self.reset_optimizer()
        first = stepper_of(weight)
        if first is None or first._parameters is not self._parameters:
            hook_after_accumulation(weight, StepHook(self))
        if first is not None and first._optimizer is not None and first is not self:
            if first._optimizer.settings() != self._optimizer.settings():
                raise needs_ordinary_loop("two modules with different optimizers share the weight")
            self._buffers.update(first._buffers)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        old = self._parameters.get(name)
        super().register_parameter(name, param)
        if name == "weight" and old is not None and param is not None and param is not old:
            self._untie()
            if param.shape != old.shape:
                self.reset_optimizer()
        self._hook_weight()

    def _own_buffers(self) -> dict[str, Tensor]:
        names = () if self._state_name is None else (self._state_name, "optimizer_steps")
        return {name: getattr(self, name) for name in names}

    def _untie(self) -> None:
        """Another module may have shared the weight that has been replaced, and so its state."""
        self._buffers.update({name: buffer.clone() for name, buffer in self._own_buffers().items()})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self._optimizer is not None and "weight" in self._parameters:
            hook_after_accumulation(self.weight, StepHook(self))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        buffers = self._own_buffers()
        super()._apply(fn, recurse)
        if any(buffer.is_meta for buffer in buffers.values()):
            self.reset_optimizer()
        else:  # half(), type() and the like leave them as they were.
            for name, moved in self._own_buffers().items():
                if moved.dtype != buffers[name].dtype:
                    self._buffers[name] = buffers[name].to(moved.device)
        self._hook_weight()
        return self

    def _stepper(self, weight: Tensor) -> "Fusable | None":
        """Returns the module that will step a weight that is about to be read, if one will."""
        if self._optimizer is None or not weight.requires_grad:
            return None
        is_compiled, is_tracked = torch.compiler.is_compiling(), torch.is_grad_enabled()
        if (is_tracked or (not is_compiled and is_in_function())) and is_data_parallel(self):
            raise needs_ordinary_loop("DistributedDataParallel must average the gradient first")
        if not is_tracked or (is_compiled and isinstance(weight, Parameter)):
            return None
        stepper = stepper_of(weight)
        if stepper is None:
            raise needs_ordinary_loop("the weight is computed from other tensors, or is not the module's own")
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

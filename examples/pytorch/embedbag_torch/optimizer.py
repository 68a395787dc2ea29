"""What all the optimizers share. Each moves only the rows that a sparse gradient has."""

from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from . import _native
from .errors import BadValue
from .interleaved import marked
from .keyed_gradient import KeyedGradient
from .steps import KeyedStep, Step, new_state, row_shape, take_steps, use_huge_pages, use_of
from .tensors import VALUE_TYPES, uncompiled

Group = dict[str, Any]


def state_name(rule: _native.Rule) -> str:
    """It names the rule, so that load_state_dict() does not take another's state of the same shape."""
    return f"{rule.name}_state"


class Optimizer(torch.optim.Optimizer):
    """It takes parameters first, as PyTorch's do. Without them, it is for a module's `optimizer=`."""

    _pytorchs: ClassVar[type[torch.optim.Optimizer] | None] = None
    """PyTorch's optimizer of this name, if it is a base class. It steps the parameters whose gradients are dense."""
    _state_names: ClassVar[tuple[str, ...]] = ()
    """PyTorch's names for the parts of a row's state."""

    def __init__(self, *arguments: Any, stochastic_rounding: bool = True, **options: Any) -> None:
        if "params" in options:
            arguments = options.pop("params"), *arguments
        elif not arguments or isinstance(arguments[0], Real):
            arguments = [{"params": []}], *arguments
            options = self._fused_options(arguments[1:], options)
        if self._pytorchs is None:
            super().__init__(arguments[0], self._defaults(*arguments[1:], **options))
        else:
            super().__init__(*arguments, **options)
            self._step_supports_amp_scaling = False  # With fused=True, a GradScaler would leave the unscaling to us.
        for group in self.defaults, *self.param_groups:
            group.setdefault("stochastic_rounding", stochastic_rounding)
        if not self.has_parameters():
            self.rule()
        for group in self.param_groups:
            if self._pytorchs is None:
                self._rule(group, 0, group.get("weight_decay", 0))
            for parameter in group["params"]:
                if (
                    parameter in self.state
                    and parameter.numel() > 0
                    and self._is_stepped_by_rows(group, parameter, False)
                ):
                    self._packed_state(parameter, self._rule(group, 0, 0), 0)

    @staticmethod
    def _defaults(*arguments: Any, **options: Any) -> Group:
        raise NotImplementedError("choose one of the optimizers of embedbag_torch")

    def _fused_options(self, arguments: tuple[Any, ...], options: Group) -> Group:
        return options

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        """Refuses hyperparameters that are out of range. `decay` is the decoupled weight decay."""
        raise NotImplementedError

    def _rests(self, group: Group) -> bool:
        """Whether a step with these hyperparameters is to change nothing."""
        return False

    def has_parameters(self) -> bool:
        return any(group["params"] for group in self.param_groups)

    def add_param_group(self, param_group: Group) -> None:
        if getattr(self, "_steps_modules", False):
            raise BadValue("this optimizer steps the modules that it is given to, and takes no parameters")
        super().add_param_group(param_group)

    def settings(self) -> tuple[type, Group]:
        return type(self), self.param_groups[0]

    def rule(self) -> _native.Rule:
        """The rule of the step within backward()."""
        group = self.param_groups[0]
        self._steps_modules = True
        for name in "maximize", "lr_decay":
            if group.get(name):
                raise BadValue(f"{name} needs the ordinary loop: give the optimizer the model's parameters")
        return self._rule(group, 0, group.get("weight_decay", 0))

    def _rounds_stochastically(self, group: Group) -> bool:
        """A group that PyTorch saved does not say."""
        return bool(group.get("stochastic_rounding", self.defaults["stochastic_rounding"]))

    def fused_rule(self) -> tuple[_native.Rule, bool] | None:
        """The rule and the rounding of a step that is about to be taken within backward(), if any is."""
        self._opt_called = True  # Or a scheduler would warn that it was stepped first.
        group = self.param_groups[0]
        return None if self._rests(group) else (self.rule(), self._rounds_stochastically(group))

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = None if closure is None else torch.enable_grad()(closure)()
        listed = [group["params"] for group in self.param_groups]
        left = self._step_by_rows()
        if self._pytorchs is not None and any(left):
            step = self._pytorchs.step
            try:
                for group, parameters in zip(self.param_groups, left, strict=True):
                    group["params"] = parameters
                # This step has run the hooks already.
                (step.__wrapped__ if getattr(step, "hooked", False) else step)(self)  # type: ignore[attr-defined]
            finally:
                for group, parameters in zip(self.param_groups, listed, strict=True):
                    group["params"] = parameters
        return loss

    @uncompiled
    @torch.no_grad()
    def _step_by_rows(self) -> list[list[Tensor]]:
        """Returns each group's parameters that are left for PyTorch."""
        steps: list[Step | KeyedStep] = []
        left, counts = [], []
        for group in self.param_groups:
            others: list[Tensor] = []
            for parameter in group["params"]:
                gradient = parameter.grad
                if gradient is None:
                    continue
                if parameter.numel() > 0 and not self._is_stepped_by_rows(group, parameter, gradient.is_sparse):
                    others.append(parameter)
                    continue
                # torch.distributed.checkpoint wants some state for each parameter, even a dynamic table's.
                state = self.state[parameter]
                if not isinstance(state.get("step"), Tensor):
                    state["step"] = torch.tensor(state.get("step", 0), dtype=torch.float32, device="cpu")
                step: Step | KeyedStep
                if isinstance(gradient, KeyedGradient):
                    step = self._keyed_step(group, gradient)
                elif parameter.numel() > 0:
                    step = self._static_step(group, parameter, gradient)
                else:
                    continue
                if not self._rests(group):
                    steps.append(step)
                    counts.append(state["step"])
            left.append(others)
        take_steps(steps)
        if counts:
            torch._foreach_add_(counts, 1)
        return left

    def _is_stepped_by_rows(self, group: Group, parameter: Tensor, is_sparse: bool) -> bool:
        if self._pytorchs is None:
            return True
        if not parameter.is_cpu or parameter.dtype not in VALUE_TYPES:
            return False
        # PyTorch's state would be as narrow as the parameter, and would round a checkpoint that it loaded.
        if is_sparse or (parameter.dtype != torch.float32 and not (group.get("amsgrad") or group.get("dampening"))):
            return True
        # Its kernels cannot take state that an earlier sparse gradient has interleaved.
        state = self.state.get(parameter, {}).get(self._state_names[0])
        return state is not None and state.stride() != parameter.stride()

    def _decays(self, group: Group) -> tuple[float, float]:
        """The weight decay that is added to the gradient, as in PyTorch, and the decoupled one."""
        decay = float(group.get("weight_decay", 0))
        return (0, decay) if self._pytorchs is None or group.get("decoupled_weight_decay") else (decay, 0)

    def _keyed_step(self, group: Group, gradient: KeyedGradient) -> KeyedStep:
        store, keys, rows = gradient.store, gradient.keys, -gradient.rows if group.get("maximize") else gradient.rows
        added, decoupled = self._decays(group)
        if added != 0:
            rows = rows.add(store.find(keys)[0], alpha=added)
        rule = self._rule(group, store.steps_of(self._rule(group, 0, 0).name), decoupled)
        return KeyedStep(store, keys, rows, rule, self._rounds_stochastically(group))

    def _static_step(self, group: Group, parameter: Tensor, gradient: Tensor) -> Step:
        added, decoupled = self._decays(group)
        feature, rows = use_of(gradient.coalesce() if added != 0 and gradient.is_sparse else gradient)
        rows = -rows if group.get("maximize") else rows
        if added != 0:
            rows = rows.add(parameter.reshape(row_shape(parameter))[feature.ids], alpha=added)
        steps_taken = int(self.state[parameter]["step"])
        rule = self._rule(group, steps_taken, decoupled)
        packed = self._packed_state(parameter, rule, steps_taken)
        return Step(parameter, [(feature, rows)], packed, rule, steps_taken, self._rounds_stochastically(group))

    def _packed_state(self, parameter: Tensor, rule: _native.Rule, steps_taken: int) -> Tensor:
        """The library keeps a row's state together, in float32. PyTorch's names become views of that."""
        state, (rows, dim) = self.state[parameter], row_shape(parameter)
        if rule.name == "sgd":
            return new_state(parameter, rule)
        names = self._state_names or (state_name(rule),)
        parts = [state.get(name) for name in names]
        if any(part is None for part in parts) or (steps_taken == 0 and parts[0].dtype != torch.float32):
            packed = new_state(parameter, rule)
        else:
            packed = parts[0] if len(parts) == 1 else parts[0]._base
            is_packed = packed is not None and packed.dtype == torch.float32 and not packed.is_sparse
            if is_packed and packed.is_contiguous() and all(part._base is packed for part in parts[1:]):
                if steps_taken == 0:
                    use_huge_pages(packed)
                return packed.view(rows, -1)  # type: ignore[no-any-return]
            packed = torch.cat([part.to_dense().reshape(rows, -1).float() for part in parts], 1)
            use_huge_pages(packed)
        views = [part.view(parameter.shape) for part in packed.split(dim, 1)] if self._state_names else [packed]
        state.update(zip(names, views, strict=True))
        return packed

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        states = {number: {k: marked(v) for k, v in state.items()} for number, state in saved["state"].items()}
        return {**saved, "state": states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """PyTorch would round the float32 state of a 16-bit table."""
        exact: dict[Tensor, Group] = {}

        def set_aside(_: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            numbers = [number for group in saved["param_groups"] for number in group["params"]]
            parameters = [parameter for group in self.param_groups for parameter in group["params"]]
            states = dict(saved["state"])
            for number, parameter in zip(numbers, parameters, strict=False):
                if parameter.dtype in VALUE_TYPES[1:] and parameter.is_cpu and number in states:
                    exact[parameter] = {
                        k: v.to("cpu") if isinstance(v, Tensor) else v for k, v in states.pop(number).items()
                    }
            return {**saved, "state": states}

        # The user's hooks come before the first of these and after the second, so they see all the state.
        with (
            self.register_load_state_dict_pre_hook(set_aside),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(exact), prepend=True),
        ):
            super().load_state_dict(state_dict)

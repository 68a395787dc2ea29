"""Update rules. Each moves only the rows that a batch has, and weight_decay is decoupled unless it says otherwise."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _native

Betas = tuple[float, float]


class Optimizer(torch.optim.Optimizer):
    """Hyperparameters, in param_groups[0], where any of PyTorch's schedulers can change them.

    The modules that are given it keep the state, and step in their backward pass. So step() does nothing.
    """

    def __new__(cls, *arguments: Any, **_: Any) -> "Optimizer":
        # Before __init__, where parameters passed by habit would be taken for the learning rate.
        if arguments and isinstance(arguments[0], Iterator | list):
            raise TypeError(f"{cls.__name__} takes no parameters: pass optimizer={cls.__name__}(lr=...) to the module")
        return super().__new__(cls)

    def __init__(self, **hyperparameters: Any) -> None:
        super().__init__([{"params": []}], hyperparameters)
        self.rule().state_width(0)  # Refuses what is out of range.

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("this optimizer steps the modules that it is given to, and takes no parameters")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        return None if closure is None else torch.enable_grad()(closure)()

    def note_step(self) -> None:
        self._opt_called = True  # Or a scheduler would warn that it was stepped first.

    def rule(self) -> _native.Rule:
        return self._rule(self.param_groups[0])

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        raise NotImplementedError("choose one of the optimizers of embedbag_torch")


class SGD(Optimizer):
    def __init__(self, lr: float = 0.01, momentum: float = 0, *, weight_decay: float = 0, nesterov: bool = False):
        if nesterov and momentum == 0:
            raise ValueError("nesterov needs a momentum")
        super().__init__(lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        if self.defaults["momentum"] == 0 and group["momentum"] == 0:
            return _native.sgd(group["lr"], group["weight_decay"])
        return _native.momentum(group["lr"], group["momentum"], group["weight_decay"], group["nesterov"])


class Adagrad(Optimizer):
    def __init__(
        self, lr: float = 0.01, *, weight_decay: float = 0, initial_accumulator_value: float = 0, eps: float = 1e-10
    ):
        super().__init__(lr=lr, weight_decay=weight_decay, initial_accumulator_value=initial_accumulator_value, eps=eps)

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.adagrad(group["lr"], group["eps"], group["initial_accumulator_value"], group["weight_decay"])


class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator for each row."""

    def __init__(
        self, lr: float = 0.01, *, weight_decay: float = 0, initial_accumulator_value: float = 0, eps: float = 1e-8
    ):
        super().__init__(lr=lr, weight_decay=weight_decay, initial_accumulator_value=initial_accumulator_value, eps=eps)

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        accumulator = group["initial_accumulator_value"]
        return _native.rowwise_adagrad(group["lr"], group["eps"], accumulator, group["weight_decay"])


class Adam(Optimizer):
    """torch.optim.AdamW's rule."""

    def __init__(self, lr: float = 0.001, betas: Betas = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0):
        super().__init__(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)

    def _settings(self, group: dict[str, Any]) -> tuple[float, float, float, float, float]:
        beta1, beta2 = group["betas"]
        return group["lr"], beta1, beta2, group["eps"], group["weight_decay"]

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.adam(*self._settings(group), False)


class SparseAdam(Adam):
    """torch.optim.SparseAdam's rule, which adds eps before it corrects the second moment."""

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.adam(*self._settings(group), True)


class PartialRowwiseAdam(Adam):
    """Adam with one second moment for each row."""

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.partial_rowwise_adam(*self._settings(group))


class LAMB(Adam):
    """Scales Adam's update, with the decay in it, to the norm of its row."""

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.lamb(*self._settings(group))


class LARS(Optimizer):
    """Scales the gradient, with the decay in it, to `eta` times the norm of its row."""

    def __init__(self, lr: float = 0.01, momentum: float = 0.9, *, eta: float = 0.001, weight_decay: float = 0):
        super().__init__(lr=lr, momentum=momentum, eta=eta, weight_decay=weight_decay)

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        return _native.lars(group["lr"], group["momentum"], group["eta"], group["weight_decay"])


class FTRL(Optimizer):
    """With `start_from_rows=False`, a row's first step replaces what it held, as in TensorFlow."""

    def __init__(
        self,
        lr: float = 0.01,
        *,
        l1: float = 0,
        l2: float = 0,
        beta: float = 0,
        initial_accumulator_value: float = 0.1,
        start_from_rows: bool = True,
    ):
        accumulator = {"initial_accumulator_value": initial_accumulator_value}
        super().__init__(lr=lr, l1=l1, l2=l2, beta=beta, start_from_rows=start_from_rows, **accumulator)

    def _rule(self, group: dict[str, Any]) -> _native.Rule:
        accumulator = group["initial_accumulator_value"]
        return _native.ftrl(group["lr"], group["l1"], group["l2"], group["beta"], accumulator, group["start_from_rows"])


def checked_optimizer(optimizer: Optimizer | None) -> Optimizer | None:
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an instance of one of embedbag_torch's, not {optimizer!r}")
    return optimizer


def state_name(optimizer: Optimizer) -> str:
    """It names the rule, so that load_state_dict() does not take another's state of the same shape."""
    return f"{optimizer.rule().name}_state"

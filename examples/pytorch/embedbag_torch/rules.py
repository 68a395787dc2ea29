"""The optimizers. Those that PyTorch has too take its arguments, and keep its state."""

from typing import Any, ClassVar

import torch

from . import _native
from .errors import BadValue
from .optimizer import Group, Optimizer

Betas = tuple[float, float]


def refuse(group: Group, name: str) -> None:
    if group.get(name):
        raise BadValue(f"{name} cannot be used on a table whose gradient is sparse")


def adam_settings(group: Group, decay: float) -> tuple[float, float, float, float, float]:
    beta1, beta2 = group["betas"]
    return group["lr"], beta1, beta2, group["eps"], decay


class SGD(Optimizer, torch.optim.SGD):
    _pytorchs = torch.optim.SGD
    _state_names = ("momentum_buffer",)

    def _fused_options(self, arguments: tuple[Any, ...], options: Group) -> Group:
        return options if arguments else {"lr": 0.01, **options}

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        if self.defaults["momentum"] == 0 and group["momentum"] == 0:
            return _native.sgd(group["lr"], decay)
        refuse(group, "dampening")
        return _native.momentum(group["lr"], group["momentum"], decay, group["nesterov"])


class Adagrad(Optimizer, torch.optim.Adagrad):
    _pytorchs = torch.optim.Adagrad
    _state_names = ("sum",)

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        rate = group["lr"] / (1 + steps_taken * group.get("lr_decay", 0))
        return _native.adagrad(rate, group["eps"], group["initial_accumulator_value"], decay)


class Adam(Optimizer, torch.optim.Adam):
    _pytorchs: ClassVar[type[torch.optim.Optimizer]] = torch.optim.Adam
    _state_names = ("exp_avg", "exp_avg_sq")

    def _fused_options(self, arguments: tuple[Any, ...], options: Group) -> Group:
        if not options.get("decoupled_weight_decay", True):
            raise BadValue("a weight decay that is not decoupled needs the ordinary loop")
        return options

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        refuse(group, "amsgrad")
        return _native.adam(*adam_settings(group, decay), False)


class AdamW(Adam, torch.optim.AdamW):
    _pytorchs = torch.optim.AdamW


class AdamLike(Optimizer):
    @staticmethod
    def _defaults(lr: float = 0.001, betas: Betas = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0) -> Group:
        return {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}


class SparseAdam(AdamLike):
    """torch.optim.SparseAdam's rule, which adds eps before it corrects the second moment."""

    _state_names = Adam._state_names

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        return _native.adam(*adam_settings(group, decay), True)


class PartialRowwiseAdam(AdamLike):
    """Adam with one second moment for each row."""

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        return _native.partial_rowwise_adam(*adam_settings(group, decay))


class LAMB(AdamLike):
    """Scales Adam's update, with the decay in it, to the norm of its row."""

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        return _native.lamb(*adam_settings(group, decay))


class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator for each row."""

    @staticmethod
    def _defaults(
        lr: float = 0.01, *, weight_decay: float = 0, initial_accumulator_value: float = 0, eps: float = 1e-8
    ) -> Group:
        return {
            "lr": lr,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
        }

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        return _native.rowwise_adagrad(group["lr"], group["eps"], group["initial_accumulator_value"], decay)


class LARS(Optimizer):
    """Scales the gradient, with the decay in it, to `eta` times the norm of its row."""

    @staticmethod
    def _defaults(lr: float = 0.01, momentum: float = 0.9, *, eta: float = 0.001, weight_decay: float = 0) -> Group:
        return {"lr": lr, "momentum": momentum, "eta": eta, "weight_decay": weight_decay}

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        return _native.lars(group["lr"], group["momentum"], group["eta"], decay)


class FTRL(Optimizer):
    """With `start_from_rows=False`, a row's first step replaces what it held, as in TensorFlow."""

    @staticmethod
    def _defaults(
        lr: float = 0.01,
        *,
        l1: float = 0,
        l2: float = 0,
        beta: float = 0,
        initial_accumulator_value: float = 0.1,
        start_from_rows: bool = True,
    ) -> Group:
        accumulator = {"initial_accumulator_value": initial_accumulator_value}
        return {"lr": lr, "l1": l1, "l2": l2, "beta": beta, "start_from_rows": start_from_rows, **accumulator}

    def _rule(self, group: Group, steps_taken: int, decay: float) -> _native.Rule:
        # What release 1.1 saved lacks start_from_rows, and was trained without it.
        start = group["initial_accumulator_value"], group.get("start_from_rows", False)
        return _native.ftrl(group["lr"] or 1, group["l1"], group["l2"], group["beta"], *start)

    def _rests(self, group: Group) -> bool:
        """The rule divides by the rate, which a warm-up starts at 0."""
        return bool(group["lr"] == 0)

"""Computes the gradients of separate modules' sparse tables side by side, since one table's keeps few threads busy.

A lookup's backward pass leaves its job with a node that autograd runs last. The first such node to run does all the
jobs, and each then passes its own gradient on, so hooks and DistributedDataParallel see nothing unusual.
"""

import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from . import kernels
from .tensors import uncompiled

LEAST_IDS = 8192
"""With fewer, the extra node would cost more than it saves."""
THREAD = threading.local()


def last_node(table: Tensor) -> Tensor:
    """Returns an empty tensor whose node leads to the table."""
    token: Tensor = Postponed.apply(table)
    if token.grad_fn is not None:
        token.grad_fn._set_sequence_nr(0)  # type: ignore[attr-defined]
    return token


def postpone(node: Any, job: kernels.GradientJob) -> None:
    if torch._C._will_engine_execute_node(node):
        node.job = job
        vars(THREAD).setdefault("waiting", []).append(weakref.ref(node))


class Postponed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return table.new_empty(0)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, _: Tensor | None) -> Tensor | None:
        if "job" in vars(ctx):
            waiting = [
                node for each in vars(THREAD).pop("waiting", []) if "job" in getattr(node := each(), "__dict__", ())
            ]
            nodes = list(dict.fromkeys([ctx, *waiting]))
            for node, gradient in zip(
                nodes, kernels.table_gradients([vars(node).pop("job") for node in nodes]), strict=True
            ):
                node.gradient = gradient
        return vars(ctx).pop("gradient", None)  # type: ignore[no-any-return]

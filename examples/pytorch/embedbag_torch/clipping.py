"""Clipping of gradients that may be sparse, which PyTorch 2.13 refuses."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .errors import needs_ordinary_loop
from .fused import stepper_of
from .keyed_gradient import KeyedGradient


def values_of_gradient(parameter: Tensor) -> Tensor | None:
    """The values that make up its norm."""
    gradient = parameter.grad
    if isinstance(gradient, KeyedGradient):
        return gradient.rows
    if gradient is None or not gradient.is_sparse:
        return gradient
    # Autograd forgets that a gradient was coalesced, and seeing that it is costs far less than a sort.
    ids = gradient._indices()
    if len(ids) != 1 or not (ids[0, 1:] > ids[0, :-1]).all():
        parameter.grad = gradient = gradient.coalesce()
    return gradient._values()


def scale_gradient(parameter: Tensor, scale: Tensor) -> None:
    gradient = parameter.grad
    if gradient is not None and gradient.is_sparse:
        # Autograd may have given the same values to another table's gradient.
        ids, values = gradient._indices(), gradient._values() * scale.to(gradient.device)
        parameter.grad = torch.sparse_coo_tensor(ids, values, gradient.shape, check_invariants=False)
    elif gradient is not None:
        gradient.mul_(scale.to(gradient.device))


@torch.no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """torch.nn.utils.clip_grad_norm_, for dense, sparse and keyed gradients."""
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    if any(each.requires_grad and stepper_of(each) is not None for each in listed):
        raise needs_ordinary_loop("backward() has stepped the table before its gradient could be clipped")
    gradients = [each for each in map(values_of_gradient, listed) if each is not None and each.numel() > 0]
    norm: Tensor = torch.nn.utils.get_total_norm(gradients, norm_type, error_if_nonfinite, foreach)
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    if not (scale.is_cpu and scale == 1):
        for parameter in listed:
            scale_gradient(parameter, scale)
    return norm

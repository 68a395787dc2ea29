"""The library's kernels as custom operators, which torch.compile keeps in its graphs."""

from typing import Any

import torch
from torch import Tensor

from . import kernels
from .sparse import no_rows
from .tensors import Feature, in_memory

# A table, the fields of a Feature, and how the table's gradient is wanted.
ARGUMENTS = (
    "Tensor table, Tensor ids, Tensor? offsets, Tensor? weights, SymInt length, bool has_last_offset, str mode, "
    "SymInt? padding, str name, bool sparse, bool by_frequency"
)


def operator(name: str, first: str, real: Any, fake: Any) -> Any:
    """`real` and `fake` take any `first` argument, then a table, a Feature, sparse and by_frequency."""

    def packed(function: Any) -> Any:
        return lambda *given: function(*given[:-10], Feature(*given[-10:-2]), *given[-2:])

    schema = f"({first}{ARGUMENTS}) -> Tensor"
    made = torch.library.custom_op(f"embedbag::{name}", packed(real), mutates_args=(), schema=schema)
    made.register_fake(packed(fake))
    return made


def whole(table: Tensor, d_out: Tensor) -> Tensor:
    """A table of no columns stands for one whose rows are never read, and so take no memory."""
    return table if table.shape[1] > 0 else table.new_empty(table.shape[0], d_out.shape[1])


def real_gradient(d_out: Tensor, table: Tensor, feature: Feature, sparse: bool, by_frequency: bool) -> Tensor:
    return kernels.table_gradients([(whole(table, d_out), [(feature, in_memory(d_out))], sparse, by_frequency)])[0]


def fake_gradient(d_out: Tensor, table: Tensor, feature: Feature, sparse: bool, by_frequency: bool) -> Tensor:
    return (no_rows if sparse else torch.empty_like)(whole(table, d_out))


pool = operator(
    "pool",
    "",
    lambda table, feature, *_: kernels.pool(table, feature),
    lambda table, feature, *_: table.new_empty(feature.result_count(), table.shape[1]),
)
dot = operator(
    "dot",
    "Tensor queries, ",
    lambda queries, table, feature, *_: kernels.dot(table, feature, queries),
    lambda queries, table, feature, *_: table.new_empty(feature.ids.shape),
)
weight_gradient = operator(
    "weight_gradient",
    "Tensor d_out, ",
    lambda d_out, table, feature, *_: kernels.weight_gradient(table, feature, in_memory(d_out)),
    lambda d_out, table, feature, *_: table.new_empty(feature.ids.shape, dtype=torch.float32),
)
table_gradient = operator(
    "table_gradient",
    "Tensor d_out, ",
    real_gradient,
    fake_gradient,
)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-7])
    ctx.options = inputs[-7:]


def save_for_pool(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Where only a table's shape is needed, it may be written before the backward pass."""
    table, *rest = inputs
    reads_rows = Feature(*rest[:-2]).reads_rows_backward()
    save_inputs(ctx, (table if reads_rows else table.new_empty(table.shape[0], 0), *rest), output)


def pool_backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
    *_, weights = saved = ctx.saved_tensors
    d_table = table_gradient(d_out, *saved, *ctx.options) if ctx.needs_input_grad[0] else None
    needs_weights = weights is not None and ctx.needs_input_grad[3]
    d_weights = weight_gradient(d_out, *saved, *ctx.options).to(weights.dtype) if needs_weights else None
    return d_table, None, None, d_weights, *[None] * 7


def dot_backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
    queries, table, ids, _, _ = ctx.saved_tensors
    weighted = Feature(ids, None, d_scores, *ctx.options[:-2])
    d_queries = pool(table, *weighted._replace(padding=None), False, False) if ctx.needs_input_grad[0] else None
    d_table = table_gradient(queries, table, *weighted, *ctx.options[-2:]) if ctx.needs_input_grad[1] else None
    return d_queries, d_table, *[None] * 10


pool.register_autograd(pool_backward, setup_context=save_for_pool)
dot.register_autograd(dot_backward, setup_context=save_inputs)

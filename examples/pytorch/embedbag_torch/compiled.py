"""The library's kernels as custom operators, which torch.compile keeps in its graphs."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import kernels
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


def fake_gradient(d_out: Tensor, table: Tensor, feature: Feature, sparse: bool, by_frequency: bool) -> Tensor:
    if not sparse:
        return torch.empty_like(table)
    let_inductor_add_sparse_gradients()
    no_ids = table.new_empty(1, 0, dtype=torch.int64)
    return torch.sparse_coo_tensor(no_ids, table.new_empty(0, table.shape[1]), table.shape, check_invariants=False)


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
    lambda d_out, table, feature, *how: kernels.table_gradients([(table, [(feature, in_memory(d_out))], *how)])[0],
    fake_gradient,
)


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-7])
    ctx.options = inputs[-7:]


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


pool.register_autograd(pool_backward, setup_context=save_inputs)
dot.register_autograd(dot_backward, setup_context=save_inputs)


@cache
def let_inductor_add_sparse_gradients() -> None:
    """Inductor takes a sum of sparse tensors for a dense one, and fails on any table that is used twice."""
    from torch._inductor import pattern_matcher as patterns
    from torch._inductor.fx_passes.post_grad import pass_patterns

    schema = "(Tensor first, Tensor second) -> Tensor"
    add = torch.library.custom_op("embedbag::add_sparse", torch.add, mutates_args=(), schema=schema)
    add.register_fake(lambda first, second: first.clone())

    def is_sparse(match: Any) -> bool:
        return all(isinstance(each, torch.fx.Node) and each.meta["val"].is_sparse for each in match.args)

    def replace(match: Any, *_: Any) -> None:
        match.output_node().target = torch.ops.embedbag.add_sparse.default

    sums = patterns.CallFunction(torch.ops.aten.add.Tensor, patterns.Arg(), patterns.Arg())
    patterns.register_graph_pattern(sums, is_sparse, pass_dict=pass_patterns[0])(replace)  # type: ignore[arg-type]

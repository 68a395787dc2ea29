"""Sparse gradients, and the sums of them that PyTorch cannot take by itself."""

import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node


def sparse_rows(ids: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    """The ids ascend."""
    if rows.dtype != torch.float32:
        let_sixteen_bits_add()
    return torch.sparse_coo_tensor(
        ids.unsqueeze(0), rows, table.shape, device="cpu", is_coalesced=True, check_invariants=False
    )


def no_rows(table: Tensor) -> Tensor:
    """What torch.compile is told that a sparse gradient looks like."""
    let_inductor_add()
    ids = torch.empty(1, 0, dtype=torch.int64, device=table.device)
    rows = torch.empty(0, table.shape[1], dtype=table.dtype, device=table.device)
    return torch.sparse_coo_tensor(ids, rows, table.shape, check_invariants=False)


@cache
def let_sixteen_bits_add() -> torch.library.Library:
    """PyTorch has no kernel for that sum on the CPU, and so could not accumulate the gradients of a 16-bit table."""
    original = torch.library.get_kernel("aten::add.out", "SparseCPU")

    def add(keys: Any, first: Tensor, second: Tensor, *, alpha: Any = 1, out: Tensor) -> Any:
        if first.is_sparse and out.dtype in (torch.float16, torch.bfloat16):
            return out.copy_(torch.add(first.float(), second.float(), alpha=alpha))
        return original.call_boxed(keys, first, second, alpha=alpha, out=out)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("add.out", add, "SparseCPU", with_keyset=True)
    return library


@cache
def let_inductor_add() -> None:
    """Inductor takes a sum of sparse tensors for a dense one, and so fails on any table that is used twice."""
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.pattern_matcher import PatternMatcherPass

    class AddSparse(PatternMatcherPass):
        def apply(self, graph: Any) -> int:
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
                if not node.kwargs and all(isinstance(each, Node) and is_sparse(each) for each in node.args):
                    node.target = torch.ops.embedbag.add_sparse.default
            return 0

    def is_sparse(node: Node) -> bool:
        return getattr(node.meta.get("val"), "is_sparse", False)

    pass_patterns.append(AddSparse())


@torch.library.custom_op("embedbag::add_sparse", mutates_args=())
def add_sparse(first: Tensor, second: Tensor) -> Tensor:
    return first + second


add_sparse.register_fake(lambda first, second: no_rows(first))

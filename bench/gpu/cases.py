"""The shapes that are timed, their inputs, and PyTorch's calls on them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

ROWS = 10_000_000
LEARNING_RATE = 2.0**-10
# Calls take turns at several batches, so that uniform ids do not find their rows in the cache.
BATCHES = 16


class Case(NamedTuple):
    dim: int
    layout: str
    bags: int
    length: int
    ids: str

    @property
    def row_bytes(self) -> int:
        return self.dim * (4 if self.layout == "f32" else 2)

    @property
    def lookup_bytes(self) -> int:
        """The rows, ids and offsets that are read, and the results that are written."""
        return self.bags * (self.length + 1) * (self.row_bytes + 8)


CASES = [
    Case(*values)
    for values in itertools.product((32, 128), ("f32", "f16"), (1024, 65536), (1, 16, 64), ("uniform", "zipf"))
]


class Inputs(NamedTuple):
    table: torch.Tensor
    batches: list[torch.Tensor]
    offsets: torch.Tensor
    d_out: torch.Tensor


class Calls(NamedTuple):
    """Each takes the number of a batch. A step is the backward pass and SGD."""

    lookup: Callable[[int], torch.Tensor]
    step: Callable[[int], None]


def draw_ids(kind: str, count: int) -> torch.Tensor:
    if kind == "uniform":
        return torch.randint(ROWS, (count,), device="cuda")
    # An exponent of 1.05. The popular rows lie anywhere in the table.
    shares = torch.arange(1, ROWS + 1, dtype=torch.float64, device="cuda").pow(-1.05).cumsum(0)
    ranks = torch.searchsorted(shares / shares[-1], torch.rand(count, dtype=torch.float64, device="cuda"))
    return torch.randperm(ROWS, device="cuda")[ranks]


def make_inputs(case: Case) -> Inputs:
    dtype = torch.float32 if case.layout == "f32" else torch.float16
    return Inputs(
        table=torch.randn(ROWS, case.dim, dtype=dtype, device="cuda"),
        batches=list(draw_ids(case.ids, BATCHES * case.bags * case.length).chunk(BATCHES)),
        offsets=torch.arange(case.bags + 1, device="cuda") * case.length,
        d_out=torch.randn(case.bags, case.dim, dtype=dtype, device="cuda"),
    )


def pytorch_calls(inputs: Inputs) -> Calls:
    """Its step is timed without the forward pass, which is run here once for each batch."""

    def pool(table: torch.Tensor, batch: int) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(
            inputs.batches[batch], table, inputs.offsets, mode="sum", sparse=True, include_last_offset=True
        )

    weight = torch.nn.Parameter(inputs.table)
    sgd = torch.optim.SGD([weight], lr=LEARNING_RATE)
    outs = [pool(weight, batch) for batch in range(BATCHES)]

    def step(batch: int) -> None:
        outs[batch].backward(inputs.d_out, retain_graph=True)
        sgd.step()
        weight.grad = None

    return Calls(lambda batch: pool(inputs.table, batch), step)

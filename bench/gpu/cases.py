"""The shapes that are timed, their inputs, and PyTorch's calls on them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch

ROWS = 10_000_000
LEARNING_RATE = 2.0**-10
# Calls take turns at several batches, so that uniform ids do not find their rows in the cache.
BATCHES = 16
VALUE_BITS = {"f32": 32, "f16": 16, "q8": 8, "q4": 4}
# The type of a quantised row's scale and bias.
SCALING = {"q8": torch.float32, "q4": torch.float16}


class Case(NamedTuple):
    dim: int
    layout: str
    bags: int
    length: int
    ids: str

    def __str__(self) -> str:
        return f"{self.layout} {self.dim}, {self.bags} x {self.length} {self.ids}"

    @property
    def is_trained(self) -> bool:
        return self.layout not in SCALING

    @property
    def result_type(self) -> torch.dtype:
        return torch.float16 if self.layout == "f16" else torch.float32

    @property
    def row_bytes(self) -> int:
        return self.dim * VALUE_BITS[self.layout] // 8 + (0 if self.is_trained else 2 * SCALING[self.layout].itemsize)

    @property
    def lookup_bytes(self) -> int:
        """The rows, ids and offsets that are read, and the results that are written."""
        return self.bags * (self.length * (self.row_bytes + 8) + self.dim * self.result_type.itemsize + 8)


CASES = [
    Case(*values)
    for values in itertools.product((32, 128), VALUE_BITS, (1024, 65536), (1, 16, 64), ("uniform", "zipf"))
]


class Inputs(NamedTuple):
    table: torch.Tensor
    batches: list[torch.Tensor]
    offsets: torch.Tensor
    d_out: torch.Tensor


class Calls(NamedTuple):
    """Each takes the number of a batch. A step is the backward pass and SGD."""

    lookup: Callable[[int], torch.Tensor]
    step: Callable[[int], None] | None


def draw_ids(kind: str, count: int) -> torch.Tensor:
    if kind == "uniform":
        return torch.randint(ROWS, (count,), device="cuda")
    # An exponent of 1.05. The popular rows lie anywhere in the table.
    shares = torch.arange(1, ROWS + 1, dtype=torch.float64, device="cuda").pow(-1.05).cumsum(0)
    ranks = torch.searchsorted(shares / shares[-1], torch.rand(count, dtype=torch.float64, device="cuda"))
    return torch.randperm(ROWS, device="cuda")[ranks]


def make_table(case: Case) -> torch.Tensor:
    if case.is_trained:
        return torch.randn(ROWS, case.dim, dtype=case.result_type, device="cuda")
    codes = torch.randint(256, (ROWS, case.dim * VALUE_BITS[case.layout] // 8), dtype=torch.uint8, device="cuda")
    scaling = torch.randn(ROWS, 2, dtype=SCALING[case.layout], device="cuda") / 2 ** VALUE_BITS[case.layout]
    return torch.cat([codes, scaling.view(torch.uint8)], dim=1)


def make_inputs(case: Case) -> Inputs:
    return Inputs(
        table=make_table(case),
        batches=list(draw_ids(case.ids, BATCHES * case.bags * case.length).chunk(BATCHES)),
        offsets=torch.arange(case.bags + 1, device="cuda") * case.length,
        d_out=torch.randn(case.bags, case.dim, dtype=case.result_type, device="cuda"),
    )


def pytorch_calls(case: Case, inputs: Inputs) -> Calls:
    """Its step is timed without the forward pass, which is run here once for each batch."""
    if not case.is_trained:
        operators = torch.ops.quantized
        packed = (
            operators.embedding_bag_byte_rowwise_offsets
            if case.layout == "q8"
            else operators.embedding_bag_4bit_rowwise_offsets
        )
        return Calls(
            lambda batch: packed(inputs.table, inputs.batches[batch], inputs.offsets, include_last_offset=True), None
        )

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

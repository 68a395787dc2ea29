"""Quantising a table beside PyTorch's prepack operators."""

import functools
from collections.abc import Callable

import torch
from lookups import WIDTHS
from session import Session
from timing import Contestant, medians
from workload import NO_BAGS, Table, encode

ROWS = 100_000


def contestants(session: Session, table: Table, layout: str) -> dict[str, Contestant]:
    """Both results come from PyTorch's allocator, which reuses pages that are already faulted in."""
    row_bytes = encode(layout, table.data[:1]).numel()

    def embedbag() -> Callable[[], object]:
        out = torch.empty(ROWS, row_bytes, dtype=torch.uint8)
        return session.embedbag.prepare(f"convert_to_{layout}", table, NO_BAGS, out)

    return {"PyTorch": lambda: functools.partial(encode, layout, table.data), "embedbag": embedbag}


def convert(session: Session) -> None:
    for case in session.cases("convert", layout=("q8", "q4"), width=WIDTHS):
        layout, width = case.labels.values()
        sides = contestants(session, Table("f32", width, torch.rand(ROWS, width) - 0.5), layout)
        torch.testing.assert_close(sides["embedbag"]()(), sides["PyTorch"]()(), rtol=0, atol=0)
        case.figures = medians(sides, ROWS)

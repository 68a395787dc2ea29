"""What the groups of cases share in one run."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
from native import Embedbag
from results import Case, Results
from workload import LARGE_ROWS, Arena, Table

WIDEST = 128
ORDINARY_BYTES = 5 << 30


class Session:
    def __init__(self, embedbag: Embedbag, results: Results, patterns: list[str]) -> None:
        self.embedbag = embedbag
        self.results = results
        self.patterns = patterns
        self.held: dict[str, tuple[object, Table]] = {}

    @functools.cached_property
    def ordinary(self) -> Arena:
        """Memory as PyTorch allocates it. Only the largest collection touches all of it."""
        return Arena(torch.empty(ORDINARY_BYTES, dtype=torch.uint8))

    @functools.cached_property
    def own(self) -> Arena:
        """Memory as embedbag::table allocates it: huge pages, where the system has them."""
        return Arena(self.embedbag.own_memory(LARGE_ROWS, WIDEST))

    def table(self, memory: str, layout: str, rows: int, dim: int) -> Table:
        """A table in the "ordinary" or the "own" arena, which replaces the one before."""
        if memory not in self.held or self.held[memory][0] != (layout, rows, dim):
            self.held[memory] = (layout, rows, dim), getattr(self, memory).table(layout, rows, dim)
        return self.held[memory][1]

    def cases(self, group: str, **axes: tuple[Any, ...]) -> Iterator[Case]:
        """Yields the wanted cases of a grid, and records each when the caller has filled in its figures."""
        for values in itertools.product(*axes.values()):
            case = Case(group, dict(zip(axes, values, strict=True)), {})
            if all(re.search(pattern, case.name) for pattern in self.patterns):
                torch.set_num_threads(case.threads)
                self.embedbag.restart(case.threads)
                yield case
                print(case.name, "|", ", ".join(f"{name} {value:.2f}" for name, value in case.figures.items()))
                self.results.record(case)

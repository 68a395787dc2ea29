"""What the scripts beside this one share: seeded inputs, and the file format.

A golden file has a comment line that names its source, then one matrix a line: name, rows, columns, values.
"""

from pathlib import Path
from typing import Any

import numpy as np

STEPS = 20
RATE = 0.125


def rate_at(step: int) -> float:
    """The learning rate halves midway."""
    return RATE if step < STEPS // 2 else RATE / 2


class Golden:
    """Named arrays on their way to a file."""

    def __init__(self, name: str, source: str) -> None:
        self.path = Path(__file__).with_name(f"{name}.txt")
        self.lines = [f"# Made by make_{name}.py with {source}"]
        self.random = np.random.default_rng(1)

    def put(self, name: str, values: Any) -> np.ndarray:
        array = np.array(values)
        matrix = np.atleast_2d(array.reshape(-1, array.shape[-1]))
        self.lines.append(" ".join([name, *map(str, matrix.shape), *map(str, matrix.flat)]))
        return array

    def values(self, name: str, *shape: int) -> np.ndarray:
        """Multiples of 1/16, which are short in print and exact in every floating-point layout."""
        return self.put(name, (self.random.integers(-32, 33, shape) / 16).astype(np.float32))

    def weights(self, name: str, count: int) -> np.ndarray:
        return self.put(name, (self.random.integers(1, 17, count) / 8).astype(np.float32))

    def ids(self, name: str, rows: int, *shape: int) -> np.ndarray:
        return self.put(name, self.random.integers(0, rows, shape))

    def save(self) -> None:
        self.path.write_text("\n".join(self.lines) + "\n")

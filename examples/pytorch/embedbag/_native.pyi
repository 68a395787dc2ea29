from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_File: TypeAlias = bytes | memoryview  # a path, or the contents

class Batch:
    def __init__(
        self,
        ids: _Array,
        offsets: _Array | None,
        are_starts: bool,
        length: int,
        weights: _Array | None,
        padding_id: int | None,
        skips_bad_ids: bool,
        /,
    ) -> None: ...

class ModelRows:
    def lookup(self, bags: Batch, pooling: int, out: _Array, threads: int, /) -> None: ...
    def lookup_dot(self, bags: Batch, queries: _Array, cosine: bool, out: _Array, threads: int, /) -> None: ...
    def top_k(
        self,
        exclude: Batch | None,
        candidates: _Array | None,
        queries: _Array,
        k: int,
        cosine: bool,
        ids: _Array,
        scores: _Array,
        threads: int,
        /,
    ) -> None: ...

# It is no subclass at run time, but has the same requests.
class ArrayRows(ModelRows):
    def __init__(self, array: _Array, layout: str, dim: int | None, /) -> None: ...
    def count(self) -> int: ...
    def dim(self) -> int: ...
    def convert_into(self, target: ArrayRows, by_least_squares: bool, threads: int, /) -> None: ...

class Info:
    table_count: int
    feature_count: int
    total_width: int
    tensor_count: int
    metadata_count: int
    version: int
    sequence: int
    is_live: int

class Model:
    @staticmethod
    def open(
        source: _File,
        borrows: bool,
        layout: str | None,
        features: Sequence[tuple[str, str, int, int, int | None]],
        tables: Sequence[str],
        packings: Sequence[tuple[str, str]],
        prefault: bool,
        huge_pages: bool,
        random_access: bool,
        verifies: bool,
        finds_scales: bool,
        /,
    ) -> Model: ...
    @staticmethod
    def follow(folder: bytes, layout: str | None, /) -> Model: ...
    def pin(self) -> Model: ...
    def close(self) -> None: ...
    def is_closed(self) -> bool: ...
    def is_in_use(self) -> bool: ...
    def replace_by(self, other: Model, /) -> None: ...
    def write(self, source: _File, is_snapshot: bool, /) -> None: ...
    def catch_up(self) -> tuple[int, str, int, int, int, bool, bool, bool, bool, bool]: ...
    def rows(self, table: int | None, /) -> ModelRows: ...
    def describe(self) -> Info: ...
    def find_table(self, name: str, /) -> int: ...
    def table_at(self, index: int, /) -> tuple[str, str, int, int, bool]: ...
    def feature_at(self, index: int, /) -> tuple[str, int, int, int, int | None, int, int]: ...
    def metadata_at(self, index: int, /) -> tuple[str, str]: ...
    def tensor_name(self, index: int, /) -> str: ...
    def tensor_address(self, name: str, /) -> int: ...
    def tensor(self, name: str, /) -> tuple[_Array, str, list[int]]: ...

def row_format(layout: str, dim: int, /) -> tuple[str, int]: ...
def save(
    path: bytes,
    tables: Sequence[tuple[str, ArrayRows]],
    tensors: Sequence[tuple[str, str, Sequence[int], _Array]],
    metadata: dict[str, str],
    /,
) -> None: ...
def load(
    source: _File, name: str, layout: str | None, by_least_squares: bool, finds_scales: bool, /
) -> tuple[_Array, str, int, int]: ...

"""Tables in your own memory, and converting, saving and loading them."""

import os
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from .arrays import BITS, NUMPY_TYPES, Array, Floats, Path, Source, elements_of, file_source, floats, packed
from .errors import BadType, BadValue
from .rows import Rows, ServedTable

PLAIN_LAYOUTS = {"F64": "f64", "F32": "f32", "F16": "f16", "BF16": "bf16", "F8_E4M3": "fp8"}

Fit: TypeAlias = Literal["min_max", "least_squares"]


class Table(Rows):
    """Reads a NumPy matrix, or a tensor on the CPU, in place. Each call sees the values that it has at the time.

    A matrix of floats needs no `layout`. One of bytes, such as PyTorch's packed rows, does. It also needs `dim` if a
    row's values end inside a byte.
    """

    def __init__(self, rows: ArrayLike, layout: str | None = None, dim: int | None = None) -> None:
        self._rows = floats("rows", rows) if isinstance(rows, (list, tuple)) else rows
        layout = layout or PLAIN_LAYOUTS.get(elements_of("rows", self._rows, is_kept=False)[1] or "")
        if layout is None:
            raise BadType('the rows are not floats, so they need the layout that they were packed in, such as "q8"')
        self.layout, self._type, self._dim = layout, _native.row_format(layout, 0)[0], dim
        self._kept: tuple[_native.ArrayRows, int] | None = None
        found = self._source()
        # A tensor can move to other memory, and a copy goes stale, so each call must look at those again.
        if isinstance(self._rows, np.ndarray) and has_packed_rows(self._rows) and self._rows.dtype.isnative:
            self._kept = found

    @property
    def data(self) -> Array:
        """The rows as they are stored, with no copy. Those in "bf16" and "fp8" are given as their bits."""
        return self._array(is_kept=True)

    @property
    def dim(self) -> int:
        return self._source()[1]

    @property
    def rows(self) -> int:
        return len(self._array(is_kept=False))

    def to_numpy(self) -> Floats:
        """Returns a copy of the values, in float32."""
        return convert(self, "f32").data

    def _array(self, *, is_kept: bool) -> Array:
        array, stored = elements_of("rows", self._rows, is_kept=is_kept)
        if stored != self._type and (stored in BITS or array.dtype != NUMPY_TYPES[self._type]):
            advice = "if they are its bytes, view them as that type" if stored == "U8" else "use convert"
            raise BadType(f"the layout {self.layout} is stored as {self._type}, but the rows are {stored}: {advice}")
        if array.ndim != 2:
            raise BadValue(f"the rows have the shape {array.shape}, but must be a matrix")
        return array

    def _source(self) -> tuple[_native.ArrayRows, int]:
        if self._kept is not None:
            return self._kept
        array = self._array(is_kept=False)
        rows = _native.ArrayRows(array if has_packed_rows(array) else packed(array), self.layout, self._dim)
        return rows, rows.dim()

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._rows, self.layout, self._dim)

    def __repr__(self) -> str:
        return f"<Table: {self.rows} by {self.dim} in {self.layout}>"


def has_packed_rows(matrix: Array) -> bool:
    """There may be gaps between the rows, as in a slice of columns."""
    down, across = matrix.strides
    return matrix.flags.aligned and across == matrix.itemsize and down >= matrix.shape[1] * across


def is_least_squares(fit: Fit) -> bool:
    if fit not in get_args(Fit):
        raise BadValue(f'fit is "{fit}", but must be min_max or least_squares')
    return fit == "least_squares"


def convert(rows: Table | ServedTable | ArrayLike, layout: str, *, fit: Fit = "min_max", threads: int = 1) -> Table:
    """Returns a copy of a table or a matrix in another layout, such as "f16", "q8" or "q4". A row that the layout
    cannot hold is an error.

    `fit="least_squares"` takes longer, and finds scales that leave a smaller error in the same bytes.
    """
    by_least_squares = is_least_squares(fit)
    table = rows if isinstance(rows, Table) else Table(rows.to_numpy() if isinstance(rows, ServedTable) else rows)
    source, dim = table._source()
    if layout == table.layout:  # Quantising rows again would change them.
        return Table(table._array(is_kept=False).copy(), layout, dim)
    stored, width = _native.row_format(layout, dim)
    converted = Table(np.zeros((source.count(), width), NUMPY_TYPES[stored]), layout, dim)
    source.convert_into(converted._source()[0], by_least_squares, threads)
    return converted


def save(
    path: Path, tensors: Mapping[str, Table | ArrayLike] | Table | ArrayLike, metadata: Mapping[str, str] | None = None
) -> None:
    """Writes tables, and arrays of any shape, as a safetensors file with checksums. The path always holds either the
    old file or all of the new one.

    One table with no name gets the name "", and is written as .npy if the path ends so.
    """
    tables, others = [], []
    for name, values in (tensors if isinstance(tensors, Mapping) else {"": tensors}).items():
        if not isinstance(name, str):
            raise BadType(f"the name {name!r} is not text")
        if isinstance(values, ServedTable):
            raise BadType(f"table {name!r} belongs to a model: save a copy from load() or convert()")
        if isinstance(values, Table):
            tables.append((name, values._source()[0]))
            continue
        array, stored = elements_of(f"tensor {name!r}", values, is_kept=False)
        if stored is None:
            raise BadType(f"tensor {name!r} is a {type(values).__name__} of {array.dtype}, which a file cannot hold")
        others.append((name, stored, array.shape, packed(array)))
    fields = dict(metadata or {})
    for key, text in fields.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise BadType(f"metadata must be text, but has {key!r}: {text!r}")
    _native.save(os.fsencode(path), tables, others, fields)


def load(
    source: Source, name: str = "", layout: str | None = None, *, fit: Fit = "min_max", find_scales: bool = True
) -> Table:
    """Returns a copy of one static table of a file, or of a file's contents. It is converted if you name a `layout`,
    and otherwise to "f32" if it is in one of GGUF's, or is int8 or scaled. A `*` in the name, and `find_scales`, are as
    in open()."""
    data, layout, rows, dim = _native.load(file_source(source), name, layout, is_least_squares(fit), find_scales)
    stored, width = _native.row_format(layout, dim)
    return Table(data.view(NUMPY_TYPES[stored]).reshape(rows, width), layout, dim)

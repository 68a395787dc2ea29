"""A model for serving, and one version of it."""

import dataclasses
import os
import weakref
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from . import _native
from .arrays import FLOAT32, Array, Floats, Source, file_source, floats, output, shaped
from .bags import Bags, BagsLike, checked_padding, in_feature_order, one_sample
from .contents import Copies, Tables, Tensors, require_one_version
from .errors import BadValue
from .rows import POOLINGS, Pooling, ServedTable, number_of

Batch: TypeAlias = BagsLike | Mapping[str, ArrayLike]
Self = TypeVar("Self", bound="Reader")


@dataclasses.dataclass(frozen=True)
class Feature:
    """An input of a model, which reads one table. A bag with more than `max_length` ids is an error. The pooling "none"
    needs that limit, since it puts a bag's rows side by side. The id `padding_id` is not read and not counted."""

    name: str
    table: str
    pooling: Pooling = "sum"
    max_length: int | None = None
    padding_id: int | None = None


class Schema:
    """What every version of a model has in common."""

    def __init__(self, model: _native.Model) -> None:
        info = model.describe()
        self.features: dict[str, Feature] = {}
        self.columns: dict[str, slice] = {}
        self.width = info.total_width
        for name, table, pooling, longest, padding, first, width in map(model.feature_at, range(info.feature_count)):
            self.features[name] = Feature(name, model.table_at(table)[0], POOLINGS[pooling], longest or None, padding)
            self.columns[name] = slice(first, first + width)

    def lower(self, batch: Batch) -> tuple[Bags, tuple[int, int]]:
        """Returns the bags, and the shape of their lookup."""
        count = len(self.features)
        if count == 0:
            raise BadValue("the file has no features: pass some to open(), or look up one of its tables")
        if not isinstance(batch, Bags):
            given: Any = batch  # A data frame has named columns too, but is no Mapping.
            batch = in_feature_order(list(self.features), given) if hasattr(given, "keys") else one_sample(given, count)
        if batch._count % count != 0:
            raise BadValue(f"there are {batch._count} bags, but each of the {count} features needs one for each sample")
        return batch, (batch._count // count, self.width)


class Reader:
    """What a Model and a Version share. Any number of threads may call either at once."""

    def __init__(self, native: _native.Model, schema: Schema, copies: Copies) -> None:
        self._native, self._rows, self._schema, self._copies = native, native.rows(None), schema, copies

    @property
    def features(self) -> Mapping[str, Feature]:
        """In the order of a batch's bags."""
        return MappingProxyType(self._schema.features)

    @property
    def columns(self) -> Mapping[str, slice]:
        """Where each feature is in the result of lookup()."""
        return MappingProxyType(self._schema.columns)

    @property
    def total_width(self) -> int:
        return self._schema.width

    @property
    def tables(self) -> Mapping[str, ServedTable]:
        return Tables(self._native, self)

    @property
    def tensors(self) -> Mapping[str, Array]:
        """The other tensors, such as dense layers, as read-only arrays that stay valid for as long as you keep them.
        Those in bfloat16 or float8 are widened to float32. A live model has them only in a pin."""
        return Tensors(self._native, self._copies)

    @property
    def metadata(self) -> dict[str, str]:
        return dict(map(self._native.metadata_at, range(self._native.describe().metadata_count)))

    @property
    def version(self) -> int:
        """The number of deltas in the sequence so far."""
        return self._native.describe().version

    @property
    def sequence(self) -> int:
        """It changes when the trainer restarts, and is 0 unless the model is live."""
        return self._native.describe().sequence

    def lookup(self, batch: Batch, *, out: Floats | None = None, threads: int = 1) -> Floats:
        """Looks up all the features, and returns a row of `total_width` values for each sample.

        The batch maps each feature's name to its ids, with an id or a list of ids for each sample. Or, with no copy, it
        is the Bags of all features: with B samples, bag f * B + b is sample b of feature f. For one sample, it can be
        a vector with an id for each feature.
        """
        bags, shape = self._schema.lower(batch)
        out = output(out, shape, FLOAT32)
        self._rows.lookup(bags._native, 0, out, threads)
        return out

    def lookup_dot(
        self, batch: Batch, queries: ArrayLike, *, cosine: bool = False, out: Floats | None = None, threads: int = 1
    ) -> Floats:
        """Scores each id by the dot product of its row and its bag's query. `queries` has the shape of a lookup.
        `cosine` divides by both norms."""
        bags, shape = self._schema.lower(batch)
        out = output(out, bags._ids.shape, FLOAT32)
        matrix = shaped("queries", floats("queries", queries), shape)
        self._rows.lookup_dot(bags._native, matrix, bool(cosine), out, threads)
        return out

    def close(self) -> None:
        """Later calls raise an error. Those in progress finish, and arrays and a model's pins stay valid."""
        self._native.close()
        self._copies = {}

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Version(Reader):
    """One version of a model, with its own tensors and metadata. Deltas wait until it is closed."""


class Model(Reader):
    """Tables, the features that read them, and other tensors. Make one with open() or follow(). A call never waits for
    a delta, and sees a single version."""

    def __init__(self, native: _native.Model) -> None:
        super().__init__(native, Schema(native), {})
        self._is_stuck = False
        _models.add(self)

    @property
    def tensors(self) -> Mapping[str, Array]:
        require_one_version(self._native)
        return super().tensors

    @property
    def metadata(self) -> dict[str, str]:
        require_one_version(self._native)
        return super().metadata

    def pin(self) -> Version:
        """Holds the current version, so that several calls and the tensors all belong to it. Use it in a `with`
        statement, for one request."""
        return Version(self._native.pin(), self._schema, self._copies)

    def apply_delta(self, delta: Source) -> None:
        """Moves a live model to its next version, once earlier calls and pins have ended. If the delta is damaged or
        out of order, the model keeps its version."""
        self._writable().write(file_source(delta), False)

    def load_snapshot(self, snapshot: Source) -> None:
        """Moves a live model to any snapshot of the same tables and features."""
        self._writable().write(file_source(snapshot), True)
        self._copies = {}  # Two snapshots can have one version number.

    def _writable(self) -> _native.Model:
        if self._is_stuck:
            raise BadValue("the model was in use when this process was forked, so it cannot change here: open it again")
        return self._native

    def _after_fork(self) -> None:
        # A write would wait for ever for the calls and pins of threads that the child does not have.
        self._is_stuck |= self._native.is_in_use()


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _after_fork() -> None:
    for model in list(_models):
        model._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def open(
    source: Source,
    *,
    features: Iterable[Feature] = (),
    tables: Iterable[str] | None = None,
    layouts: Mapping[str, str] | None = None,
    convert_to: str | None = None,
    prefault: bool = False,
    huge_pages: bool = False,
    random_access: bool = False,
    verify: bool = True,
    find_scales: bool = True,
) -> Model:
    """Opens a safetensors, .npy or GGUF file, an index of several files, a checkpoint, or a published snapshot, which
    makes a live model. A file is mapped, and `bytes` are read in place. Contents that could change are copied.

    - `features` gives features to a file that has none.
    - `tables` lists the only tables to serve. In a table's name, `*` stands for the numbers from 0 up, so
      "shard_*.weight" makes one table of all those tensors.
    - `layouts` says, by name, which layout a tensor of bytes was packed in, if its file does not.
    - `convert_to` copies the tables into that layout.
    - `prefault` reads all the file's pages now, `huge_pages` copies it into huge pages, and `random_access` suits a
      file that is larger than memory.
    - `verify=False` skips the checksums.
    - `find_scales=False` takes no tensor for another's scales because of its name.
    """
    inputs = []
    for feature in features:
        if feature.max_length == 0:
            raise BadValue(f"feature {feature.name!r} has a max_length of 0: use None for no limit")
        padding = checked_padding(feature.padding_id)
        inputs.append((feature.name, feature.table, number_of(feature.pooling), feature.max_length or 0, padding))
    names = [tables] if isinstance(tables, str) else [] if tables is None else list(tables)
    if tables is not None and not names:
        raise BadValue("tables is empty: leave it out to serve all of them")
    options = convert_to, inputs, names, list((layouts or {}).items()), prefault, huge_pages, random_access, verify
    return Model(_native.Model.open(file_source(source), type(source) is bytes, *options, find_scales))

"""A batch: ids, split into bags."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from .arrays import INT64, Array, floats, integers, shaped
from .errors import BadValue


class Bags:
    """Ids, split into bags. It borrows its arrays, so one object can serve many calls as you refill them.

    A matrix, or a list of lists, has a row for each bag. In a vector each id is its own bag, unless you pass one of:

    - `offsets`: bag b has ids[offsets[b]:offsets[b + 1]], and the last offset is len(ids);
    - `starts`: the same without the last offset, as in PyTorch;
    - `lengths`: the number of ids in each bag, as in TorchRec. They are read now.

    `weights` has the shape of `ids`. The id `padding_id` is not read and not counted. With `skip_bad_ids`, neither is
    an id outside its table, which is otherwise an error.
    """

    __slots__ = ("_count", "_ids", "_native")

    def __init__(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        *,
        starts: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        padding_id: int | None = None,
        skip_bad_ids: bool = False,
    ) -> None:
        forms = (offsets is not None) + (starts is not None) + (lengths is not None)
        if forms == 0 and (lengths := nested_lengths(ids)) is not None:
            if weights is not None and nested_lengths(weights) != lengths:
                raise BadValue("weights must have a list for each bag, as long as its list of ids")
            ids, weights = joined(ids), None if weights is None else joined(weights)
        array = self._ids = integers("ids", ids)
        bounds, length = None, 0
        if forms > 1:
            raise BadValue("pass only one of offsets, starts and lengths")
        if offsets is not None:
            bounds = vector("offsets", offsets)
        elif starts is not None:
            bounds = vector("starts", starts)
        elif lengths is not None:
            counts = vector("lengths", lengths)
            bounds = np.zeros(len(counts) + 1, INT64)
            np.add.accumulate(counts, 0, INT64, bounds[1:])

        if bounds is not None:
            shaped("ids", array, (array.size,))
            self._count = len(bounds) if starts is not None else max(len(bounds) - 1, 0)
        elif array.ndim in (1, 2):
            self._count, length = len(array), 1 if array.ndim == 1 else array.shape[1]
            if length == 0:
                bounds = np.zeros(len(array) + 1, INT64)
        else:
            raise BadValue(f"ids has the shape {array.shape}, but must be a vector, or have a row for each bag")
        if weights is not None:
            weights = shaped("weights", floats("weights", weights), array.shape)
        padding_id = checked_padding(padding_id)
        self._native = _native.Batch(array, bounds, starts is not None, length, weights, padding_id, skip_bad_ids)

    def __len__(self) -> int:
        return self._count


BagsLike: TypeAlias = Bags | ArrayLike


def bags_of(batch: BagsLike) -> Bags:
    return batch if isinstance(batch, Bags) else Bags(batch)


def checked_padding(padding_id: int | None) -> int | None:
    if padding_id is not None and not -(2**63) <= operator.index(padding_id) < 2**63:
        raise BadValue(f"padding_id is {padding_id}, which does not fit in int64")
    return padding_id


def vector(name: str, values: object) -> Array:
    array = integers(name, values)
    return shaped(name, array, (array.size,))


def nested_lengths(values: object) -> list[int] | None:
    """Returns None unless the values are a list of bags, such as lists, sets or vectors."""
    if not isinstance(values, (list, tuple)) or (values and isinstance(values[0], (int, str, bytes, dict))):
        return None
    try:
        return [len(bag) for bag in values]
    except TypeError:
        return None


def joined(bags: Any) -> list[Any]:
    return [value for bag in bags for value in (bag.tolist() if hasattr(bag, "tolist") else bag)]


def in_feature_order(features: Sequence[str], by_name: Mapping[str, ArrayLike]) -> Bags:
    """Joins the ids of each feature, which are a vector or have a row for each sample."""
    if set(by_name) != set(features):
        missing, unknown = [name for name in features if name not in by_name], sorted(set(by_name) - set(features))
        raise BadValue(f"the batch lacks the features {missing}" if missing else f"there are no features {unknown}")
    ids, lengths = [], []
    for name in features:
        counts = nested_lengths(by_name[name])
        array = integers(f"feature {name!r}", by_name[name] if counts is None else joined(by_name[name]))
        if array.ndim not in ((1, 2) if counts is None else (1,)):
            raise BadValue(f"feature {name!r} must have an id, or a list of ids, for each sample")
        ids.append(array.reshape(-1))
        lengths.append(counts or np.full(len(array), 1 if array.ndim == 1 else array.shape[1]))
        if len(lengths[-1]) != len(lengths[0]):
            raise BadValue(
                f"feature {name!r} has {len(lengths[-1])} samples, but {features[0]!r} has {len(lengths[0])}"
            )
    return Bags(np.concatenate(ids), lengths=np.concatenate(lengths))


def one_sample(ids: ArrayLike, features: int) -> Bags:
    """Any other plain array could be meant sample by sample, or feature by feature."""
    bags = Bags(ids)
    if bags._count != features or bags._ids.shape != (features,):
        raise BadValue(
            f"a plain array must have one id for each of the {features} features. Otherwise pass Bags, or a dict by "
            "feature, such as dict(zip(model.features, matrix.T)) for a matrix with a row for each sample"
        )
    return bags

"""How a collection's tables are described."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

from . import _native

if TYPE_CHECKING:
    from .optimizer import Optimizer

MODES = ("sum", "mean", "mean_by_count", "sqrtn", "max", "min")


@dataclass(frozen=True)
class Dynamic:
    """A table that takes any 64-bit key, and gives it a row when training first meets it."""

    on_full: Literal["error", "evict_least_recent", "evict_least_frequent"] = "error"
    admit_after: int = 1
    """A key gets a row once training has seen it this many times."""
    calls_in_flight: int = 1
    """The keys of the last so many calls are never evicted. Raise it if there are several calls to a step."""

    def __post_init__(self) -> None:
        if self.on_full not in _native.WhenFull.__members__:
            raise ValueError(f"on_full is {self.on_full!r}, but must be one of {list(_native.WhenFull.__members__)}")


@dataclass(frozen=True)
class Table:
    name: str
    num_embeddings: int
    """The capacity, if it is dynamic."""
    embedding_dim: int
    _: KW_ONLY
    feature_names: Sequence[str] | None = None
    """By default it has one feature, of its own name."""
    mode: str = "sum"
    padding_idx: int | None = None
    """In place of the collection's."""
    dynamic: Dynamic | None = None
    optimizer: "Optimizer | None" = None
    """In place of the collection's."""
    frozen: bool = False
    init_std: float = 0.01

    def __post_init__(self) -> None:
        if not self.name or "." in self.name:
            raise ValueError(
                f"a table's name cannot be empty or have a dot, which a state_dict splits at: {self.name!r}"
            )
        if self.mode not in MODES:
            raise ValueError(f"the mode of table {self.name!r} is {self.mode!r}, but must be one of {', '.join(MODES)}")
        if isinstance(self.feature_names, str):
            raise TypeError(f"the feature_names of table {self.name!r} must be a list of strings, not one")
        if self.frozen and self.optimizer is not None:
            raise ValueError(f"table {self.name!r} is frozen, but has an optimizer")

    def features(self) -> list[str]:
        return [self.name] if self.feature_names is None else list(self.feature_names)

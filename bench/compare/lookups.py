"""Lookups beside PyTorch's, and beside a bare loop."""

import functools
from collections.abc import Callable

import torch
from session import Session
from timing import Contestant, medians, time_once
from workload import CACHED_ROWS, LARGE_ROWS, LAYOUTS, Batch, Table, id_stream

IDS_PER_CALL = 81_920
WIDTHS = (32, 64, 128)
BAG_LENGTHS = (1, 20)
THREADS = (1, 2)
# The rows of the table, and how ids are drawn.
ID_KINDS = {"uniform": (LARGE_ROWS, "uniform"), "Zipf": (LARGE_ROWS, "Zipf"), "cached": (CACHED_ROWS, "uniform")}
# In the order of the search, each with its starting value first. Locality is the prefetch hint; distance is in ids.
FLOOR_AXES = {"streaming": (False, True), "locality": (3, 2, 1, 0), "distance": (16, 8, 32, 64)}

Batches = Callable[[], Batch]


def batches_of(kind: str, length: int, ids: int = IDS_PER_CALL) -> Batches:
    rows, distribution = ID_KINDS[kind]
    return functools.partial(id_stream(distribution, rows).bags, ids // length, length)


def pytorch(table: Table, batches: Batches, pooling: str = "sum") -> Contestant:
    """The operators are called directly, with the closing offset, which is their fastest form."""

    def prepare() -> Callable[[], object]:
        batch = batches()
        arguments = table.data, batch.ids, batch.offsets
        if table.layout in ("q8", "q4"):
            name = f"embedding_bag_{'byte' if table.layout == 'q8' else '4bit'}_rowwise_offsets"
            operator = getattr(torch.ops.quantized, name).default
            return lambda: operator(*arguments, include_last_offset=True)
        mode = {"sum": 0, "mean": 1, "max": 2}[pooling]
        return lambda: torch.embedding_bag(*arguments, False, mode, False, batch.weights, True)[0]

    return prepare


def native(session: Session, name: str, table: Table, batches: Batches, *more: object, repeats: int = 1) -> Contestant:
    """The output comes from PyTorch's allocator, like the peer's."""

    def prepare() -> Callable[[], object]:
        batch = batches()
        return session.embedbag.prepare(name, table, batch, table.empty_output(batch.size), *more, repeats=repeats)

    return prepare


def best_floor(session: Session, table: Table, batches: Batches) -> Contestant:
    """Searches one axis at a time, which takes 8 trials where the whole grid would take 32."""

    def floor(setting: dict[str, int]) -> Contestant:
        arguments = setting["distance"], setting["locality"], setting["streaming"]
        return native(session, "touch_rows", table, batches, *arguments)

    def trial(setting: dict[str, int]) -> float:
        return min(time_once(floor(setting)) for _ in range(3))

    best = {axis: values[0] for axis, values in FLOOR_AXES.items()}
    floor(best)()()  # wakes the threads, which the first trial would otherwise pay for
    best_time = trial(best)
    for axis, values in FLOOR_AXES.items():
        for value in values[1:]:
            setting = best | {axis: value}
            if (elapsed := trial(setting)) < best_time:
                best, best_time = setting, elapsed
    return floor(best)


def require_same_output(session: Session, table: Table, batch: Batch, pooling: str = "sum") -> None:
    ours = native(session, f"{pooling}_lookup", table, lambda: batch)()()
    theirs = pytorch(table, lambda: batch, pooling)()()
    assert isinstance(ours, torch.Tensor) and isinstance(theirs, torch.Tensor)
    tolerance = 4e-3 if ours.dtype == torch.float16 else 1e-4
    if not (difference := (ours - theirs).abs_().max().item()) <= tolerance:
        raise RuntimeError(f"the {pooling} lookups differ by {difference}")


def large(session: Session) -> None:
    for case in session.cases(
        "lookup", layout=LAYOUTS, width=WIDTHS, bag=BAG_LENGTHS, ids=("uniform", "Zipf"), threads=THREADS
    ):
        layout, width, bag, ids, _ = case.labels.values()
        same, own = (session.table(memory, layout, LARGE_ROWS, width) for memory in ("ordinary", "own"))
        batches = batches_of(ids, bag)
        require_same_output(session, same, batches())
        contestants = {
            "PyTorch": pytorch(same, batches),
            "embedbag": native(session, "sum_lookup", same, batches),
            "PyTorch, huge pages": pytorch(own, batches),
            "embedbag, huge pages": native(session, "sum_lookup", own, batches),
            "bare loop": best_floor(session, own, batches),
        }
        case.figures = medians(contestants, IDS_PER_CALL)


def beside_pytorch(session: Session, table: Table, batches: Batches, pooling: str, turns: int) -> dict[str, float]:
    require_same_output(session, table, batches(), pooling)
    contestants = {
        "PyTorch": pytorch(table, batches, pooling),
        "embedbag": native(session, f"{pooling}_lookup", table, batches),
    }
    return medians(contestants, IDS_PER_CALL, turns)


def cached(session: Session) -> None:
    for case in session.cases("cached", layout=LAYOUTS, width=WIDTHS, bag=BAG_LENGTHS, threads=THREADS):
        layout, width, bag, _ = case.labels.values()
        table = session.table("ordinary", layout, CACHED_ROWS, width)
        case.figures = beside_pytorch(session, table, batches_of("cached", bag), "sum", turns=5)


def maximum(session: Session) -> None:
    for case in session.cases("max", layout=LAYOUTS[:2], width=WIDTHS, ids=tuple(ID_KINDS), bag=BAG_LENGTHS):
        layout, width, ids, bag = case.labels.values()
        table = session.table("ordinary", layout, ID_KINDS[ids][0], width)
        case.figures = beside_pytorch(session, table, batches_of(ids, bag), "max", turns=2)

"""A collection beside FBGEMM's table-batched operators."""

import functools
import importlib
from collections.abc import Callable

import torch
from lookups import BAG_LENGTHS, THREADS, WIDTHS
from session import Session
from stack import Model, Stack
from timing import Contestant, medians
from workload import Batch

# The distinct values of the 26 categorical features in Criteo's Kaggle log, hashed into at most 500,000 rows.
CRITEO_ROWS = [
    min(rows, 500_000)
    for rows in (
        *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
        *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
    )
]
# Larger tables tend to be wider. The bag lengths are MLPerf DLRM-v2's multi-hot sizes.
MIXED = Model(
    CRITEO_ROWS,
    widths=(32, 24, 96, 80, 20, 8, 48, 24, 8, 64, 40, 96, 36, 12, 48, 88, 8, 40, 32, 8, 64, 16, 12, 72, 16, 56),
    lengths=(3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1),
)
MILLION_ROWS = Model([1_000_000] * len(CRITEO_ROWS), MIXED.widths, MIXED.lengths)
BATCH = 2048


def require_same_step(stack: Stack, batch: Batch, d_out: torch.Tensor) -> None:
    """Compares the lookups, and after each side's update every row that the batch names."""
    torch.testing.assert_close(stack.embedbag_lookup(batch)(), stack.fbgemm_lookup(batch)(), rtol=1e-4, atol=1e-4)
    features = batch.ids.split([BATCH * length for length in stack.model.lengths])
    touched = [(table, ids.unique()) for table, ids in zip(stack.tables, features, strict=True)]
    before = [table[ids] for table, ids in touched]
    after = []
    for update in stack.fbgemm_update, stack.embedbag_update:
        update(batch, d_out)()
        after.append([table[ids] for table, ids in touched])
        for (table, ids), rows in zip(touched, before, strict=True):
            table[ids] = rows
    torch.testing.assert_close(after[0], after[1], rtol=1e-4, atol=1e-5)


def contestants(stack: Stack, batches: Callable[[], Batch], d_out: torch.Tensor) -> dict[str, Contestant]:
    def after_lookup(side: str) -> Callable[[], object]:
        batch = batches()
        getattr(stack, f"{side}_lookup")(batch)()
        update: Callable[[], object] = getattr(stack, f"{side}_update")(batch, d_out)
        return update

    return {
        "FBGEMM lookup": lambda: stack.fbgemm_lookup(batches()),
        "embedbag lookup": lambda: stack.embedbag_lookup(batches()),
        "FBGEMM update": functools.partial(after_lookup, "fbgemm"),
        "embedbag update": functools.partial(after_lookup, "embedbag"),
    }


def beside_fbgemm(session: Session, model: Model, distribution: str, turns: int) -> dict[str, float]:
    importlib.import_module("fbgemm_gpu")  # registers the operators
    stack = Stack(session, model)
    stack.start_embedbag()
    batches = functools.partial(model.bags, distribution, BATCH)
    d_out = torch.rand(BATCH, model.total_width)
    require_same_step(stack, batches(), d_out)
    return medians(contestants(stack, batches, d_out), BATCH * sum(model.lengths), turns)


def one_width(session: Session) -> None:
    for case in session.cases("tables", width=WIDTHS, bag=BAG_LENGTHS, ids=("uniform", "Zipf"), threads=THREADS):
        width, bag, ids, _ = case.labels.values()
        case.figures = beside_fbgemm(session, Model(CRITEO_ROWS, width, bag), ids, turns=3 if bag == 1 else 1)


def mixed(session: Session) -> None:
    for case in session.cases("mixed", ids=("Zipf",), threads=THREADS):
        case.figures = beside_fbgemm(session, MIXED, case.labels["ids"], turns=11)


def million_rows(session: Session) -> None:
    for case in session.cases("million", ids=("uniform", "Zipf"), threads=THREADS):
        case.figures = beside_fbgemm(session, MILLION_ROWS, case.labels["ids"], turns=5)

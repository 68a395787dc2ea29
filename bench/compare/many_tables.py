"""A collection beside FBGEMM's table-batched operators."""

import functools
import importlib
from collections.abc import Callable

import torch
from lookups import BAG_LENGTHS, THREADS, WIDTHS
from session import Session
from timing import Contestant, medians
from workload import Batch, Table, fixed_offsets, id_stream, joined

# The distinct values of the 26 categorical features in Criteo's Kaggle log, hashed into at most 500,000 rows.
CRITEO_ROWS = [
    min(rows, 500_000)
    for rows in (
        *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
        *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
    )
]
BATCH = 2048
LEARNING_RATE = 0.01


class Stack:
    """Tables of one width in one buffer, described by FBGEMM's arrays."""

    def __init__(self, session: Session, memory: str, rows: list[int], dim: int) -> None:
        self.embedbag = session.embedbag
        self.rows = rows
        self.table: Table = session.table(memory, "f32", sum(rows), dim)
        self.hash_size_cumsum = torch.tensor([0, *rows]).cumsum(0)
        self.weights_offsets = self.hash_size_cumsum[:-1] * dim
        self.d_offsets = torch.arange(len(rows) + 1, dtype=torch.int32) * dim
        self.total_dim = len(rows) * dim
        self.momentum = torch.zeros(sum(rows))

    def bags(self, distribution: str, samples: int, length: int) -> Batch:
        ids = [id_stream(distribution, rows, 1 << 19).take(samples * length) for rows in self.rows]
        return Batch(joined(ids), fixed_offsets(len(self.rows) * samples, length))

    def fbgemm_lookup(self, batch: Batch) -> Callable[[], torch.Tensor]:
        arrays = self.weights_offsets, self.d_offsets, self.total_dim, self.hash_size_cumsum
        forward = torch.ops.fbgemm.split_embedding_codegen_forward_cpu.default
        return functools.partial(forward, self.table.data.view(-1), *arrays, batch.ids, batch.offsets, 0, None, 0)

    def fbgemm_update(self, batch: Batch, d_out: torch.Tensor) -> Callable[[], object]:
        on_host = torch.full((len(self.rows),), 3, dtype=torch.int32)
        return functools.partial(
            torch.ops.fbgemm.split_embedding_backward_codegen_rowwise_adagrad_cpu.default,
            *(d_out, self.table.data.view(-1), on_host, self.weights_offsets, self.d_offsets, self.table.dim),
            *(self.hash_size_cumsum, sum(self.rows).bit_length(), batch.ids, batch.offsets, 0, None, False),
            *(self.momentum, on_host, self.hash_size_cumsum[:-1], torch.tensor(LEARNING_RATE), 1e-8),
        )

    def start_embedbag(self) -> None:
        """Makes this the collection that embedbag's calls work on, with a new optimizer."""
        arrays = self.table.data, self.weights_offsets, self.d_offsets, self.hash_size_cumsum
        weights, *layout = (array.data_ptr() for array in arrays)
        self.embedbag.run("make_collection", weights, len(self.rows), *layout, LEARNING_RATE)

    def embedbag_lookup(self, batch: Batch, repeats: int = 1) -> Callable[[], torch.Tensor]:
        out = torch.empty(batch.size // len(self.rows), self.total_dim)
        return self.embedbag.prepare("collection_lookup", self.table, batch, out, repeats=repeats)

    def embedbag_update(self, batch: Batch, d_out: torch.Tensor) -> Callable[[], object]:
        return self.embedbag.prepare("collection_update", self.table, batch, d_out)


def require_same_step(stack: Stack, batch: Batch, d_out: torch.Tensor) -> None:
    torch.testing.assert_close(stack.embedbag_lookup(batch)(), stack.fbgemm_lookup(batch)(), rtol=1e-4, atol=1e-4)
    touched = (batch.ids.view(len(stack.rows), -1) + stack.hash_size_cumsum[:-1, None])[:, :BATCH].flatten()
    before = stack.table.data[touched]
    after = []
    for update in stack.fbgemm_update, stack.embedbag_update:
        update(batch, d_out)()
        after.append(stack.table.data[touched])
        stack.table.data[touched] = before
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


def criteo(session: Session) -> None:
    importlib.import_module("fbgemm_gpu")  # registers the operators
    for case in session.cases("tables", width=WIDTHS, bag=BAG_LENGTHS, ids=("uniform", "Zipf"), threads=THREADS):
        width, bag, ids, _ = case.labels.values()
        stack = Stack(session, "ordinary", CRITEO_ROWS, width)
        stack.start_embedbag()
        batches = functools.partial(stack.bags, ids, BATCH, bag)
        d_out = torch.rand(BATCH, stack.total_dim)
        require_same_step(stack, batches(), d_out)
        turns, calls = (3, 3) if bag == 1 else (1, 3)
        case.figures = medians(contestants(stack, batches, d_out), len(CRITEO_ROWS) * BATCH * bag, turns, calls)

"""The mixed-width model in q8, beside FBGEMM's table-batched operator for inference (IntNBit)."""

import functools
import importlib
from collections.abc import Callable

import torch
from lookups import THREADS
from many_tables import MIXED
from session import Session
from stack import Model, starts_of
from timing import Contestant, medians
from workload import NO_BAGS, Arena, Batch, Table

BATCH = 128
REQUESTS = 200
LINE_BYTES = 64
# FBGEMM pads its rows to a multiple of so many bytes. Which is faster depends on the machine.
ROW_ALIGNMENTS = (1, 16)

Lookup = Callable[[Batch], Callable[[], torch.Tensor]]


def padded(size: int, multiple: int) -> int:
    return size + -size % multiple


def scale_and_bias(table: Table) -> torch.Tensor:
    return table.data[:, table.dim :].view(torch.float32)


class EmbedbagTables:
    """Scales and biases are rounded to f16, so that FBGEMM's copy can hold the same values."""

    def __init__(self, session: Session, model: Model) -> None:
        self.embedbag = session.embedbag
        self.model = model
        shapes = list(zip(model.rows, model.widths, strict=True))
        sizes = [padded(rows * (width + 8), LINE_BYTES) for rows, width in shapes]
        parts = torch.empty(sum(sizes), dtype=torch.uint8).split(sizes)
        self.tables = [Arena(part).table("q8", *shape) for part, shape in zip(parts, shapes, strict=True)]
        for table in self.tables:
            scale_and_bias(table).copy_(scale_and_bias(table).half())
        arrays = torch.tensor([[table.data.data_ptr() for table in self.tables], model.rows, model.widths])
        self.embedbag.run("make_q8_collection", len(self.tables), *(array.data_ptr() for array in arrays))

    def lookup(self, batch: Batch, out: torch.Tensor | None = None, repeats: int = 1) -> Callable[[], torch.Tensor]:
        out = self.model.empty_output(batch) if out is None else out
        return self.embedbag.prepare("q8_collection_lookup", self.tables[0], batch, out, repeats=repeats)


class FbgemmTables:
    """A copy in FBGEMM's format: a row has its scale and bias as f16, then the codes, then padding."""

    def __init__(self, source: EmbedbagTables, row_alignment: int) -> None:
        model = source.model
        strides = [padded(4 + width, row_alignment) for width in model.widths]
        sizes = [padded(rows * stride, LINE_BYTES) for rows, stride in zip(model.rows, strides, strict=True)]
        weights = torch.zeros(sum(sizes), dtype=torch.uint8)
        for part, stride, table in zip(weights.split(sizes), strides, source.tables, strict=True):
            rows = part[: len(table.data) * stride].view(-1, stride)
            rows[:, :4] = scale_and_bias(table).half().view(torch.uint8)
            rows[:, 4 : 4 + table.dim] = table.data[:, : table.dim]
        on_host = torch.full((len(sizes),), 3, dtype=torch.int32)
        as_int8 = torch.full((len(sizes),), 2, dtype=torch.uint8)
        widest_by_type = 0, 0, max(model.widths), 0, 0
        self.row_alignment = row_alignment
        self.arguments = (
            *(weights, torch.empty(0, dtype=torch.uint8), on_host, starts_of(sizes)[:-1], as_int8),
            *(model.d_offsets, model.total_width, *widest_by_type),
        )

    def lookup(self, batch: Batch, empty: bool = False) -> Callable[[], torch.Tensor]:
        """The bare operator, without the module's pass that checks bounds. In inference mode it skips autograd too."""
        batch = NO_BAGS if empty else batch
        operator = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default
        sum_pooling, f32_output = 0, 0
        options = sum_pooling, None, f32_output, None, None, self.row_alignment
        return functools.partial(operator, *self.arguments, batch.ids, batch.offsets, *options)


def on_batches(lookup: Lookup) -> Contestant:
    return lambda: lookup(MIXED.bags("Zipf", BATCH))


@functools.cache
def both_sides(session: Session) -> tuple[FbgemmTables, EmbedbagTables]:
    """Each side has its own copy in ordinary pages. FBGEMM's has the row alignment that is faster in a trial."""
    importlib.import_module("fbgemm_gpu")  # registers the operators
    ours = EmbedbagTables(session, MIXED)
    copies = {str(alignment): FbgemmTables(ours, alignment) for alignment in ROW_ALIGNMENTS}
    times = medians({name: on_batches(copy.lookup) for name, copy in copies.items()}, 1, turns=9)
    return copies[min(times, key=times.__getitem__)], ours


def require_same_output(theirs: FbgemmTables, ours: EmbedbagTables, batch: Batch) -> None:
    torch.testing.assert_close(ours.lookup(batch)(), theirs.lookup(batch)(), rtol=1e-4, atol=1e-4)


@torch.inference_mode()
def small_batch(session: Session) -> None:
    for case in session.cases("serving", batch=(BATCH,), threads=THREADS):
        theirs, ours = both_sides(session)
        require_same_output(theirs, ours, MIXED.bags("Zipf", BATCH))
        contestants = {"FBGEMM": on_batches(theirs.lookup), "embedbag": on_batches(ours.lookup)}
        case.figures = medians(contestants, BATCH * sum(MIXED.lengths), turns=25, calls=5)


def on_requests(lookup: Lookup) -> Contestant:
    """One request is too short to time, so a call makes many, each with its own ids."""

    def prepare() -> Callable[[], None]:
        requests = [lookup(sample) for sample in MIXED.single_samples("Zipf", REQUESTS)]

        def serve() -> None:
            for request in requests:
                request()

        return serve

    return prepare


@torch.inference_mode()
def one_sample(session: Session) -> None:
    """Nanoseconds for a request of one sample. Each request is one call from Python, with its arguments ready.

    FBGEMM's time includes PyTorch's parsing of 20 arguments, its dispatcher and a new output tensor. embedbag's
    includes a Python function and a ctypes call, which cost much less, and it reuses one output. So each side's empty
    call is timed too, and the summary subtracts it. FBGEMM's is the operator on no samples, which returns once it has
    made the output. embedbag's returns before it enters the library, so all of the library's checks count against it.
    """
    for case in session.cases("sample", batch=(1,)):
        theirs, ours = both_sides(session)
        samples = MIXED.single_samples("Zipf", 8)
        for sample in samples:
            require_same_output(theirs, ours, sample)
        out = MIXED.empty_output(samples[0])
        lookups: dict[str, Lookup] = {
            "FBGEMM": theirs.lookup,
            "embedbag": functools.partial(ours.lookup, out=out),
            "FBGEMM, empty call": functools.partial(theirs.lookup, empty=True),
            "embedbag, empty call": functools.partial(ours.lookup, out=out, repeats=0),
        }
        case.figures = medians({name: on_requests(lookup) for name, lookup in lookups.items()}, REQUESTS, turns=15)

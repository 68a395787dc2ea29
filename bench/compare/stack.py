"""Many tables with a feature each: their shapes, their batches, and both sides' calls on them in f32."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from session import Session
from workload import Batch, IdStream, id_stream, joined

LEARNING_RATE = 0.01


def starts_of(sizes: Sequence[int]) -> torch.Tensor:
    """Where each part starts when they lie back to back, and then where the last one ends."""
    return torch.tensor([0, *sizes]).cumsum(0)


class Model:
    """Each table's rows and width, and the length of its feature's bags. One number stands for all tables."""

    def __init__(self, rows: Sequence[int], widths: Sequence[int] | int, lengths: Sequence[int] | int) -> None:
        self.rows = rows
        self.widths = [widths] * len(rows) if isinstance(widths, int) else widths
        self.lengths = [lengths] * len(rows) if isinstance(lengths, int) else lengths
        self.total_width = sum(self.widths)
        self.d_offsets = starts_of(self.widths).int()

    def streams(self, distribution: str) -> list[tuple[IdStream, int]]:
        """Long bags get a longer stream, or the same few batches would come round again."""
        features = zip(self.rows, self.lengths, strict=True)
        return [(id_stream(distribution, rows, max(1 << 19, length << 15)), length) for rows, length in features]

    def offsets(self, samples: int) -> torch.Tensor:
        return torch.from_numpy(np.concatenate([[0], np.repeat(self.lengths, samples).cumsum()]))

    def bags(self, distribution: str, samples: int) -> Batch:
        ids = [stream.take(samples * length) for stream, length in self.streams(distribution)]
        return Batch(joined(ids), self.offsets(samples))

    def single_samples(self, distribution: str, count: int) -> list[Batch]:
        """So many batches of one sample, drawn at once because that is quicker."""
        ids = [stream.take(count * length).view(count, length) for stream, length in self.streams(distribution)]
        offsets = self.offsets(1)
        return [Batch(sample, offsets) for sample in torch.cat(ids, dim=1)]

    def empty_output(self, batch: Batch) -> torch.Tensor:
        return torch.empty(batch.size // len(self.rows), self.total_width)


class Stack:
    """A model's tables in f32, back to back in one buffer that both sides use, described by FBGEMM's arrays."""

    def __init__(self, session: Session, model: Model) -> None:
        self.embedbag = session.embedbag
        self.model = model
        sizes = [rows * width for rows, width in zip(model.rows, model.widths, strict=True)]
        common_width = math.gcd(*model.widths)
        self.buffer = session.table("ordinary", "f32", sum(sizes) // common_width, common_width)
        self.weights = self.buffer.data.view(-1)
        self.tables = [part.view(rows, -1) for part, rows in zip(self.weights.split(sizes), model.rows, strict=True)]
        self.weights_offsets = starts_of(sizes)[:-1]
        self.hash_size_cumsum = starts_of(model.rows)
        self.momentum = torch.zeros(sum(model.rows))

    def fbgemm_lookup(self, batch: Batch) -> Callable[[], torch.Tensor]:
        arrays = self.weights_offsets, self.model.d_offsets, self.model.total_width, self.hash_size_cumsum
        forward = torch.ops.fbgemm.split_embedding_codegen_forward_cpu.default
        return functools.partial(forward, self.weights, *arrays, batch.ids, batch.offsets, 0, None, 0)

    def fbgemm_update(self, batch: Batch, d_out: torch.Tensor) -> Callable[[], object]:
        on_host = torch.full((len(self.tables),), 3, dtype=torch.int32)
        return functools.partial(
            torch.ops.fbgemm.split_embedding_backward_codegen_rowwise_adagrad_cpu.default,
            *(d_out, self.weights, on_host, self.weights_offsets, self.model.d_offsets, max(self.model.widths)),
            *(self.hash_size_cumsum, sum(self.model.rows).bit_length(), batch.ids, batch.offsets, 0, None, False),
            *(self.momentum, on_host, self.hash_size_cumsum[:-1], torch.tensor(LEARNING_RATE), 1e-8),
        )

    def start_embedbag(self) -> None:
        """Makes this the collection that embedbag's calls work on, with a new optimizer."""
        layout = (array.data_ptr() for array in (self.weights_offsets, self.model.d_offsets, self.hash_size_cumsum))
        weights = self.weights.data_ptr(), len(self.weights)
        self.embedbag.run("make_collection", *weights, len(self.tables), *layout, LEARNING_RATE)

    def embedbag_lookup(self, batch: Batch, repeats: int = 1) -> Callable[[], torch.Tensor]:
        out = self.model.empty_output(batch)
        return self.embedbag.prepare("collection_lookup", self.buffer, batch, out, repeats=repeats)

    def embedbag_update(self, batch: Batch, d_out: torch.Tensor) -> Callable[[], object]:
        return self.embedbag.prepare("collection_update", self.buffer, batch, d_out)

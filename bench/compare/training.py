"""Fused updates beside PyTorch's sparse backward and optimizer step."""

from collections.abc import Callable

import torch
from lookups import BAG_LENGTHS, ID_KINDS, THREADS, WIDTHS, Batches, batches_of
from session import Session
from timing import Contestant, medians
from workload import NO_BAGS, Batch, Table, fixed_offsets

IDS_PER_STEP = 40_960
LEARNING_RATE = 0.01
PEERS = {"SGD": torch.optim.SGD, "Adagrad": torch.optim.Adagrad, "Adam": torch.optim.SparseAdam}


def gradient_for(table: Table, bags: int) -> torch.Tensor:
    """Positive, so that no row's sum is near zero, where the optimizers' epsilons would matter."""
    return table.empty_output(bags).uniform_(0.5, 1.5)


class PyTorchTrainer:
    def __init__(self, optimizer: str, table: Table) -> None:
        self.weight = torch.nn.Parameter(table.data)
        self.optimizer = PEERS[optimizer]([self.weight], lr=LEARNING_RATE)

    def prepare(self, batch: Batch, d_out: torch.Tensor) -> Callable[[], object]:
        self.optimizer.zero_grad()
        out = torch.nn.functional.embedding_bag(
            batch.ids, self.weight, batch.offsets, mode="sum", sparse=True, include_last_offset=True
        )

        def step() -> None:
            out.backward(d_out)
            self.optimizer.step()

        return step


class EmbedbagTrainer:
    def __init__(self, session: Session, optimizer: str, table: Table) -> None:
        self.embedbag = session.embedbag
        self.table = table
        call = self.embedbag.describe(table, NO_BAGS, table.empty_output(0))
        self.embedbag.run("start_training", call, optimizer.encode(), LEARNING_RATE)

    def prepare(self, batch: Batch, d_out: torch.Tensor, repeats: int = 1) -> Callable[[], object]:
        # The lookup leaves rows in the caches, as the peer's does.
        self.embedbag.prepare("sum_lookup", self.table, batch, self.table.empty_output(batch.size))()
        return self.embedbag.prepare("backward_update", self.table, batch, d_out, repeats=repeats)


Trainer = PyTorchTrainer | EmbedbagTrainer


def contestant(trainer: Trainer, batches: Batches, d_out: torch.Tensor) -> Contestant:
    return lambda: trainer.prepare(batches(), d_out)


def require_same_steps(trainers: dict[str, Trainer], table: Table, batch: Batch) -> None:
    """Two steps of each new optimizer, from the same rows."""
    if table.layout == "f16":
        # PyTorch rounds to f16 after each repeat of an id, so compare on ids without repeats.
        distinct = batch.ids.unique()
        batch = Batch(distinct, fixed_offsets(len(distinct), 1))
    gradients = [gradient_for(table, batch.size) for _ in range(2)]
    before = table.data[batch.ids]
    after = []
    for trainer in trainers.values():
        for d_out in gradients:
            trainer.prepare(batch, d_out)()
        after.append(table.data[batch.ids])
        table.data[batch.ids] = before
    torch.testing.assert_close(after[0], after[1], rtol=2e-3, atol=2e-3 if table.layout == "f16" else 1e-5)


def steps(session: Session, optimizer: str, layouts: tuple[str, ...]) -> None:
    shape = None
    for case in session.cases(
        optimizer.lower(), layout=layouts, width=WIDTHS, ids=tuple(ID_KINDS), bag=BAG_LENGTHS, threads=THREADS
    ):
        layout, width, ids, bag, _ = case.labels.values()
        batches = batches_of(ids, bag, IDS_PER_STEP)
        # Optimizer state takes seconds to make, so it serves all the cases of a table.
        if shape != (layout, ID_KINDS[ids][0], width):
            shape = layout, ID_KINDS[ids][0], width
            table = session.table("ordinary", *shape)
            trainers: dict[str, Trainer] = {}
            trainers["PyTorch"] = PyTorchTrainer(optimizer, table)
            trainers["embedbag"] = EmbedbagTrainer(session, optimizer, table)
            require_same_steps(trainers, table, batches_of(ids, 20, IDS_PER_STEP)())
        d_out = gradient_for(table, IDS_PER_STEP // bag) / 1024
        contestants = {name: contestant(trainer, batches, d_out) for name, trainer in trainers.items()}
        case.figures = medians(contestants, IDS_PER_STEP, turns=2)


def sgd(session: Session) -> None:
    steps(session, "SGD", ("f32", "f16"))


def adagrad(session: Session) -> None:
    steps(session, "Adagrad", ("f32",))


def adam(session: Session) -> None:
    steps(session, "Adam", ("f32",))

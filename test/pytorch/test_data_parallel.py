"""DistributedDataParallel, in two processes."""

import contextlib
import datetime
import os

import embedbag_torch as eb
import pytest
import torch
from torch import distributed
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close
from twins import ROWS, Net, assert_alike, copy_of_state


def train_on_halves(rank, kind, training=True, syncs_last=True, **options):
    ours, theirs = Net(kind).train(training), Net("torch")
    parallel = DistributedDataParallel(ours, **options)
    optimizers = eb.Adagrad(ours.parameters(), 0.1, eps=0.01), torch.optim.Adagrad(theirs.parameters(), 0.1, eps=0.01)
    torch.manual_seed(3)
    for _ in range(4):
        for is_last in False, True:
            ids = torch.randint(ROWS, (2, 4, 3))
            with contextlib.nullcontext() if is_last or not syncs_last else parallel.no_sync():
                parallel(ids[rank]).backward()
            theirs(ids.flatten(0, 1)).backward()
        assert_close(
            eb.clip_grad_norm_(ours.parameters(), 0.5), torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        )
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_alike(ours, theirs)


def keep_evicting_tables_the_same(rank):
    torch.manual_seed(rank)
    dynamic = eb.Dynamic("evict_least_recent", admit_after=2)
    tables = eb.EmbeddingBagCollection([eb.Table("ads", 12, 3, dynamic=dynamic), eb.Table("hours", 30, 2)], sparse=True)
    parallel, optimizer = DistributedDataParallel(tables), eb.Adam(tables.parameters(), 0.1)
    ads = tables.embedding_bags["ads"]
    for step in range(12):
        if step == 5 or (step == 8 and rank == 1):
            ads.erase(ads.entries()["keys"][:3])
        count = 0 if step == 3 and rank == 0 else 5
        parallel(torch.randint(30, (count + 1,)), torch.tensor([count, 1])).sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        states = [None, None]
        distributed.all_gather_object(states, copy_of_state(tables))
        assert_close(*states, rtol=0, atol=0)
    assert ads.counters()["evictions"] > 0


class Sometimes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = eb.EmbeddingCollection([eb.Table("ads", 9, 1, dynamic=eb.Dynamic(), init_std=0)])
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def forward(self, uses_it):
        rows = self.tables(torch.tensor([5]), torch.tensor([1]))["ads"]
        return self.bias + rows if uses_it else self.bias * 1


def use_a_table_in_one_process(rank):
    model = Sometimes()
    ads = model.tables.embeddings["ads"]
    if rank == 0:
        ads.assign(torch.tensor([5]), torch.tensor([[3.0]]))
    parallel, optimizer = DistributedDataParallel(model, find_unused_parameters=True), eb.SGD(model.parameters(), 1)
    with torch.no_grad():
        assert parallel(True) == 3
    for _ in range(2):
        parallel(rank == 1).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert ads.entries()["weight"] == 2
    parallel(True).backward()
    with pytest.raises(ValueError, match="DistributedDataParallel"):
        distributed.all_reduce(ads.weight.grad)


def refuse_a_step_in_one_process():
    model = Net("dynamic")
    parallel, optimizer = DistributedDataParallel(model), ZeroRedundancyOptimizer(model.parameters(), eb.SGD, lr=0.1)
    ids = torch.zeros(1, 1, dtype=torch.int64)
    parallel(ids).backward()
    optimizer.step()
    with pytest.raises(ValueError, match="only some processes have stepped"):
        parallel(ids)


def run(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    distributed.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    for kind in "static", "dynamic":
        views = {"gradient_as_bucket_view": True}
        for options in {}, views, {**views, "syncs_last": False}, {"find_unused_parameters": True}, {"training": False}:
            train_on_halves(rank, kind, **options)
        fused = DistributedDataParallel(Net(kind, optimizer=eb.SGD()))
        for model in fused, torch.compile(fused, backend="aot_eager"):
            with pytest.raises(ValueError, match="ordinary loop"):
                model(torch.zeros(1, 1, dtype=torch.int64))
    use_a_table_in_one_process(rank)
    keep_evicting_tables_the_same(rank)
    refuse_a_step_in_one_process()
    distributed.destroy_process_group()


def test_two_processes_train_as_one(tmp_path):
    torch.multiprocessing.spawn(run, (tmp_path / "store",), nprocs=2)

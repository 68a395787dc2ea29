"""PyTorch's tensors as arguments, and a PyTorch trainer as the publisher."""

import gc
import logging
import queue
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import embedbag as eb
import numpy as np
import pytest
from common import assert_close, run_python

torch = pytest.importorskip("torch")
embedbag_torch = pytest.importorskip("embedbag_torch")


class Trainer:
    """Every value of a version, in rows, tensors and metadata, is one number."""

    def __init__(self, folder: Path, value: int = 0) -> None:
        self.tables = embedbag_torch.EmbeddingBagCollection([embedbag_torch.Table("items", 20, 4)])
        self.publisher, self.value = self.tables.publisher(folder, deltas_per_snapshot=5), value - 1
        self.step()

    def step(self) -> None:
        self.value += 1
        self.tables.embedding_bags["items"].weight.data.fill_(self.value)
        self.publisher.publish({"dense": torch.full((2, 3), self.value)}, {"value": str(self.value)})


def value_of(model: eb.Model) -> int:
    with model.pin() as pinned:
        value = int(pinned.metadata["value"])
        assert np.all(pinned.lookup([3]) == value) and np.all(pinned.tables["items"].lookup([4]) == value)
        assert pinned.tensors["dense"].tolist() == [[value] * 3] * 2
        return value


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_a_table_reads_a_parameter_in_place(dtype: str) -> None:
    weight = torch.nn.Parameter(torch.randn(30, 8).to(getattr(torch, dtype)))
    table, queries = eb.Table(weight), torch.randn(2, 8, requires_grad=True).bfloat16()
    for _ in range(2):
        expected = (queries.double() @ weight.double().T).detach().topk(3)
        assert_close(table.top_k(queries, 3).scores, expected.values.numpy())
        assert np.array_equal(table.lookup(torch.tensor([29, 1])), weight.detach().float()[[29, 1]].numpy())
        weight.data = torch.randn(40, 8).to(weight.dtype)
    assert table.rows == 40 and table.data.ctypes.data == weight.data_ptr()


def test_a_call_leaves_a_tensor_resizable() -> None:
    weight = torch.ones(2, 4)
    table = eb.Table(weight)
    table.lookup([1])
    weight.resize_(100_000, 4).fill_(2)
    assert table.lookup([99_999]).tolist() == [[2] * 4]
    with pytest.raises(eb.BadType, match="CPU"):
        eb.Table(weight.to("meta"))


@pytest.mark.parametrize(("layout", "name"), [("q8", "byte"), ("q4", "4bit"), ("q2", "2bit")])
def test_quantised_rows_are_pytorchs(layout: str, name: str) -> None:
    weight = torch.randn(50, 16)
    theirs = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(weight)
    assert np.array_equal(eb.convert(weight, layout).data, theirs.numpy())
    assert eb.Table(theirs, layout).dim == 16


@pytest.mark.parametrize(("dtype", "bits"), [("bfloat16", 16), ("float8_e4m3fn", 8), ("float8_e5m2", 8)])
def test_every_narrow_float_is_widened_exactly(tmp_path: Path, dtype: str, bits: int) -> None:
    every = torch.arange(2**bits).to(getattr(torch, f"int{bits}")).view(getattr(torch, dtype))
    eb.save(tmp_path / "narrow", {"every": every.reshape(2, 2, -1), "one": every[60]})
    tensors = eb.open(tmp_path / "narrow").tensors
    assert tensors["every"].dtype == np.float32 and tensors["one"].shape == ()
    np.testing.assert_array_equal(tensors["every"].ravel(), every.float().numpy())


def test_both_packages_raise_the_same_errors() -> None:
    with pytest.raises(eb.BadId):
        embedbag_torch.Embedding(2, 2)(torch.tensor([2]))


def test_a_trainer_checks_what_it_published(tmp_path: Path) -> None:
    specs = [embedbag_torch.Table("items", 20, 4, mode="mean")]
    specs.append(embedbag_torch.Table("ads", 100, 8, dynamic=embedbag_torch.Dynamic()))
    tables = embedbag_torch.EmbeddingBagCollection(specs)
    values, lengths = torch.tensor([7, 8, 9, -(2**60)]), torch.tensor([2, 1, 1, 0])
    expected = tables(values, lengths).detach().numpy()
    tables.publisher(tmp_path).publish()
    with eb.follow(tmp_path) as model:
        assert_close(model.lookup(eb.Bags(values, lengths=lengths)), expected)
        ads = model.tables["ads"]
        assert ads.is_dynamic and ads.top_k(np.ones((1, 8)), 2).ids.tolist() == [[-(2**60), -1]]


@pytest.mark.parametrize("samples", [1, 2])
@pytest.mark.parametrize(("padding_idx", "item"), [(0, 0), (-1, 19)])
def test_a_server_skips_the_trainers_padding(tmp_path: Path, samples: int, padding_idx: int, item: int) -> None:
    specs = [embedbag_torch.Table("items", 20, 4, mode="mean")]
    specs.append(embedbag_torch.Table("ads", 100, 8, mode="mean", dynamic=embedbag_torch.Dynamic()))
    tables = embedbag_torch.EmbeddingBagCollection(specs, padding_idx=padding_idx)
    tables.embedding_bags["ads"].assign(torch.tensor([padding_idx]), torch.ones(1, 8))
    values = torch.tensor([7, item] * samples + [padding_idx, 9] * samples)
    lengths = torch.full((2 * samples,), 2)
    expected = tables(values, lengths).detach().numpy()
    tables.publisher(tmp_path).publish()
    with eb.follow(tmp_path) as model:
        assert [feature.padding_id for feature in model.features.values()] == [item, padding_idx]
        assert np.array_equal(model.lookup(eb.Bags(values, lengths=lengths)), expected)


def test_an_unpooled_static_table_publishes_no_padding_since_it_reads_that_row(tmp_path: Path) -> None:
    specs = [embedbag_torch.Table("items", 20, 4), embedbag_torch.Table("ads", 9, 4, dynamic=embedbag_torch.Dynamic())]
    embedbag_torch.EmbeddingCollection(specs, padding_idx=3).publish_snapshot(tmp_path / "snapshot")
    assert [feature.padding_id for feature in eb.open(tmp_path / "snapshot").features.values()] == [None, 3]


def test_catch_up_says_what_happened(tmp_path: Path, caplog: Any) -> None:
    trainer, news = Trainer(tmp_path), list[eb.Progress]()
    model = eb.follow(tmp_path, interval=None, on_progress=news.append)
    assert not model.catch_up().is_news and not news
    before = set(tmp_path.iterdir())
    trainer.step()
    (delta,) = set(tmp_path.iterdir()) - before
    delta.write_bytes(delta.read_bytes()[:-1])
    assert [model.catch_up().problem for _ in range(2)] == ["damaged_file"] * 2 and value_of(model) == 0
    assert [record.levelno for record in caplog.records] == [logging.WARNING] and delta.name in caplog.text
    Trainer(tmp_path, 100).step()
    progress = model.catch_up()
    assert (progress.new_run, progress.loaded_snapshot, progress.is_current, progress.converted) == (1, 1, 1, 0)
    assert (progress.sequence, progress.version, progress.deltas_applied) == (model.sequence, 1, 1)
    assert value_of(model) == 101 and len(news) == 2


def test_a_kept_array_stops_no_delta(tmp_path: Path) -> None:
    trainer, model = Trainer(tmp_path), eb.follow(tmp_path, interval=None)
    with model.pin() as pinned, model.pin() as again:
        dense, table = pinned.tensors["dense"], pinned.tables["items"]
        assert np.shares_memory(dense, again.tensors["dense"])
    for _ in range(3):
        trainer.step()
        assert model.catch_up().deltas_applied == 1 and value_of(model) == trainer.value
    with pytest.raises(eb.BadValue, match="closed"):
        table.lookup([1])
    model.close()
    assert np.all(dense == 0)


def test_two_snapshots_of_one_version_keep_their_own_tensors(tmp_path: Path) -> None:
    tables = embedbag_torch.EmbeddingBagCollection([embedbag_torch.Table("items", 2, 4)])
    tables.publish_snapshot(tmp_path / "snapshot", tensors={"dense": torch.tensor([0])})
    model = eb.open(tmp_path / "snapshot")
    for value in range(1, 10):
        tables.publish_snapshot(tmp_path / "snapshot", tensors={"dense": torch.tensor([value])})
        model.load_snapshot(tmp_path / "snapshot")
        if value % 2 == 1:  # The tensor is then likely to have the address of the one before last.
            with model.pin() as pinned:
                assert (pinned.version, pinned.tensors["dense"].tolist()) == (0, [value])


def test_threads_see_whole_versions_while_a_trainer_restarts(tmp_path: Path) -> None:
    def serve(model: eb.Model) -> int:
        seen, deadline = [0], time.monotonic() + 60
        while seen[-1] < 120 and time.monotonic() < deadline:
            seen.append(value_of(model))
        return seen[-1]

    with ThreadPoolExecutor(4) as pool:
        waiting = pool.submit(eb.follow, tmp_path / "live", interval=0.001, wait=60)
        trainer = Trainer(tmp_path / "live")
        servers = [pool.submit(serve, waiting.result()) for _ in range(3)]
        for step in range(41):
            if step == 20:
                trainer = Trainer(tmp_path / "live", 100)
            else:
                trainer.step()
    assert [server.result() for server in servers] == [120] * 3
    waiting.result().close()


def following_threads() -> int:
    return sum(thread.name == "embedbag follower" for thread in threading.enumerate())


def test_the_thread_survives_trouble_and_ends_with_its_model(tmp_path: Path, caplog: Any) -> None:
    def fail(progress: eb.Progress) -> None:
        news.put(progress.problem)
        raise ZeroDivisionError

    trainer, news = Trainer(tmp_path / "live"), queue.Queue[str | None]()
    model = eb.follow(tmp_path / "live", interval=0.001, on_progress=fail)
    shutil.move(tmp_path / "live", tmp_path / "away")
    assert news.get(timeout=60) == "missing_folder"
    shutil.move(tmp_path / "away", tmp_path / "live")
    trainer.step()
    while value_of(model) != 1:
        news.get(timeout=60)
    model.close()
    assert "ZeroDivisionError" in caplog.text and following_threads() == 0
    table = eb.follow(tmp_path / "live", interval=1000).tables["items"]
    gc.collect()
    assert following_threads() == 1
    del table
    assert following_threads() == 0


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_forked_child_keeps_following_and_both_exit(tmp_path: Path, is_pinned: bool) -> None:
    trainer = Trainer(tmp_path / "next")
    shutil.copytree(tmp_path / "next", tmp_path / "live")
    trainer.step()
    program = """
        import logging, os, shutil, sys, time, embedbag
        os.chdir(sys.argv[1])
        model = embedbag.follow("live", interval=0.001)
        table = model.tables["items"]
        pinned = sys.argv[2] == "True" and model.pin()  # It is never closed, so the parent's thread waits for it.
        if pinned:
            logging.disable(logging.WARNING)  # After a second, that thread reports the pin.
        if os.fork() == 0:
            for name in set(os.listdir("next")) - set(os.listdir("live")):
                os.link(f"next/{name}", f"live/{name}")
            os.chdir("/")
            while model.version != 1:
                time.sleep(0.001)
            print(table.lookup([1])[0, 0])
        else:
            assert os.wait()[1] == 0
    """
    assert run_python(program, tmp_path, is_pinned) == "1.0\n"

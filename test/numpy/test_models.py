"""Opening files, looking up all features, and what stays valid after a close."""

import gc
import re
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import embedbag as eb
import numpy as np
import pytest
from common import DELTA, SNAPSHOT, assert_close, normal, pooled, run_python

ITEMS, SHOPS, DENSE = normal(100, 8), normal(10, 3), normal(2, 3, 4)
FEATURES = [eb.Feature("history", "items", "mean"), eb.Feature("shop", "shops"), eb.Feature("last", "items", "none", 2)]


@pytest.fixture
def path(tmp_path: Path) -> Path:
    eb.save(tmp_path / "model.safetensors", {"items": ITEMS, "shops": SHOPS, "dense": DENSE})
    return tmp_path / "model.safetensors"


def test_a_model_says_what_it_has(path: Path) -> None:
    model = eb.open(str(path), features=FEATURES, prefault=True)
    assert list(model.features.values()) == FEATURES
    assert model.columns == {"history": slice(0, 8), "shop": slice(8, 11), "last": slice(11, 27)}
    assert (model.total_width, model.version, model.sequence) == (27, 0, 0)
    assert list(model.tables) == ["items", "shops"] and list(model.tensors) == ["dense"]
    assert "shops" in model.tables and "dense" not in model.tables and 1 not in model.tensors
    assert eb.open(path, convert_to="q4").tables["items"].layout == "q4"


def test_a_feature_skips_its_padding_id(path: Path) -> None:
    features = [eb.Feature("history", "items", "mean", padding_id=-1), eb.Feature("shop", "shops", padding_id=0)]
    model = eb.open(path, features=features)
    assert list(model.features.values()) == features
    assert_close(model.lookup({"history": [[4, -1]], "shop": [[0, 2]]}), [[*ITEMS[4], *SHOPS[2]]])
    with pytest.raises(eb.BadValue, match=r'"shop".*padding_id is 0'):
        model.lookup(eb.Bags([4, 2], padding_id=-1))
    with pytest.raises(eb.BadValue, match="int64"):
        eb.open(path, features=[eb.Feature("shop", "shops", padding_id=2**63)])


def test_all_features_at_once(path: Path) -> None:
    model = eb.open(path, features=FEATURES)
    last = [[*ITEMS[5], *ITEMS[6]], [*ITEMS[7], *np.zeros(8)]]
    expected = np.hstack([pooled(ITEMS, [[1, 2, 3], []], "mean"), SHOPS[[9, 4]], last])
    flat = eb.Bags([1, 2, 3, 9, 4, 5, 6, 7], lengths=[3, 0, 1, 1, 2, 1])
    by_name = {"shop": np.int32([9, 4]), "last": [[5, 6], [7]], "history": [[1, 2, 3], []]}
    for batch in (flat, by_name, eb.Bags([[1, 2, 3], [], [9], [4], [5, 6], [7]])):
        assert_close(model.lookup(batch), expected)
    queries = normal(1, 27)
    scores = [ITEMS[1] @ queries[0, :8], SHOPS[2] @ queries[0, 8:11], ITEMS[3] @ queries[0, 11:19]]
    assert_close(model.lookup_dot([1, 2, 3], queries), scores)


REFUSED = [
    (eb.BadId, "shop", lambda model: model.lookup([1, 10, 1])),
    (eb.BadValue, "last", lambda model: model.lookup(eb.Bags([[1], [1], [1, 2, 3]]))),
    (eb.BadValue, "3 features", lambda model: model.lookup(eb.Bags([1, 2]))),
    (eb.BadValue, "row for each sample", lambda model: model.lookup([1, 2, 3, 4, 5, 6])),
    (eb.BadValue, "row for each sample", lambda model: model.lookup(np.ones((3, 3), int))),
    (eb.BadValue, "row for each sample", lambda model: model.lookup([[1, 2, 3]])),
    (eb.BadValue, "lacks.*last", lambda model: model.lookup({"history": [1], "shop": [1]})),
    (eb.BadValue, "no features.*x", lambda model: model.lookup({"history": [1], "shop": [1], "last": [1], "x": [1]})),
    (eb.BadValue, "2 samples", lambda model: model.lookup({"history": [1], "shop": [1, 2], "last": []})),
    (eb.BadValue, "each sample", lambda model: model.lookup({"history": 1, "shop": 1, "last": 1})),
    (eb.BadValue, "not live", lambda model: model.apply_delta(DELTA)),
    (KeyError, "other", lambda model: model.tensors["other"]),
    (ValueError, "read-only", lambda model: model.tensors["dense"].fill(0)),
    (ValueError, "WRITEABLE", lambda model: model.tensors["dense"].setflags(write=True)),
    (eb.BadValue, "pin", lambda _: eb.open(SNAPSHOT).tensors),
    (eb.BadValue, "delta", lambda _: eb.open(DELTA)),
    (eb.BadFile, None, lambda _: eb.open(b"")),
    (FileNotFoundError, "missing", lambda _: eb.open("missing")),
    (OSError, "missing", lambda _: eb.follow("missing\udcff", wait=0.1)),
    (eb.BadValue, "interval", lambda _: eb.follow("missing", interval=0)),
]


@pytest.mark.parametrize(("error", "words", "call"), REFUSED)
def test_bad_arguments(path: Path, error: type[Exception], words: str | None, call: Any) -> None:
    with pytest.raises(error, match=words):
        call(eb.open(path, features=FEATURES))


def test_damage_is_found(path: Path) -> None:
    contents = bytearray(path.read_bytes())
    contents[-1] ^= 1
    with pytest.raises(eb.BadFile, match="checksum"):
        eb.open(contents)
    assert len(eb.open(contents, verify=False).tables) == 2


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_opened_contents_may_be_dropped_or_changed(path: Path, kind: Any) -> None:
    eb.save(path, {"items": normal(100_000, 8)})  # So large that freeing it unmaps it.
    contents = bytearray(path.read_bytes())
    table = eb.open(kind(contents)).tables["items"]
    contents[:] = bytes(len(contents))
    del contents
    gc.collect()
    assert np.array_equal(table.lookup([99_999]), normal(100_000, 8)[-1:])


def test_arrays_and_pins_outlive_a_close(path: Path) -> None:
    with eb.open(path) as model:
        table, dense, pinned = model.tables["items"], model.tensors["dense"], model.pin()
    path.unlink()
    for call in (lambda: table.lookup([1]), lambda: model.tensors["dense"], model.pin):
        with pytest.raises(eb.BadValue, match="closed"):
            call()
    assert np.array_equal(pinned.tables["items"].lookup([1]), ITEMS[[1]])
    pinned.close()
    assert np.array_equal(dense, DENSE)


def test_a_close_during_other_threads_calls(path: Path) -> None:
    model, ids, started = eb.open(path), np.arange(100).repeat(2000)[None], threading.Barrier(5)
    table = model.tables["items"]
    expected = table.lookup(ids)

    def serve() -> None:
        started.wait()
        while True:
            assert np.array_equal(table.lookup(ids), expected)

    with ThreadPoolExecutor(4) as pool:
        servers = [pool.submit(serve) for _ in range(4)]
        started.wait()
        table.lookup(ids)
        model.close()
    assert all("closed" in str(server.exception()) for server in servers)


def test_a_call_releases_the_gil() -> None:
    program = """
        import sys, threading, embedbag, numpy
        table, ids = embedbag.Table(numpy.ones((1, 4), "f4")), embedbag.Bags([0])
        out, go, done = numpy.empty((1, 4), "f4"), threading.Event(), []
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: done.append(go.wait())).start()
        go.set()
        while not done:
            table.lookup(ids, out=out)
        print("the other thread ran")
    """
    assert run_python(program) == "the other thread ran\n"


def test_exit_during_a_daemon_threads_call() -> None:
    program = """
        import threading, time, embedbag, numpy
        def serve(table):
            while True:
                table.lookup([0], threads=2)
        for _ in range(4):
            threading.Thread(target=serve, args=[embedbag.Table(numpy.ones((1, 4), "f4"))], daemon=True).start()
        time.sleep(0.1)
    """
    assert run_python(program) == ""


def test_deltas_and_snapshots_by_hand() -> None:
    model = eb.open(SNAPSHOT.read_bytes())
    first, ids = model.version, dict.fromkeys(model.features, np.arange(3))
    before = model.lookup(ids)
    with model.pin() as pinned:
        with pytest.raises(eb.BadValue, match="pin"):
            model.apply_delta(DELTA)
        assert np.array_equal(pinned.lookup(ids, threads=2), before)
    with pytest.raises(eb.BadFile):
        model.apply_delta(DELTA.read_bytes()[:-1])
    model.apply_delta(DELTA)
    assert model.version == first + 1 and not np.array_equal(model.lookup(ids), before)
    with pytest.raises(eb.BadValue, match="in order"):
        model.apply_delta(DELTA.read_bytes())
    model.load_snapshot(SNAPSHOT)
    assert model.version == first and np.array_equal(model.lookup(ids), before)


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_forked_child_never_waits_for_its_parents_threads(is_pinned: bool) -> None:
    program = """
        import os, sys, embedbag
        from concurrent.futures import ThreadPoolExecutor
        model = embedbag.open(sys.argv[1])
        ids = [0] * len(model.features)
        before = model.lookup(ids, threads=2)
        pinned = sys.argv[3] == "True" and ThreadPoolExecutor(1).submit(model.pin).result()
        if os.fork() == 0:
            assert (model.lookup(ids, threads=2) == before).all() and (model.lookup(ids, threads=3) == before).all()
            try:
                model.apply_delta(sys.argv[2])
                print("applied")
            except embedbag.BadValue as error:
                print(error)
        else:
            assert os.wait()[1] == 0
    """
    assert ("open it again" if is_pinned else "applied") in run_python(program, SNAPSHOT, DELTA, is_pinned)


def test_torch_is_needed_only_by_its_own_package() -> None:
    program = """
        import sys, embedbag
        embedbag.Table([[1.0]]).lookup([0])
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            import embedbag_torch
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "needs PyTorch: pip install" in run_python(program)


def test_the_manuals_page_runs(tmp_path: Path, monkeypatch: Any) -> None:
    pytest.importorskip("torch")
    page = (Path(__file__).parents[2] / "docs" / "numpy.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert runpy.run_path("page.py")["logits"].shape == (2, 1)

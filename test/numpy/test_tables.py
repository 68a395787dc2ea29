"""Tables in arrays, and converting, saving and loading them."""

import pickle
from pathlib import Path
from typing import Any

import embedbag as eb
import numpy as np
import pytest
from common import FIXTURES, LAYOUTS, SNAPSHOT, normal


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::2, 1:6], np.s_[::-1], np.s_[:, ::2], np.s_[:1], np.s_[:, :1]])
def test_a_table_sees_its_arrays_current_values(tmp_path: Path, part: Any) -> None:
    rows = normal(10, 8)[part]
    table = eb.Table(rows)
    rows += 1
    assert np.shares_memory(table.data, rows)
    assert np.array_equal(table.lookup(np.arange(len(rows))), rows)
    assert np.array_equal(eb.convert(table, "f16").data, rows.astype(np.float16))
    eb.save(tmp_path / "rows.npy", table)
    assert np.array_equal(np.load(tmp_path / "rows.npy"), rows)


def test_misaligned_big_endian_and_repeated_rows() -> None:
    rows = normal(4, 3)
    misaligned = np.frombuffer(b"." + rows.tobytes(), np.float32, offset=1).reshape(4, 3)
    for same in (misaligned, rows.astype(">f4"), np.asfortranarray(rows), rows.tolist()):
        assert np.array_equal(eb.Table(same).lookup([3, 0]), rows[[3, 0]])
    assert np.array_equal(eb.Table(np.broadcast_to(rows[0], (5, 3))).lookup([4]), rows[:1])


def test_q8_follows_its_recipe() -> None:
    rows = normal(40, 9)
    least, span = rows.min(1, keepdims=True), np.ptp(rows, axis=1, keepdims=True)
    data = eb.convert(rows, "q8", threads=2).data
    assert np.array_equal(data[:, :9], np.rint((rows - least) * (np.float32(255) / (span + np.float32(1e-8)))))
    assert np.array_equal(data[:, 9:].copy().view(np.float32), np.hstack([span / np.float32(255), least]))


@pytest.mark.parametrize("layout", [*LAYOUTS, "f64"])
@pytest.mark.parametrize("count", [0, 6])
def test_a_table_comes_back_as_it_was(tmp_path: Path, layout: str, count: int) -> None:
    path, rows = tmp_path / "é.safetensors", normal(count, 7)
    table = eb.convert(rows.astype(np.float64), layout)
    assert np.abs(table.to_numpy() - rows).max(initial=0) < (0.7 if layout.endswith("2") else 0.15)
    eb.save(path, {"items": table})
    copies = eb.load(path, "items"), eb.load(path.read_bytes(), "items"), pickle.loads(pickle.dumps(table))
    for same in (*copies, eb.Table(table.data, layout, 7), eb.convert(table, layout)):
        assert (same.layout, same.rows, same.dim) == (layout, count, 7)
        assert np.array_equal(same.data, table.data)
    assert np.array_equal(eb.load(path, "items", "f32").data, table.to_numpy())


def test_arrays_and_metadata_come_back(tmp_path: Path) -> None:
    arrays = {
        "cube": normal(2, 3, 4).T,
        "scalar": np.array(2**62),
        "flags": np.array([True, False]),
        "none": np.zeros((0, 2), np.uint16),
        "waves": np.complex64([1 + 2j]),
    }
    metadata = {'a "key"': "line\none\0é"}
    eb.save(tmp_path / "all.safetensors", arrays, metadata)
    model = eb.open(tmp_path / "all.safetensors")
    assert model.metadata == metadata and set(model.tensors) == set(arrays)
    for name, array in arrays.items():
        assert model.tensors[name].dtype == array.dtype and np.array_equal(model.tensors[name], array)


def test_bare_bytes_need_their_layout(tmp_path: Path) -> None:
    path, table = tmp_path / "bare.safetensors", eb.convert(normal(5, 8), "q4")
    eb.save(path, {"items": table.data})
    with pytest.raises(eb.BadValue, match="names no layout"):
        eb.load(path, "items")
    with pytest.raises(KeyError, match="names no layout"):
        eb.open(path).tables["items"]
    for same in (eb.load(path, "items", "q4"), eb.open(path, layouts={"items": "q4"}).tables["items"]):
        assert np.array_equal(same.lookup([4, 1]), table.lookup([4, 1]))


REFUSED = [
    (eb.BadType, "layout", lambda _: eb.Table(np.zeros((2, 12), np.uint8))),
    (eb.BadType, "use convert", lambda _: eb.Table(normal(2, 12), "q8")),
    (eb.BadType, "view them", lambda _: eb.Table(np.zeros((2, 12), np.uint8), "f16")),
    (eb.BadValue, "not a row of q8", lambda _: eb.Table(np.zeros((2, 7), np.uint8), "q8")),
    (eb.BadValue, "not a row of f32", lambda _: eb.Table(normal(2, 3), dim=4)),
    (eb.BadValue, "matrix", lambda _: eb.Table(normal(3))),
    (eb.BadValue, "float64", lambda _: eb.Table(np.ones((2, 2))).lookup([0])),
    (eb.BadValue, "q3.*q8", lambda _: eb.convert(normal(2, 2), "q3")),
    (eb.BadValue, "row 1", lambda _: eb.convert([[1, 2], [np.nan, 3]], "q8")),
    (eb.BadValue, "row 0", lambda _: eb.convert([[1e6]], "f16")),
    (eb.BadType, "cannot hold", lambda path: eb.save(path, {"words": np.array(["a"])})),
    (eb.BadType, "text", lambda path: eb.save(path, {1: normal(2)})),
    (eb.BadType, "text", lambda path: eb.save(path, {}, {"epoch": 3})),
    (eb.BadValue, "embedbag", lambda path: eb.save(path, {"embedbag.x": normal(2)})),
    (eb.BadValue, "zero byte", lambda path: eb.save(f"{path}\0.bak", {})),
    (OSError, "no_folder", lambda path: eb.save(path.parent / "no_folder" / "x", {})),
    (eb.BadValue, "kept", lambda path: eb.load(path, "other")),
    (eb.BadValue, "dynamic", lambda _: eb.load(FIXTURES / "dynamic_version_1.safetensors", "weight")),
    (eb.BadFile, "", lambda _: eb.load(SNAPSHOT.read_bytes()[:-1])),
]


@pytest.mark.parametrize(("error", "words", "call"), REFUSED)
def test_a_refused_call_leaves_the_file(tmp_path: Path, error: type[Exception], words: str, call: Any) -> None:
    path = tmp_path / "old.safetensors"
    eb.save(path, {"kept": normal(2, 2)})
    with pytest.raises(error, match=words or None):
        call(path)
    assert np.array_equal(eb.load(path, "kept").data, normal(2, 2))


def test_out_may_not_be_the_table() -> None:
    rows = normal(4, 3)
    with pytest.raises(eb.BadValue, match="overlap"):
        eb.Table(rows).lookup([3, 2, 1, 0], out=rows)
    assert np.array_equal(rows, normal(4, 3))

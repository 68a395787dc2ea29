"""Tables as other programs publish them, cosines, and the closer fit."""

import json
from pathlib import Path

import embedbag
import numpy as np
import pytest
from common import FIXTURES, LAYOUTS, SNAPSHOT, assert_close, normal, pooled
from embedbag import BadId, BadType, BadValue, Feature

GGUF = FIXTURES.parent / "golden/blocks.gguf"
GGUF_TYPES = ["Q8_0", "Q4_0", "IQ4_NL", "Q4_K", "Q6_K"]
STACK = "shard_*.weight"


def cosines(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    norms = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
    return queries @ rows.T / np.where(norms == 0, 1, norms)


def check_serves(table: embedbag.Rows, values: np.ndarray) -> None:
    count, dim = values.shape
    size = np.abs(values).max()
    bags = [[count - 1, 0, 1], [], [1], list(range(count))]
    for pooling in ("sum", "mean", "max", "min"):
        expected = pooled(values, bags, pooling) / size
        assert_close(table.lookup(bags, pooling) / size, expected)
        assert_close(table.lookup(bags[:1], pooling) / size, expected[:1])
    with pytest.raises(BadId):
        table.lookup([count])

    queries, ids = normal(2, dim) / dim, np.tile(np.arange(count), (2, 1))
    for cosine, scores in ((False, queries @ values.T.astype(np.float64) / size), (True, cosines(queries, values))):
        unit = 1 if cosine else size
        assert_close(table.lookup_dot(ids, queries, cosine=cosine) / unit, scores)
        best = table.top_k(queries, 2, cosine=cosine)
        assert_close(best.scores / unit, -np.sort(-scores)[:, :2])
        assert_close(best.scores / unit, np.take_along_axis(scores, best.ids, 1))


def check_file(path: Path, name: str, layout: str, values: np.ndarray, **options: object) -> None:
    for random_access in (False, True):
        table = embedbag.open(path, random_access=random_access, **options).tables[name]
        assert (table.layout, table.rows, table.dim) == (layout, *values.shape)
        check_serves(table, values)
    assert_close(embedbag.convert(table, "f32").data, values)
    assert_close(embedbag.open(path, convert_to="f32", **options).tables[name].to_numpy(), values)
    assert_close(embedbag.load(path, name).to_numpy(), values)
    misaligned = np.frombuffer(b" " + path.read_bytes(), np.uint8)[1:]
    check_serves(embedbag.open(misaligned.data, **options).tables[name], values)


def write(path: Path, tensors: dict[str, tuple[str, np.ndarray]]) -> Path:
    """Writes safetensors with no padding, so that an odd tensor misaligns the next."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def codes_of(dtype: str, rows: int, dim: int, seed: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Returns codes as they are stored, and as numbers."""
    if dtype == "I8":
        codes = np.random.default_rng(seed).integers(-128, 128, (rows, dim), np.int8)
        return codes, codes.astype(np.float32)
    table = embedbag.convert(normal(rows, dim, seed=seed), "fp8")
    return table.data, table.to_numpy()


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_gguf(name: str) -> None:
    check_file(GGUF, name, name, embedbag.open(GGUF).tensors[f"{name}.values"])


def test_a_gguf_type_that_is_not_read_is_named() -> None:
    tables = embedbag.open(GGUF).tables
    assert set(tables) == {*GGUF_TYPES, *(f"{name}.values" for name in GGUF_TYPES)}
    with pytest.raises(KeyError, match="GGUF type Q5_K"):
        tables["Q5_K"]
    with pytest.raises(BadValue, match="GGUF type Q5_K"):
        embedbag.load(GGUF, "Q5_K")


@pytest.mark.parametrize("samples", [1, 2])
def test_features_in_several_layouts(samples: int) -> None:
    names = [*GGUF_TYPES, "Q8_0.values"]
    model = embedbag.open(GGUF, features=[Feature(name, name, "mean") for name in names])
    bags = [[0, 1], [1]][:samples]
    batch = dict.fromkeys(names, bags)
    rows = model.lookup(batch)
    assert_close(rows, np.hstack([model.tables[name].lookup(bags, "mean") for name in names]))
    expected = [model.tables[name].lookup_dot(bags, rows[:, model.columns[name]], cosine=True) for name in names]
    assert_close(model.lookup_dot(batch, rows, cosine=True), np.concatenate(expected))


@pytest.mark.parametrize("shape", [(), (5, 1), (5, 3)])
@pytest.mark.parametrize(("dtype", "layout"), [("I8", "scaled_int8"), ("F8_E4M3", "scaled_fp8")])
def test_scales_are_applied(tmp_path: Path, dtype: str, layout: str, shape: tuple[int, ...]) -> None:
    codes, numbers = codes_of(dtype, 5, 51)
    scales = np.random.default_rng(2).uniform(0.001, 0.01, shape).astype(np.float32)
    path = write(tmp_path / "file", {"weight": (dtype, codes), "weight_scale": ("F32", scales)})
    values = numbers * (np.repeat(scales, 51 // shape[1], axis=1) if shape else scales)
    check_file(path, "weight", layout, values)
    np.testing.assert_array_equal(embedbag.load(path, "weight").data, values)
    as_fp8 = embedbag.open(path, convert_to="fp8").tables["weight"]
    np.testing.assert_array_equal(as_fp8.to_numpy(), embedbag.convert(values, "fp8").to_numpy())

    model = embedbag.open(path)
    assert (list(model.tables), list(model.tensors)) == (["weight"], ["weight_scale"])
    with pytest.raises(KeyError, match="scales"):
        model.tensors["weight"]
    with pytest.raises(KeyError, match=r"scales of another|dimensions"):
        model.tables["weight_scale"]
    with pytest.raises(BadValue, match="weight_scale"):
        embedbag.open(path, layouts={"weight": "fp8"})
    with pytest.raises(BadType, match="convert"):
        embedbag.save(tmp_path / "copy", {"weight": model.tables["weight"]})


@pytest.mark.parametrize(("dtype", "shape", "reason"), [("I8", (2, 2), "neither one scale"), ("U8", (4, 1), "only F8")])
def test_a_file_opens_despite_refused_scales(tmp_path: Path, dtype: str, shape: tuple[int, int], reason: str) -> None:
    tensors = {"a": (dtype, np.ones((4, 16), np.int8)), "a_scale": ("F32", normal(*shape)), "b": ("F32", normal(2, 2))}
    path = write(tmp_path / "file", tensors)
    for model in (embedbag.open(path), embedbag.open(path, convert_to="q8")):
        assert list(model.tables) == ["b"]
        assert "a" not in model.tensors
        with pytest.raises(KeyError, match=reason):
            model.tables["a"]
    for options in ({"tables": ["a"]}, {"features": [Feature("a", "a")]}, {"layouts": {"a": "q8"}}):
        with pytest.raises(BadValue, match="a_scale"):
            embedbag.open(path, **options)
    with pytest.raises(BadValue, match=reason):
        embedbag.load(path, "a")


def test_an_unrelated_tensor_is_no_scale(tmp_path: Path) -> None:
    values, path = np.array([[1, 2], [4, -8]], np.float32), tmp_path / "file"
    table, other = embedbag.convert(values, "fp8"), np.full(2, 3, np.float32)
    embedbag.save(path, {"a": table, "a_scale": other})
    np.testing.assert_array_equal(embedbag.open(path).tables["a"].to_numpy(), values)

    path = write(tmp_path / "unmarked", {"a": ("F8_E4M3", table.data), "a_scale": ("F32", other)})
    np.testing.assert_array_equal(embedbag.open(path, find_scales=False).tables["a"].to_numpy(), values)
    for source in (path, path.read_bytes()):
        np.testing.assert_array_equal(embedbag.load(source, "a").to_numpy(), 3 * values)
        np.testing.assert_array_equal(embedbag.load(source, "a", find_scales=False).to_numpy(), values)


def test_scales_are_checked_with_their_table(tmp_path: Path) -> None:
    scales = np.full(2, 0.375, np.float32)
    path = tmp_path / "file"
    embedbag.save(path, {"a": np.ones((2, 4), np.int8), "a_scale": scales})
    path.write_bytes(path.read_bytes().replace(scales.tobytes(), (2 * scales).tobytes()))
    for convert_to in (None, "f32"):
        with pytest.raises(embedbag.BadFile, match="checksum"):
            embedbag.open(path, convert_to=convert_to)
    assert embedbag.open(path, random_access=True).tables["a"].lookup([1])[0, 0] == 0.75


def test_plain_int8(tmp_path: Path) -> None:
    codes, values = codes_of("I8", 5, 40)
    check_file(write(tmp_path / "file", {"words": ("I8", codes)}), "words", "int8", values)
    np.save(tmp_path / "columns.npy", np.asfortranarray(codes))
    check_file(tmp_path / "columns.npy", "", "f32", values)


@pytest.mark.parametrize("dim", [3, 200])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_many_tensors(tmp_path: Path, layout: str, dim: int) -> None:
    dim += -dim % 4 if layout.startswith("nbit") else 0
    parts = [embedbag.convert(normal(part % 3, dim, seed=part), layout) for part in range(12)]
    path = tmp_path / "file"
    embedbag.save(path, {f"shard_{number}.weight": part for number, part in enumerate(parts)})
    values = np.vstack([part.to_numpy() for part in parts])
    check_file(path, STACK, layout, values, tables=[STACK])
    assert_close(embedbag.open(path, features=[Feature("gram", STACK)]).lookup([11]), values[11:])
    with pytest.raises(KeyError, match="option `tables`"):
        embedbag.open(path).tables[STACK]


@pytest.mark.parametrize(("dtype", "layout"), [("I8", "scaled_int8"), ("F8_E4M3", "scaled_fp8")])
def test_each_part_has_its_own_scales(tmp_path: Path, dtype: str, layout: str) -> None:
    tensors: dict[str, tuple[str, np.ndarray]] = {}
    values = []
    for part in range(3):
        codes, numbers = codes_of(dtype, 2, 33, part)
        scales = normal(2, 1, seed=part) / 100
        tensors |= {f"shard_{part}.weight": (dtype, codes), f"shard_{part}.weight_scale": ("F32", scales)}
        values.append(numbers * scales)
    check_file(write(tmp_path / "file", tensors), STACK, layout, np.vstack(values), tables=STACK)


def test_parts_that_are_copied(tmp_path: Path) -> None:
    values = normal(4, 8)
    odd = {
        "shard_0.weight": ("F32", values[:1]),
        "odd": ("U8", np.ones(1, "u1")),
        "shard_1.weight": ("F32", values[1:]),
    }
    check_file(write(tmp_path / "odd", odd), STACK, "f32", values, tables=[STACK])
    small = embedbag.convert(values, "q8")
    path = write(tmp_path / "bytes", {f"shard_{part}.weight": ("U8", small.data[part : part + 1]) for part in range(4)})
    check_serves(embedbag.open(path, tables=[STACK], layouts={STACK: "q8"}).tables[STACK], small.to_numpy())


def test_tables_is_honoured_or_refused() -> None:
    assert list(embedbag.open(GGUF, tables=["Q6_K"]).tables) == ["Q6_K"]
    for path, options in ((GGUF, {"features": [Feature("a", "Q6_K")]}), (SNAPSHOT, {})):
        with pytest.raises(BadValue, match="tables"):
            embedbag.open(path, tables=["Q6_K"], **options)
    with pytest.raises(BadValue, match="empty"):
        embedbag.open(GGUF, tables=[])


@pytest.mark.parametrize("layout", ["Q8_0", "int8", "scaled_fp8"])
def test_read_only_layouts_are_no_targets(layout: str) -> None:
    with pytest.raises(BadValue, match="only read"):
        embedbag.convert(normal(2, 32), layout)
    with pytest.raises(BadValue, match="only read"):
        embedbag.load(GGUF, "Q8_0", layout)
    with pytest.raises(BadValue, match="only read"):
        embedbag.open(GGUF, convert_to=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cosines_of_an_array(layout: str) -> None:
    values = normal(9, 24) * np.arange(9, dtype=np.float32)[:, None]
    table = embedbag.convert(values, layout)
    check_serves(table, table.to_numpy())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_least_squares_is_closer(tmp_path: Path, dtype: type) -> None:
    values = normal(200, 64).astype(dtype)
    plain, closer = (embedbag.convert(values, "q2", fit=fit) for fit in ("min_max", "least_squares"))
    np.testing.assert_array_equal(plain.data, embedbag.convert(values, "q2").data)
    assert np.linalg.norm(closer.to_numpy() - values) < 0.8 * np.linalg.norm(plain.to_numpy() - values)
    embedbag.save(tmp_path / "file", values)
    np.testing.assert_array_equal(embedbag.load(tmp_path / "file", "", "q2", fit="least_squares").data, closer.data)
    with pytest.raises(BadValue, match="min_max or least_squares"):
        embedbag.convert(values, "f32", fit="best")

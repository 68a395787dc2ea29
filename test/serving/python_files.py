"""Usage: python_files.py SHRINK. Python writes files, the example converts them, and Python reads the result."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TABLE = np.arange(48, dtype=np.float32).reshape(6, 8) / 8
CHECKPOINT = Path(__file__).resolve().parents[1] / "fixtures/checkpoint_version_1.safetensors"


def shrink(source: Path, target: Path, *options: str) -> Path:
    subprocess.run([sys.argv[1], source, target, *options], check=True, stdout=subprocess.DEVNULL)
    return target


def check_npy(folder: Path) -> None:
    for stored in (TABLE, TABLE.astype(">f8"), TABLE.astype("f2"), np.asfortranarray(TABLE), TABLE[:0], TABLE[:, 0]):
        np.save(folder / "in.npy", stored)
        read = np.load(shrink(folder / "in.npy", folder / "out.npy", "f16"))
        expected = stored if stored.ndim == 2 else stored[:, None]
        np.testing.assert_array_equal(read, expected.astype("f2"), strict=True)


def check_safetensors(folder: Path) -> None:
    name = 'größe "x"\\商品\n😀'
    others = {"dense": TABLE + 1, "steps": np.array(7), "mask": np.array([True, False, True])}
    save_file({name: TABLE, **others}, folder / "in.safetensors", {name: name})
    shrunk = shrink(folder / "in.safetensors", folder / "out.safetensors", "q8", name)

    tensors = load_file(shrunk)
    packed = tensors.pop(name)
    scale, bias = packed[:, 8:].copy().view(np.float32).T[..., None]
    np.testing.assert_allclose(packed[:, :8] * scale + bias, TABLE, atol=0.875 / 255 / 2)
    np.testing.assert_equal(tensors, others)
    with safe_open(shrunk, "numpy") as file:
        assert f"embedbag.checksum.{name}" in file.metadata()
        described = {key: text for key, text in file.metadata().items() if not key.startswith("embedbag.checksum")}
        assert described == {name: name, f"embedbag.layout.{name}": "q8", f"embedbag.dim.{name}": "8"}


def check_checkpoint(folder: Path) -> None:
    tensors = load_file(CHECKPOINT)
    np.testing.assert_array_equal(tensors["embedbag.state.items"], 12 + np.arange(8).reshape(4, 2) / 8)
    assert tensors["embedbag.learning_rate.users"] == 0.25
    with safe_open(shrink(CHECKPOINT, folder / "served.safetensors"), "numpy") as file:
        assert len(file.keys()) == 3
        assert file.metadata()["embedbag.schema.features.2.pooling"] == "mean"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for check in (check_npy, check_safetensors, check_checkpoint):
            check(Path(scratch))
            print(f"{check.__name__} passed")

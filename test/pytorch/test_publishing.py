"""Publishing into a folder, and dense tensors."""

import embedbag_torch as eb
import pytest
import safetensors
import safetensors.torch
import torch
from embedbag_torch.publishing import SAFETENSORS_TYPES


def make():
    both = [eb.Table("items", 5, 2), eb.Table("ads", 100, 2, dynamic=eb.Dynamic())]
    return eb.EmbeddingBagCollection(both, optimizer=eb.SGD(1))


def step(tables, item):
    tables(torch.tensor([item, 77]), torch.tensor([1, 1])).sum().backward()


def listing(folder):
    """Each file's place among the folder's runs, its version and its kind."""
    parts = [file.name.replace(".", "-").split("-") for file in sorted(folder.iterdir())]
    runs = sorted({part[1] for part in parts})
    return [(runs.index(run) + 1, int(version), kind) for _, run, _, version, kind, _ in parts]


def newest(folder, kind):
    return max(folder.glob(f"*.{kind}.safetensors"))


def test_a_publisher_writes_deltas_and_whole_snapshots(tmp_path):
    tables, folder = make(), tmp_path / "new" / "live"
    publisher = tables.publisher(folder, "f16", deltas_per_snapshot=2, deltas_kept=0)
    bias = torch.tensor([1.0, 2.0])
    assert publisher.publish({"bias": bias}, {"note": "first"}) == 0
    bias.zero_()
    for version in range(1, 5):
        step(tables, version)
        assert publisher.publish({"step": torch.tensor(version)}) == version
    assert listing(folder) == [(1, 2, "snapshot"), (1, 3, "delta"), (1, 4, "delta"), (1, 4, "snapshot")]

    delta = safetensors.torch.load_file(newest(folder, "delta"))
    assert delta["embedbag.keys.items"].tolist() == [4]
    assert "bias" not in delta
    with safetensors.safe_open(newest(folder, "snapshot"), "pt") as snapshot:
        assert (snapshot.get_tensor("bias").tolist(), snapshot.get_tensor("step").tolist()) == ([1, 2], 4)
        assert snapshot.get_tensor("items").equal(tables.embedding_bags["items"].weight.half())
        assert snapshot.metadata()["note"] == "first"

    assert make().publisher(folder).publish() == 0
    assert listing(folder) == [(1, 4, "snapshot"), (2, 0, "snapshot")]
    with pytest.raises(ValueError, match="taken over"):
        publisher.publish()


def test_dense_tensors_keep_their_types_and_shapes(tmp_path):
    dense = {str(dtype): torch.arange(24).view(2, 3, 4).to(dtype) for dtype in SAFETENSORS_TYPES}
    dense |= torch.nn.BatchNorm1d(3).state_dict(keep_vars=True)
    dense |= {"empty": torch.ones(0, 3), "turned": torch.rand(2, 3).T, "one": torch.rand(4)[1::4]}
    make().publisher(tmp_path).publish(dense)
    found = safetensors.torch.load_file(newest(tmp_path, "snapshot"))
    for name, tensor in dense.items():
        assert (found[name].dtype, found[name].shape, found[name].tolist()) == (
            tensor.dtype,
            tensor.shape,
            tensor.tolist(),
        )

    make().publish_snapshot(tmp_path / "single", tensors=torch.nn.BatchNorm1d(3).state_dict())
    found = safetensors.torch.load_file(tmp_path / "single")
    assert (found["bias"].shape, found["num_batches_tracked"].shape) == ((1, 3), ())


def test_a_publisher_refuses_bad_arguments_and_goes_on(tmp_path):
    tables = make()
    publisher = tables.publisher(tmp_path)
    publisher.publish()
    refusals = [
        (lambda: tables.publisher(tmp_path, deltas_per_snapshot=0), ValueError, "deltas_per_snapshot"),
        (lambda: tables.publisher(tmp_path, "q3").publish(), ValueError, "q3"),
        (lambda: publisher.publish({"items": torch.ones(1)}), ValueError, "name of a table"),
        (lambda: publisher.publish({"w": [1.0]}), TypeError, "must be a tensor"),
        (lambda: publisher.publish({"w": torch.ones(1, dtype=torch.complex128)}), TypeError, "complex128"),
        (lambda: publisher.publish({"w": torch.ones([1] * 17)}), ValueError, "dimensions"),
    ]
    for refused, error, words in refusals:
        with pytest.raises(error, match=words):
            refused()
    assert publisher.publish() == 1
    tables.embedding_bags["items"].mode = "mean"
    with pytest.raises(ValueError, match="new publisher"):
        publisher.publish()


def test_a_delta_cannot_change_the_padding(tmp_path):
    tables = make()
    publisher = tables.publisher(tmp_path / "live")
    publisher.publish()
    tables.embedding_bags["items"].padding_idx = 0
    for publish in publisher.publish, lambda: tables.publish_delta(tmp_path / "delta"):
        with pytest.raises(ValueError, match="padding_idx has changed"):
            publish()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_closer_fit_reaches_snapshots_deltas_and_folders(tmp_path, dtype):
    tables = eb.EmbeddingBagCollection([eb.Table("items", 50, 64)], dtype=dtype)
    weight = tables.embedding_bags["items"].weight.detach().normal_()

    def error(path):
        packed = safetensors.torch.load_file(path)["items"]
        return (torch.ops.quantized.embedding_bag_2bit_unpack(packed) - weight).norm()

    tables.publish_snapshot(tmp_path / "plain", "q2")
    bar = 0.8 * error(tmp_path / "plain")
    tables.publish_snapshot(tmp_path / "closer", "q2", fit="least_squares")
    assert error(tmp_path / "closer") < bar
    weight.neg_()
    tables.publish_delta(tmp_path / "delta")
    assert error(tmp_path / "delta") < bar
    tables.publisher(tmp_path / "live", "q2", fit="least_squares").publish()
    assert error(newest(tmp_path / "live", "snapshot")) < bar
    with pytest.raises(ValueError, match="min_max or least_squares"):
        tables.publish_snapshot(tmp_path / "refused", "q2", fit="best")

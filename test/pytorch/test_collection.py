"""EmbeddingBagCollection, beside a torch.nn.EmbeddingBag for each table."""

import copy
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import embedbag_torch as eb
import pytest
import safetensors.torch
import torch
from torch.nn.utils import prune
from torch.testing import assert_close
from twins import SPREAD, Jagged, assert_same_state, copy_of_state

HERE = Path(__file__).parent
ROWS, SAMPLES = 30, 7


def make(dynamic=None, own=None, mode="max", **options):
    tables = [
        eb.Table("items", ROWS, 19, feature_names=["history", "candidate"], mode="mean" if mode == "max" else mode),
        eb.Table("fixed", ROWS, 3, frozen=True),
        eb.Table("ads", ROWS, 8, mode=mode, dynamic=dynamic, optimizer=own),
    ]
    return eb.EmbeddingBagCollection(tables, **options)


def make_mixed(**options):
    return make(eb.Dynamic(), eb.Adam(0.1, eps=0.01), optimizer=eb.Adagrad(0.1, eps=0.01), **options)


def random_batch():
    lengths = torch.randint(4, (4 * SAMPLES,), dtype=torch.int32)
    return torch.randint(ROWS, (int(lengths.sum()),)), lengths


def with_keys(values, lengths):
    keyed = values.clone()
    keyed[int(lengths[: 3 * SAMPLES].sum()) :] *= SPREAD
    return keyed, lengths


def train(model, steps=3):
    for _ in range(steps):
        model(*with_keys(*random_batch())).float().sin().sum().backward()
    return model


class Reference(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.embedding_bags = torch.nn.Module()
        for name, table in model.embedding_bags.named_children():
            shape = ROWS, table.config.embedding_dim
            self.embedding_bags.add_module(name, torch.nn.EmbeddingBag(*shape, mode=table.config.mode, **options))
        self.embedding_bags.fixed.requires_grad_(False)

    def forward(self, values, lengths, weights=None):
        pooled, start = [], 0
        for name, own in zip(["items", "items", "fixed", "ads"], lengths.long().split(SAMPLES), strict=True):
            span = slice(start, start := start + int(own.sum()))
            some_weights = None if weights is None else weights[span]
            pooled.append(getattr(self.embedding_bags, name)(values[span], own.cumsum(0) - own, some_weights))
        return torch.cat(pooled, 1)


@pytest.mark.parametrize("sparse", [False, True])
def test_outputs_and_gradients(sparse):
    ours = make(mode="sum", sparse=sparse)
    theirs = Reference(ours, sparse=sparse)
    ours.load_state_dict(theirs.state_dict())
    values, lengths = random_batch()
    weights = torch.rand(len(values), requires_grad=True)
    results = []
    for model in ours, theirs:
        out = model(values, lengths, weights)
        leaves = [weights, *(weight for weight in model.parameters() if weight.requires_grad)]
        results.append([out, *torch.autograd.grad(out.sin().sum(), leaves)])
    assert [each.layout for each in results[0]] == [each.layout for each in results[1]]
    assert_close(*([each.to_dense() for each in result] for result in results))
    assert_close(ours.split(results[0][0])["fixed"], results[1][0][:, 38:41])


@pytest.mark.parametrize("uses", [1, 2])
def test_static_and_dynamic_tables_take_their_own_optimizers_steps(uses):
    ours = make(eb.Dynamic(), eb.SGD(0.2), optimizer=eb.Adagrad(0.1, eps=0.01))
    theirs = Reference(ours)
    keys = {"embedding_bags.ads.keys": torch.arange(ROWS) * SPREAD}
    ours.load_state_dict({**theirs.state_dict(), **keys}, strict=False)
    items, fixed, ads = theirs.embedding_bags.children()
    optimizers = torch.optim.Adagrad(items.parameters(), 0.1, eps=0.01), torch.optim.SGD(ads.parameters(), 0.2)
    for _ in range(20):
        batches = [random_batch() for _ in range(uses)]
        sum(ours(*with_keys(*batch)) for batch in batches).sin().sum().backward()
        sum(theirs(*batch) for batch in batches).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(ours.embedding_bags["ads"].entries()["weight"].flip(0), ads.weight, rtol=1e-4, atol=1e-4)
    assert_close(ours.embedding_bags["items"].weight, items.weight, rtol=1e-4, atol=1e-4)
    assert torch.equal(ours.embedding_bags["fixed"].weight, fixed.weight)


def test_only_training_adds_keys_and_options_are_honoured():
    dynamic = eb.Dynamic(on_full="evict_least_recent", admit_after=2)
    model = eb.EmbeddingBagCollection([eb.Table("ads", 2, 4, dynamic=dynamic)], optimizer=eb.SGD())

    def keys_after(*keys):
        model(torch.tensor(keys), torch.tensor([len(keys)]))
        return model.embedding_bags["ads"].entries()["keys"].tolist()

    with torch.no_grad():
        assert keys_after(5, 5) == []
    model.eval()
    assert keys_after(5, 5) == []
    model.train()
    assert [keys_after(5, 5, 6), keys_after(6), keys_after(7, 7)] == [[5], [5, 6], [6, 7]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_copies_and_saved_state_go_on_exactly(dtype):
    torch.manual_seed(2)
    model = train(make_mixed(dtype=dtype))
    torch.manual_seed(2)
    resumed = train(make_mixed(dtype=dtype), steps=2)
    resumed(torch.tensor([12345]), torch.tensor([0, 0, 0, 1]))  # The load must drop this key.
    resumed.load_state_dict(model.state_dict())
    copies = [resumed, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for each in model, *copies:
        torch.manual_seed(3)
        train(each)
    for each in copies:
        assert_same_state(each, model.state_dict())


def test_bad_input_is_refused_and_changes_nothing():
    model = train(make_mixed())
    before, other = copy_of_state(model), train(make_mixed()).state_dict()
    entries = {name: tensor for name, tensor in before.items() if ".ads." in name}

    def load(**changes):
        model.load_state_dict({**entries, **{f"embedding_bags.ads.{k}": v for k, v in changes.items()}}, strict=False)

    def call(values, lengths, *weights):
        model(torch.tensor(values), torch.tensor(lengths), *weights)

    refusals = [
        (lambda: call([ROWS, 99], [0, 1, 0, 1]), IndexError, "candidate"),
        (lambda: call([1, 99], [0, 1, 0, 2]), ValueError, "add up to 3"),
        (lambda: call([1, 99], [2, -1, 0, 1]), ValueError, "offset"),
        (lambda: call([1, 99], [1, 0, 1]), ValueError, "4 features"),
        (lambda: call([1, 99], [0, 1, 0, 1], torch.ones(2)), ValueError, "weights"),
        (lambda: call([*range(1, ROWS + 1)], [0, 0, 0, ROWS]), ValueError, "capacity"),
        (lambda: load(weight=torch.zeros(2, 8)), ValueError, "rows"),
        (lambda: load(optimizer_state=torch.zeros(2, 16)), ValueError, "state"),
        (lambda: model.load_state_dict({**other, "embedding_bags.ads.uses": torch.ones(1).long()}), ValueError, "uses"),
        (lambda: model.load_state_dict({**other, "embedding_bags.fixed.weight": torch.ones(1)}), ValueError, "size"),
        (lambda: model.load_state_dict({**other, "embedding_bags.more": torch.ones(1)}), ValueError, "more"),
        (lambda: model.load_state_dict(dict([*other.items()][:-1])), ValueError, "missing"),
        (lambda: model(Jagged(["ads"], torch.ones(0).long(), torch.zeros(1).long())), ValueError, "lacks.*history"),
        (model.half, ValueError, "change type"),
        (model.share_memory, ValueError, "move"),
        (lambda: model.publish_snapshot("unused", "q3"), ValueError, "q3"),
        (lambda: model.publish_snapshot(HERE / "missing" / "snapshot"), OSError, "missing"),
    ]
    for refused, error, words in refusals:
        with pytest.raises(error, match=words):
            refused()
        assert_same_state(model, before)


def test_a_bad_description_is_refused():
    with pytest.raises(ValueError, match="does not pool"):
        eb.EmbeddingCollection([eb.Table("items", 1, 1, mode="max")])
    with pytest.raises(ValueError, match="on_full"):
        make(eb.Dynamic(on_full="evict"), optimizer=eb.SGD())
    with pytest.raises(ValueError, match="mode of table 'items' is 'none'"):
        eb.Table("items", 1, 1, mode="none")
    with pytest.raises(ValueError, match="more than one table"):
        eb.EmbeddingBagCollection([eb.Table("items", 1, 1)] * 2)


def test_a_table_may_be_frozen_replaced_and_shared():
    model = make_mixed()
    items = model.embedding_bags["items"].requires_grad_(False)
    items.weight.data = torch.ones(ROWS, 19)
    assert (train(model).state_dict()["embedding_bags.items.weight"] == 1).all()
    assert not model.requires_grad_(False)(*random_batch()).requires_grad
    items.requires_grad_()
    assert_same_state(train(copy.copy(model)), model.state_dict())
    assert (items.weight != 1).any()


def test_a_pruned_table_follows_its_steps():
    model = eb.EmbeddingBagCollection([eb.Table("items", 1, 1, init_std=0)])
    prune.identity(model.embedding_bags["items"], "weight")
    for step in range(3):
        out = model(torch.tensor([0]), torch.tensor([1]))
        assert out == -step
        model.zero_grad()
        out.backward()
        eb.SGD(model.parameters(), 1).step()


def test_a_keyed_jagged_tensor_is_read_by_name():
    described = [
        eb.Table("items", ROWS, 3, feature_names=["seen", "next"], init_std=1),
        eb.Table("tags", 9, 2, padding_idx=-1),
    ]
    pooled, sequences = (kind(described, padding_idx=0) for kind in (eb.EmbeddingBagCollection, eb.EmbeddingCollection))
    values, lengths = torch.tensor([8, 0, 99, 4, 5, 0, 7]), torch.tensor([1, 1, 1, 0, 1, 1, 2, 0])
    jagged = Jagged(["tags", "other", "next", "seen"], values, lengths, torch.full((7,), 2.0))
    for tables in pooled.embedding_bags, sequences.embeddings:
        assert not tables["items"].weight[0].any() and not tables["tags"].weight[8].any()
        for name in tables:
            tables[name].weight.data[:] = torch.arange(1, tables[name].num_embeddings + 1)[:, None]
    assert pooled(jagged)[:, [0, 3, 6]].tolist() == [[16, 10, 0], [0, 12, 2]]
    rows = sequences(jagged)
    assert {name: each[:, 0].tolist() for name, each in rows.items()} == {
        "seen": [1, 8],
        "next": [5, 6],
        "tags": [9, 1],
    }
    rows["seen"].sum().backward()
    assert sequences.embeddings["items"].weight.grad[:, 0].nonzero().tolist() == [[7]]
    assert sequences.embeddings["tags"].weight.grad is None


def test_a_delta_has_the_rows_that_anything_wrote(tmp_path):
    model = eb.EmbeddingCollection([eb.Table("items", ROWS, 8)])
    weight = model.embeddings["items"].weight

    def fused_step():
        model(torch.tensor([2, 4]), torch.tensor([2]))["items"].sum().backward()
        torch.optim.AdamW(model.parameters(), weight_decay=0, fused=True).step()

    model.publish_snapshot(tmp_path / "snapshot", "q8")
    writes = [
        (fused_step, [2, 4]),
        (lambda: weight.data[7].neg_(), [7]),
        (lambda: weight.detach().numpy()[9].fill(1), [9]),
    ]
    for write, ids in writes:
        write()
        with pytest.raises(OSError, match="missing"):
            model.publish_delta(tmp_path / "missing" / "delta")
        model.publish_delta(tmp_path / "delta")
        delta = safetensors.torch.load_file(tmp_path / "delta")
        assert (delta["embedbag.keys.items"].tolist(), delta["items"].dtype) == (ids, torch.uint8)


def test_threads_may_share_a_growing_table():
    model = eb.EmbeddingBagCollection(
        [eb.Table("ads", 10**6, 8, dynamic=eb.Dynamic(), init_std=0)], optimizer=eb.SGD(1)
    )

    def step(keys):
        model(keys, torch.ones_like(keys)).sum().backward()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(step, torch.arange(200_000).split(1000)))
    assert_close(model.embedding_bags["ads"].entries()["weight"], torch.full((200_000, 8), -1.0))


def test_a_replica_follows_what_it_publishes(tmp_path):
    subprocess.run(
        ["c++", "-std=c++20", f"-I{HERE}/../../include", HERE / "serve.cpp", "-o", tmp_path / "serve"], check=True
    )
    model = train(make_mixed())
    files = [tmp_path / str(version) for version in range(4)]
    model.publish_snapshot(files[0], "f16")
    model.load_state_dict(train(make_mixed()).state_dict())
    train(model).publish_delta(files[1])
    model.publish_delta(files[2], "f16")
    with torch.no_grad():
        model.embedding_bags["fixed"].weight.add_(1)
    model.publish_delta(files[3], "f16", tensors={"bias": torch.tensor([2.0, 3.0])}, metadata={"note": 'a "b"'})
    static = [{"items", "fixed"} & safetensors.torch.load_file(file).keys() for file in files[1:]]
    assert static == [{"items", "fixed"}, set(), {"fixed"}]

    key = model.embedding_bags["ads"].entries()["keys"][0]
    samples = torch.stack([*[torch.arange(ROWS)] * 3, key.expand(ROWS)]).flatten()
    served = subprocess.check_output(
        [tmp_path / "serve", *files], input=" ".join(map(str, samples.tolist())), text=True
    )
    note, numbers = served.split("\n", 1)
    wanted = model.eval()(samples, torch.ones_like(samples)).half().flatten().tolist()
    assert note == 'a "b"'
    assert [float(number) for number in numbers.split()] == [2, 3, *wanted]

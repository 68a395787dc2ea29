"""Dynamic tables."""

import copy
import gc
import weakref
from pathlib import Path

import embedbag_torch as eb
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import assert_same_state, copy_of_state

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def make(capacity=100, mode="mean", kind=eb.EmbeddingBagCollection, padding_idx=None, **options):
    table = eb.Table("ads", capacity, 2, mode=mode, dynamic=eb.Dynamic(**options), init_std=1)
    tables = kind([table], padding_idx=padding_idx)
    return tables, next(tables.children())["ads"]


def one_bag(tables, *keys):
    return tables(torch.tensor(keys, dtype=torch.int64), torch.tensor([len(keys)]))


def gradient_of(table):
    return dict(zip(table.weight.grad.keys.tolist(), table.weight.grad.rows[:, 0].tolist(), strict=True))


def test_keys_are_assigned_found_erased_expired_and_counted():
    tables, ads = make(admit_after=9)
    ads.assign(torch.tensor([5, -6, 7]), torch.arange(6.0).view(3, 2))
    assert_close(ads.find(torch.tensor([-6, 8])), (torch.tensor([[2.0, 3], [0, 0]]), torch.tensor([True, False])))
    assert ads.erase(torch.tensor([7, 8])) == 1
    one_bag(tables, 5, 9)
    assert (len(ads), ads.clock, ads.expire(before=2)) == (2, 2, 1)
    assert ads.entries()["keys"].tolist() == [5]
    assert ads.counters() == {"inserts": 3, "evictions": 0, "refusals": 0, "deferrals": 1}
    with pytest.raises(ValueError, match="2"):
        ads.assign(torch.tensor([1]), torch.ones(1, 3))


def test_a_backward_pass_has_the_keys_that_its_own_call_found():
    tables, ads = make(admit_after=2)
    first = one_bag(tables, 1, 1, 2)
    one_bag(tables, 2)
    first.sum().backward()
    assert gradient_of(ads) == {1: 1}


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_an_evicted_keys_gradient_reaches_no_other(mode):
    tables, ads = make(2, mode, on_full="evict_least_recent")
    ads.assign(torch.tensor([1, 2]), torch.tensor([[5.0, 5], [3, 3]]))
    first = one_bag(tables, 1, 2)
    one_bag(tables, 2, 3)
    before = ads.entries()["weight"]
    first.sum().backward()
    eb.SGD(tables.parameters(), 1).step()
    assert_close(before - ads.entries()["weight"], torch.tensor([[0.5 if mode == "mean" else 0] * 2, [0.0, 0]]))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_call_counts_once_and_repeats_exactly(reentrant):
    plain, _ = make(admit_after=2)
    twins = plain, copy.deepcopy(plain)
    for tables, wrap in zip(twins, (lambda call, scale, **_: call(scale), checkpoint), strict=True):
        scale, loss = torch.ones((), requires_grad=True), 0
        for calls in [(1, 1, 2, 4)], [(1, 1, 2, 4), (7,), (7,)], [(2, 3)], [(3,)]:

            def segment(scale, tables=tables, calls=calls):
                return sum((one_bag(tables, *keys) * scale * index).sin() for index, keys in enumerate(calls, 1)).sum()

            loss = loss + wrap(segment, scale, use_reentrant=reentrant)
        loss.backward(retain_graph=True)
        loss.backward()
        eb.SGD(tables.parameters(), 1).step()
    assert plain.embedding_bags["ads"].entries()["keys"].tolist() == [1, 2, 3, 4, 7]
    assert_close(*(each.state_dict() for each in twins))


def test_padding_is_never_inserted_and_reads_zeros():
    tables, ads = make(mode="sum", kind=eb.EmbeddingCollection, padding_idx=-1)
    rows = one_bag(tables, -1, 4, -1)["ads"]
    rows.sum().backward()
    assert rows.count_nonzero(1).tolist() == [0, 2, 0]
    assert (len(ads), gradient_of(ads)) == (1, {4: 1})


def test_pytorchs_clipping_reaches_a_keyed_gradient():
    tables, ads = make(mode="sum")
    one_bag(tables, 1, 1, 1, 2, 2, 2, 2)[0, 0].backward()
    assert torch.nn.utils.clip_grad_norm_(tables.parameters(), 2.5) == 5
    torch.nn.utils.clip_grad_value_(tables.parameters(), 1.75)
    assert gradient_of(ads) == {1: pytest.approx(1.5), 2: 1.75}
    ads.weight.grad.data = ads.weight.grad.data * 2
    assert ads.weight.grad.flatten().tolist() == pytest.approx([3, 0, 3.5, 0])
    ads.weight.grad.copy_(torch.zeros_like(ads.weight))
    assert gradient_of(ads) == {}


def test_a_full_table_refuses_before_another_evicts():
    described = [
        eb.Table("old", 1, 2, dynamic=eb.Dynamic("evict_least_recent")),
        eb.Table("full", 1, 2, dynamic=eb.Dynamic()),
    ]
    tables, lengths = eb.EmbeddingCollection(described), torch.tensor([1, 1])
    tables(torch.tensor([1, 1]), lengths)
    with pytest.raises(ValueError, match="capacity"):
        tables(torch.tensor([2, 2]), lengths)
    assert tables.embeddings["old"].entries()["keys"].tolist() == [1]


def train(tables, seed):
    optimizer, draw = eb.Adam(tables.parameters(), 0.1), torch.Generator().manual_seed(seed)
    for keys in torch.randint(40, (6, 8), generator=draw):
        one_bag(tables, *keys.tolist()).sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return tables


def by_safetensors(model, resumed, folder):
    safetensors.torch.save_file(model.state_dict(), folder / "state")
    resumed.load_state_dict(safetensors.torch.load_file(folder / "state"))


def by_distributed_checkpoint(model, resumed, folder):
    dcp.save({"model": model}, checkpoint_id=folder)
    dcp.load({"model": resumed}, checkpoint_id=folder)


def by_its_helpers(model, resumed, folder):
    dcp.async_save(get_model_state_dict(model), checkpoint_id=folder).result()
    state = get_model_state_dict(resumed)
    dcp.load(state, checkpoint_id=folder)
    set_model_state_dict(resumed, state)


def by_a_queue(model, resumed, folder):
    queue = torch.multiprocessing.SimpleQueue()
    queue.put(model.state_dict())
    resumed.load_state_dict(queue.get())


@pytest.mark.parametrize("carry", [by_safetensors, by_distributed_checkpoint, by_its_helpers, by_a_queue])
@pytest.mark.parametrize("earlier_runs", [0, 2])
def test_a_state_dict_has_all_that_a_resumed_run_needs(carry, earlier_runs, tmp_path):
    model, resumed = (make(12, on_full="evict_least_frequent", admit_after=2)[0] for _ in range(2))
    for seed in range(earlier_runs):
        train(resumed, seed)
    carry(train(model, 7), resumed, tmp_path)
    assert_same_state(train(resumed, 8), copy_of_state(train(model, 8)))


def test_another_rule_or_a_reset_starts_with_new_state():
    tables, ads = make()
    assert "adam_state" in train(tables, 1).embedding_bags["ads"].entries()
    ads.reset_optimizer()
    assert "adam_state" not in ads.entries()
    one_bag(train(tables, 1), 5).sum().backward()
    eb.Adagrad(tables.parameters()).step()
    assert ads.entries()["adagrad_state"].sum() == 2


def test_a_huge_capacity_costs_nothing_and_a_dropped_table_is_freed():
    tables, ads = make(2_000_000_000)
    native = weakref.ref(train(tables, 1).embedding_bags["ads"]._store)
    del tables, ads
    gc.collect()
    assert native() is None


def test_what_release_1_1_saved_goes_on_as_it_did():
    file = torch.load(Path(__file__).parents[1] / "fixtures" / "pytorch_1_1" / "state.pt")
    described = [
        eb.Table("items", 6, 3),
        eb.Table("fixed", 6, 2, frozen=True),
        eb.Table("ads", 9, 2, dynamic=eb.Dynamic(), optimizer=eb.Adam(0.1)),
    ]
    bag, tables = (
        eb.EmbeddingBag(6, 3, optimizer=eb.Adam()),
        eb.EmbeddingBagCollection(described, optimizer=eb.Adagrad(0.1)),
    )
    model = torch.nn.ModuleDict({"bag": bag, "tables": tables})
    wanted = copy.deepcopy(model)
    wanted.load_state_dict(file["after_a_step"])
    model.load_state_dict(file["saved"])
    tables.load_state_dict({k.removeprefix("tables."): v for k, v in file["saved"].items() if k.startswith("tables.")})
    bag.optimizer.load_state_dict(file["rates"])
    values = torch.tensor([1, 2, 2, 3, 4, 0, -7, 2**60, -7])
    (bag(values[:6].view(3, 2)).sin().sum() + tables(values, torch.ones_like(values)).sin().sum()).backward()
    assert_close(model.state_dict(), wanted.state_dict())
    assert_close(
        tables.embedding_bags["ads"].entries()["adam_state"],
        file["after_a_step"]["tables.embedding_bags.ads.adam_state"],
    )

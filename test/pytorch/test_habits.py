"""What PyTorch users do around a training loop: copying, tying, casting, hooks and checkpoints."""

import copy
import gc
import pickle
import weakref

import embedbag_torch as eb
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.utils import prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from twins import ROWS, Net, assert_alike, assert_same_state, copy_of_state

IDS, LENGTHS = torch.tensor([0, 1, 1, 2]), torch.tensor([2, 2])
each_kind = pytest.mark.parametrize("kind", ["static", "dynamic"])


def dynamic(**options):
    return eb.EmbeddingBagCollection([eb.Table("a", 9, 2, dynamic=eb.Dynamic(), init_std=0)], **options)


def step(model, optimizer):
    model(torch.arange(ROWS).view(-1, 4)).backward()
    optimizer.step()
    optimizer.zero_grad()


def test_clipping_scales_gradients_that_share_memory_once():
    first, second = (torch.nn.Embedding(3, 2, sparse=True) for _ in range(2))
    ((first(torch.arange(3)) + second(torch.arange(3))) * torch.full((3, 2), 5.0)).sum().backward()
    eb.clip_grad_norm_([first.weight, second.weight], 1)
    assert float(torch.cat([first.weight.grad.to_dense(), second.weight.grad.to_dense()]).norm()) == pytest.approx(1)


@pytest.mark.parametrize("carry", [copy.deepcopy, lambda state: pickle.loads(pickle.dumps(state))])
def test_pytorchs_fused_adam_goes_on_from_its_state(carry):
    ours, theirs = Net("static"), Net("torch")
    optimizer, other = eb.Adam(ours.parameters(), 0.1, eps=0.01, fused=True), torch.optim.Adam(theirs.parameters())
    step(ours, optimizer)
    theirs.load_state_dict(ours.state_dict())
    other.load_state_dict(carry(optimizer.state_dict()))
    step(ours, optimizer)
    step(theirs, other)
    assert_alike(ours, theirs)


def test_hooks_on_loading_see_the_state_of_sixteen_bit_tables():
    model, seen = Net("static").half(), []
    optimizer = eb.Adam(model.parameters())
    step(model, optimizer)
    optimizer.register_load_state_dict_pre_hook(lambda _, saved: seen.append(len(saved["state"])))
    optimizer.register_load_state_dict_post_hook(lambda loaded: seen.append(len(loaded.state)))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [4, 4]


@pytest.mark.parametrize(
    ("hook", "wanted"),
    [
        (lambda gradient: torch.mul(gradient, 0.5, out=gradient), [0.5, 1, 0.5]),
        (lambda gradient: gradient.clone().copy_(torch.tensor(0.5)), [0.5, 0.5, 0.5]),
        (lambda gradient: gradient / gradient.sum(1, keepdim=True), [0.5, 0.5, 0.5]),
    ],
)
def test_hooks_edit_a_keyed_gradient(hook, wanted):
    tables = dynamic()
    (weight,) = tables.parameters()
    weight.register_hook(hook)
    tables(IDS, LENGTHS).sum().backward()
    assert weight.grad.rows[:, 0].tolist() == wanted
    weight.grad.detach().zero_()
    assert len(weight.grad.keys) == 0


@pytest.mark.parametrize("fused", [False, True])
def test_sample_weights_may_be_stepped_within_the_backward_pass(fused):
    options = {"optimizer": eb.SGD(1)} if fused else {"sparse": True}
    bag = eb.EmbeddingBag.from_pretrained(torch.ones(1, 1), False, mode="sum", **options)
    weights = torch.nn.Parameter(torch.ones(1, 9000))
    optimizer = torch.optim.SGD([weights], 0.5)
    weights.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    bag(torch.zeros(1, 9000, dtype=torch.int64), per_sample_weights=weights).sum().backward()
    assert (1 - bag.weight if fused else bag.weight.grad.to_dense()) == 9000


def test_untied_modules_share_no_state():
    first, second = (eb.Embedding(4, 2, optimizer=eb.Adagrad(0.1)) for _ in range(2))
    second.weight = first.weight
    second.weight = torch.nn.Parameter(first.weight.detach().clone())
    before = copy_of_state(second)
    first(IDS).sum().backward()
    assert_same_state(second, before)
    first.weight = torch.nn.Parameter(torch.zeros(4, 3))
    first(IDS).sum().backward()
    assert_close(first.weight[:, 2], torch.tensor([-0.1, -0.1, -0.1, 0]))


def test_untied_dynamic_tables_share_no_keys():
    pair = dynamic(), dynamic()
    first, second = (tables.embedding_bags["a"] for tables in pair)
    second.weight = first.weight
    second.weight = torch.nn.Parameter(first.weight.detach().clone())
    pair[0](IDS, LENGTHS)
    assert (len(first), len(second)) == (3, 0)


def test_a_cast_leaves_the_optimizers_state_and_count():
    items = eb.Embedding(4, 2, optimizer=eb.Adagrad()).type(torch.bfloat16)
    assert [each.dtype for each in items.state_dict().values()] == [torch.bfloat16, torch.int64, torch.float32]


def test_a_deep_copy_of_a_state_dict_keeps_the_best_model():
    model = Net("dynamic")
    best, wanted = copy.deepcopy(model.state_dict()), model.values()
    step(model, eb.Adam(model.parameters()))
    model.load_state_dict(best)
    assert_close(model.values(), wanted, rtol=0, atol=0)


@each_kind
@pytest.mark.parametrize("rule", [eb.Adam, eb.RowwiseAdagrad, eb.FTRL])
def test_a_distributed_state_dict_resumes_a_run(kind, rule):
    pairs = [(model, rule(model.parameters(), 0.05)) for model in (Net(kind), Net(kind))]
    step(*pairs[0])
    get_state_dict(*pairs[1])
    model_state, optimizer_state = copy.deepcopy(get_state_dict(*pairs[0]))
    set_state_dict(*pairs[1], model_state_dict=model_state, optim_state_dict=optimizer_state)
    for pair in pairs:
        step(*pair)
    assert_close(*(model.values() for model, _ in pairs), rtol=0, atol=0)


def test_max_norm_may_rewrite_rows_between_calls():
    rows, queries, results = torch.randn(9, 3), torch.randn(2, 3), []
    calls = torch.tensor([[1], [2]]), torch.tensor([[2, 4], [5, 6]])
    for library in eb, torch.nn:
        items = library.Embedding.from_pretrained(rows.clone(), False, max_norm=0.5)
        bag = library.EmbeddingBag.from_pretrained(rows.clone(), False, max_norm=0.5, mode="max")
        own = queries.clone().requires_grad_()
        scores = [items.dot(own, ids) if library is eb else (items(ids) * own[:, None]).sum(-1) for ids in calls]
        (torch.cat(scores, 1).sin().sum() + (bag(calls[0]) * bag(calls[1])).sum()).backward()
        results.append([own.grad, items.weight.grad, bag.weight.grad])
    assert_close(*results)


def test_a_selective_checkpoint_takes_a_dynamic_table():
    tables = dynamic(optimizer=eb.SGD(1))
    checkpoint(
        lambda: tables(IDS, LENGTHS).sin().sum(),
        use_reentrant=False,
        context_fn=lambda: create_selective_checkpoint_contexts([torch.ops.aten.mm.default]),
    ).backward()
    assert tables.embedding_bags["a"].entries()["weight"][:, 0].tolist() == [-1, -2, -1]


def test_a_tables_name_may_be_that_of_a_method():
    tables = eb.EmbeddingBagCollection([eb.Table("type", 5, 1), eb.Table("items", 5, 1)])
    ones = {name: torch.ones(5, 1) for name, _ in tables.named_parameters()}
    assert torch.func.functional_call(tables, ones, (IDS, LENGTHS)).tolist() == [[2, 2]]
    assert [*tables.embedding_bags.keys()] == ["type", "items"]
    with pytest.raises(ValueError, match="cannot be called 'training'"):
        eb.EmbeddingBagCollection([eb.Table("training", 5, 1)])


@each_kind
@pytest.mark.parametrize("fused", [False, True])
def test_ftrl_warms_up_from_a_rate_of_zero(kind, fused):
    model = Net(kind, **{"optimizer": eb.FTRL(0.1)} if fused else {})
    optimizer, before = model.tables()[0].optimizer or eb.FTRL(model.parameters(), 0.1), model.values()
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: count / 10)
    step(model, optimizer)
    assert_close(model.values(), before, rtol=0, atol=0)
    scheduler.step()
    step(model, optimizer)
    assert not torch.equal(model.values()[0], before[0])


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_an_optimizers_state_dict_is_its_live_state(tmp_path):
    model = Net("static")
    optimizer = eb.Adam(model.parameters())
    step(model, optimizer)
    wanted = copy.deepcopy(optimizer.state_dict()["state"])
    dcp.save(optimizer.state_dict(), checkpoint_id=tmp_path)
    step(model, optimizer)
    dcp.load(optimizer.state_dict(), checkpoint_id=tmp_path)
    assert_close(copy.deepcopy(optimizer.state_dict()["state"]), wanted, rtol=0, atol=0)


def test_what_is_published_is_what_the_model_reads(tmp_path):
    tables = eb.EmbeddingBagCollection([eb.Table("s", 3, 1, init_std=0)])
    prune.identity(tables.embedding_bags["s"], "weight")
    tables.publish_snapshot(tmp_path / "snapshot")
    tables(IDS, LENGTHS).sum().backward()
    eb.SGD(tables.parameters(), 1).step()
    tables.publish_delta(tmp_path / "delta")
    assert safetensors.torch.load_file(tmp_path / "delta")["s"].tolist() == [[-1], [-2], [-1]]
    tables.embedding_bags["s"].mode = "mean"
    with pytest.raises(ValueError, match="publish a snapshot"):
        tables.publish_delta(tmp_path / "delta")


def test_publishing_does_not_round_a_table_to_anothers_type(tmp_path):
    both = [eb.Table("s", 3, 1), eb.Table("d", 3, 1, dynamic=eb.Dynamic())]
    tables = eb.EmbeddingBagCollection(both, dtype=torch.bfloat16)
    tables.embedding_bags["s"].float()
    with pytest.raises(ValueError, match="cannot be published"):
        tables.publish_snapshot(tmp_path / "snapshot")


def test_a_key_that_is_added_between_two_loads_starts_from_the_accumulator():
    first, second, third = (dynamic(optimizer=eb.Adagrad(0.1, initial_accumulator_value=99)) for _ in range(3))
    first(IDS, LENGTHS).sum().backward()
    second.load_state_dict(first.state_dict())
    second.embedding_bags["a"].assign(torch.tensor([7]), torch.zeros(1, 2))
    third.load_state_dict(second.state_dict())
    third(torch.tensor([7]), torch.tensor([1])).sum().backward()
    assert_close(third.embedding_bags["a"].find(torch.tensor([7]))[0], torch.full((1, 2), -0.01))


def test_a_checkpoint_does_not_keep_a_dynamic_table_alive():
    tables = dynamic()
    checkpoint(tables, IDS, LENGTHS, use_reentrant=False).sum().backward()
    alive = weakref.ref(tables)
    del tables
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_too_many_checkpoints_to_repeat_are_refused(reentrant):
    tables = eb.EmbeddingBagCollection([eb.Table("a", 999, 1, dynamic=eb.Dynamic(admit_after=2))])
    scale = torch.ones(1, requires_grad=True)

    def loss(key):
        ids = torch.tensor([key])
        return checkpoint(lambda scale: scale * tables(ids, torch.tensor([1])), scale, use_reentrant=reentrant).sum()

    for key in range(300):
        loss(key).backward()
    with pytest.raises(ValueError, match="256 checkpointed calls"):
        sum(map(loss, range(300))).backward()


def test_a_compiled_collection_steps_tables_after_a_frozen_one():
    torch.compiler.reset()
    kinds = {"u": {"frozen": True}, "s": {}, "d": {"dynamic": eb.Dynamic()}}
    tables = eb.EmbeddingBagCollection(
        [eb.Table(name, 3, 1, init_std=0, **options) for name, options in kinds.items()], optimizer=eb.SGD(1)
    )
    ones = torch.ones(3, dtype=torch.int64)
    torch.compile(tables, backend="eager")(ones, ones).sum().backward()
    assert tables(ones, ones).tolist() == [[0, -1, -1]]


def test_a_functional_call_reads_the_dynamic_table_that_it_is_given():
    own, given = dynamic(), dynamic()
    given.embedding_bags["a"].assign(torch.arange(3), torch.ones(3, 2))
    assert torch.func.functional_call(own, dict(given.named_parameters()), (IDS, LENGTHS)).tolist() == [[2, 2]] * 2
    assert len(own.embedding_bags["a"]) == 0


@pytest.mark.parametrize("options", [{"mode": "max"}, {"scale_grad_by_freq": True}])
def test_sparse_gradients_that_pytorch_lacks_do_not_stop_an_export(options):
    bag, ids = eb.EmbeddingBag(5, 3, sparse=True, **options), torch.tensor([[1, 2]])
    assert_close(torch.export.export(bag, (ids,)).module()(ids), bag(ids))
    gradients = torch.func.grad(lambda own: torch.func.functional_call(bag, own, ids).sum())({"weight": bag.weight})
    bag(ids).sum().backward()
    assert_close(gradients["weight"], bag.weight.grad.to_dense())

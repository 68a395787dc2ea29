"""The ordinary loop, beside PyTorch's."""

import copy
import io
import itertools

import embedbag_torch as eb
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import ROWS, Net, assert_alike

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "error::FutureWarning", "ignore:torch.distributed is disabled"
)
each_kind = pytest.mark.parametrize("kind", ["static", "dynamic"])
RULES = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "SparseAdam",
    "RowwiseAdagrad",
    "PartialRowwiseAdam",
    "LAMB",
    "LARS",
    "FTRL",
]


def some_rows():
    return torch.randint(ROWS, (6, 3))


def every_row():
    """On such batches a dense optimizer takes the steps of a sparse one."""
    return torch.randperm(ROWS).view(-1, 4)


def train(model, optimizer, batches=some_rows, steps=5, seed=3, backward=lambda model, ids: model(ids).backward()):
    torch.manual_seed(seed)
    for step in range(steps):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        backward(model, batches())
        optimizer.step()
    return model


@each_kind
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"lr": 0.1, "momentum": 0.5, "nesterov": True, "weight_decay": 0.1}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5, "fused": True}),
        ("Adam", {"lr": 0.05, "eps": 0.01, "weight_decay": 0.1}),
        ("AdamW", {"lr": 0.05, "eps": 0.01, "betas": (0.8, 0.9)}),
    ],
)
def test_an_optimizer_is_pytorchs_of_its_name(kind, name, settings):
    ours, theirs = Net(kind), Net("torch")
    for model, library in (ours, eb), (theirs, torch.optim):
        train(model, getattr(library, name)(model.parameters(), **settings), every_row)
    assert_alike(ours, theirs)


@each_kind
@pytest.mark.parametrize("name", RULES)
def test_it_takes_the_fused_step(kind, name):
    rule, settings = getattr(eb, name), {"lr": 0.05}
    plain, fused = Net(kind), Net(kind, optimizer=rule(**settings))
    train(plain, rule(plain.parameters(), **settings))
    train(fused, rule(fused.head.parameters(), **settings))
    assert_alike(plain, fused)
    assert all(not torch.equal(*pair) for pair in zip(plain.values(), Net(kind).values(), strict=True))


def accumulating(model, ids):
    for part in ids.split(2):
        model(part).backward()


def clipping(model, ids):
    accumulating(model, ids)
    clip = torch.nn.utils.clip_grad_norm_ if model.kind == "torch" else eb.clip_grad_norm_
    model.norms = [
        *getattr(model, "norms", []),
        clip(model.parameters(), 0.5),
        clip(model.parameters(), 0.1, torch.inf),
    ]


def hooking(model, ids):
    handles = [table.weight.register_hook(lambda gradient: gradient * -2) for table in model.tables()]
    handles += [
        each.register_post_accumulate_grad_hook(lambda p: p.grad.div_(4) is None or None) for each in model.parameters()
    ]
    model(ids).backward()
    for handle in handles:
        handle.remove()


def tying(model, ids):
    first, second = model.tables()
    second.weight = first.weight
    model(ids).backward()


def tying_within_checkpoints(model, ids):
    def score(hidden):
        return checkpoint(lambda h: (h * model.rows.weight[:3]).sin(), hidden, use_reentrant=True)

    hidden = model(ids)
    (score(hidden) + checkpoint(score, hidden * 2, use_reentrant=True)).sum().backward()


def checkpointing(reentrant):
    def backward(model, ids):
        scale = torch.ones((), requires_grad=True)
        inside = checkpoint(lambda scale: scale * model(ids), scale, use_reentrant=reentrant)
        (inside + model(ids.flip(1)[:2])).backward()

    return backward


ANY_TABLE = [hooking, tying, checkpointing(False), checkpointing(True)]


@pytest.mark.parametrize(
    ("kind", "fused", "habit"),
    [
        *itertools.product(["static", "dynamic"], [False, True], ANY_TABLE),
        *itertools.product(["static", "dynamic"], [False], [accumulating, clipping]),
        *itertools.product(["static"], [False, True], [tying_within_checkpoints]),
    ],
)
def test_habits(kind, fused, habit):
    settings = {"lr": 0.1, "eps": 0.01}
    ours, theirs = Net(kind, **{"optimizer": eb.Adagrad(**settings)} if fused else {}), Net("torch")
    train(ours, eb.Adagrad(ours.parameters(), **settings), backward=habit)
    train(theirs, torch.optim.Adagrad(theirs.parameters(), **settings), backward=habit)
    assert_alike(ours, theirs)
    assert_close(getattr(ours, "norms", None), getattr(theirs, "norms", None))


@each_kind
def test_a_fused_step_refuses_clipping(kind):
    model = Net(kind, optimizer=eb.SGD())
    with pytest.raises(ValueError, match="ordinary loop"):
        clipping(model, some_rows())


@each_kind
@pytest.mark.parametrize("settings", [{}, {"fused": True}])
def test_a_scaler_unscales_and_skips(kind, settings):
    ours, theirs = Net(kind), Net("torch")
    for model, library in (ours, eb), (theirs, torch.optim):
        torch.manual_seed(3)
        optimizer, scaler = library.SGD(model.parameters(), 0.1, **settings), torch.amp.GradScaler("cpu")
        for step in range(4):
            hook = model.tables()[0].weight.register_hook(lambda gradient, step=step: gradient / (step != 2))
            scaler.scale(model(some_rows())).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            hook.remove()
        assert scaler.get_scale() == 2**15
    assert_alike(ours, theirs)


@each_kind
def test_a_fused_step_refuses_a_scaled_loss(kind):
    model = Net(kind, optimizer=eb.SGD())
    before = model.values()
    with pytest.raises(ValueError, match=r"GradScaler.*ordinary loop"):
        torch.amp.GradScaler("cpu").scale(model(some_rows())).backward()
    assert_close(model.values(), before, rtol=0, atol=0)
    torch.amp.GradScaler("cpu", enabled=False).scale(model(some_rows())).backward()
    assert not torch.equal(model.values()[0], before[0])


@pytest.mark.parametrize("rule", [eb.Adam, eb.Adagrad, eb.RowwiseAdagrad])
def test_a_distributed_checkpoint_keeps_the_state_of_sixteen_bit_tables(rule, tmp_path):
    pairs = [(model, rule(model.parameters(), 0.05)) for model in (Net("static").half(), Net("static").half())]
    train(*pairs[0])
    dcp.save(dict(zip("mo", get_state_dict(*pairs[0]), strict=True)), checkpoint_id=tmp_path)
    state = dict(zip("mo", get_state_dict(*pairs[1]), strict=True))
    dcp.load(state, checkpoint_id=tmp_path)
    set_state_dict(*pairs[1], model_state_dict=state["m"], optim_state_dict=state["o"])
    assert_close(*(train(*pair, seed=4).values() for pair in pairs), rtol=0, atol=0)


@each_kind
@pytest.mark.parametrize("spoilt", [0, 1])
def test_a_gradient_that_is_not_finite_changes_nothing(kind, spoilt):
    model = Net(kind)
    optimizer, before = eb.Adam(model.parameters()), model.values()
    model(some_rows()).backward()
    model.tables()[spoilt].weight.grad.mul_(torch.inf)
    with pytest.raises(ValueError, match="not finite"):
        optimizer.step()
    assert_close(model.values(), before, rtol=0, atol=0)


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    ("kind", "dtype"), [("static", torch.float32), ("static", torch.bfloat16), ("dynamic", torch.float32)]
)
def test_a_resumed_run_goes_on_exactly(name, kind, dtype):
    model, resumed = Net(kind).to(dtype), Net(kind).to(dtype)
    settings = {"momentum": 0.5} if name == "SGD" else {}
    optimizer, other = (getattr(eb, name)(each.parameters(), lr=0.05, **settings) for each in (model, resumed))
    train(model, optimizer)
    resumed.load_state_dict(saved_and_loaded(model.state_dict()))
    other.load_state_dict(saved_and_loaded(optimizer.state_dict()))
    pairs = [(model, optimizer), (resumed, other), copy.deepcopy((model, optimizer))]
    first, *others = (train(*pair, seed=4).values() for pair in pairs)
    assert_close(others, [first] * 2, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["Adagrad", "Adam"])
def test_pytorchs_state_loads_and_gradients_may_change_layout(name):
    ours, theirs = Net("static"), Net("torch")
    optimizer, wanted = (
        getattr(library, name)(each.parameters(), 0.05, eps=0.01)
        for library, each in ((eb, ours), (torch.optim, theirs))
    )
    train(theirs, wanted, every_row)
    ours.load_state_dict(theirs.state_dict())
    optimizer.load_state_dict(saved_and_loaded(wanted.state_dict()))
    for sparse in True, False, True:
        ours.rows.sparse = sparse
        for pair in (ours, optimizer), (theirs, wanted):
            train(*pair, every_row, steps=2)
    assert_alike(ours, theirs)


def test_separate_modules_of_many_ids_get_their_own_gradients():
    ids, results = torch.randint(ROWS, (5000, 2)), []
    for library in eb, torch.nn:
        torch.manual_seed(2)
        bags = [library.EmbeddingBag(ROWS, 3, sparse=sparse) for sparse in (True, False, True)]
        loss = sum(bag(ids.roll(index)).mul(index + 1).sin().mean() for index, bag in enumerate([*bags, bags[0]]))
        (alone,) = torch.autograd.grad(loss, bags[1].weight, retain_graph=True)
        loss.backward()
        results.append([alone, *(bag.weight.grad.to_dense() for bag in bags)])
    assert_close(*results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sparse_gradients_accumulate_in_sixteen_bits(dtype):
    items = eb.Embedding.from_pretrained(torch.zeros(3, 1, dtype=dtype), freeze=False, sparse=True)
    for ids in [1], [1], [0, 1], [2], [0, 2]:
        items(torch.tensor(ids)).sum().backward()
    assert eb.clip_grad_norm_(items.parameters(), 9, 1) == 7
    eb.SGD(items.parameters(), 1).step()
    assert items.weight.tolist() == [[-2], [-3], [-2]]


def test_groups_closures_and_step_hooks():
    model, calls = Net("static"), []
    torch.optim.SGD(model.parameters())  # This puts the hooks around PyTorch's step too.
    optimizer = eb.SGD([{"params": model.bags.parameters(), "lr": 0}, {"params": model.head.parameters()}], lr=1)
    optimizer.add_param_group({"params": model.rows.parameters()})
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    before = model.values()
    assert optimizer.step(lambda: model(some_rows()).backward() or 7) == 7
    assert [torch.equal(*pair) for pair in zip(before, model.values(), strict=True)] == [True, False, False, False]
    assert calls == [1]


def test_what_cannot_be_honoured_is_refused():
    refusals = [
        (lambda model: eb.Adam(model.parameters(), amsgrad=True), "static", "amsgrad"),
        (lambda model: eb.SGD(model.parameters(), momentum=0.5, dampening=0.5), "dynamic", "dampening"),
        (lambda model: eb.LAMB(model.double().parameters()), "static", "float64"),
        (lambda model: eb.LARS(model.parameters(), lr=-1), "static", "learning_rate"),
        (lambda model: torch.optim.SGD(model.parameters()), "dynamic", "optimizer of embedbag_torch"),
        (lambda model: torch.optim.AdamW(model.parameters(), fused=True), "dynamic", "optimizer of embedbag_torch"),
        (lambda model: eb.Embedding(1, 1, optimizer=eb.SGD(model.parameters())), "static", "without parameters"),
        (lambda model: eb.SGD(maximize=True), "static", "ordinary loop"),
        (lambda model: eb.Embedding(1, 1, stochastic_rounding=False), "static", "stochastic_rounding"),
    ]
    for make, kind, words in refusals:
        model = Net(kind)
        with pytest.raises(RuntimeError, match=words):
            train(model, make(model))


def test_a_gradient_that_is_kept_outlives_later_ones_of_any_size():
    items, kept = eb.Embedding(1000, 4, sparse=True), {}
    for step, count in enumerate([5, 900, 5, 900, 40, 5, 900, 40, 5]):
        items(torch.arange(count)).sum().mul(step).backward()
        if step % 2 == 1:
            kept[step, count] = items.weight.grad._values()
        items.zero_grad()
    assert_close(kept, {(step, count): torch.full((count, 4), float(step)) for step, count in kept})

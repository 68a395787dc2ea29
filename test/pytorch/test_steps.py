"""Optimizers that step in the backward pass."""

import copy
import gc
import io
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import embedbag_torch as eb
import pytest
import torch
from torch.optim.lr_scheduler import OneCycleLR, StepLR
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from twins import DIM, ROWS, assert_same_state, copy_of_state, random_batch, twins

GOLDEN = Path(__file__).parents[1] / "golden"
# PyTorch gives the second warning itself, wherever a compiled graph breaks.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:The .grad attribute")


def every_row():
    """On such batches a dense optimizer takes the steps of a sparse one."""
    return (torch.randperm(ROWS).view(-1, 4),)


def train_twins(ours, theirs, optimizer, batches, loss=lambda bag, batch: bag(*batch).sin().sum(), schedulers=()):
    for _ in range(20):
        batch = batches()
        optimizer.zero_grad()
        for bag in ours, theirs:
            loss(bag, batch).backward()
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    assert ours.weight.grad is None
    assert ours.optimizer_steps == 20
    assert_close(ours.weight, theirs.weight, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs", "settings", "sparse"),
    [
        (eb.SGD, torch.optim.SGD, {}, True),
        (eb.SGD, torch.optim.SGD, {"weight_decay": 0.1}, False),
        (eb.SGD, torch.optim.SGD, {"momentum": 0.5, "nesterov": True}, False),
        (eb.Adagrad, torch.optim.Adagrad, {"initial_accumulator_value": 0.5, "eps": 0.01}, True),
        (eb.SparseAdam, torch.optim.SparseAdam, {"betas": (0.8, 0.9), "eps": 0.01}, True),
        (eb.Adam, torch.optim.AdamW, {"betas": (0.8, 0.9), "eps": 0.01, "weight_decay": 0.1}, False),
    ],
)
def test_steps_are_pytorchs_under_a_schedule(ours, theirs, settings, sparse):
    bags = twins(ours(0.05, **settings), sparse=sparse, padding_idx=3 if sparse else None)
    optimizer = theirs(bags[1].parameters(), 0.05, **settings)
    schedulers = [StepLR(each, 7, 0.5) for each in (bags[0].optimizer, optimizer)]
    train_twins(*bags, optimizer, random_batch if sparse else every_row, schedulers=schedulers)


def test_a_schedule_may_change_the_momentum():
    ours, theirs = twins(eb.SGD(momentum=0.9))
    optimizer = torch.optim.SGD(theirs.parameters(), momentum=0.9)
    schedulers = [OneCycleLR(each, 0.1, 21) for each in (ours.optimizer, optimizer)]
    train_twins(ours, theirs, optimizer, every_row, schedulers=schedulers)


def golden(name):
    lines = (line.split() for line in (GOLDEN / f"{name}.txt").read_text().splitlines()[1:])
    return {key: torch.tensor([*map(float, values)]).view(int(rows), int(cols)) for key, rows, cols, *values in lines}


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("partial_rowwise_adam", partial(eb.PartialRowwiseAdam, betas=(0.8, 0.9), eps=0.01, weight_decay=0.25)),
        ("lamb", partial(eb.LAMB, betas=(0.8, 0.9), eps=0.01, weight_decay=0.25)),
        ("lars", partial(eb.LARS, momentum=0.75, eta=0.5, weight_decay=0.25)),
    ],
)
def test_rules_that_pytorch_lacks(name, optimizer):
    file = golden("row_rules")
    bag = eb.EmbeddingBag.from_pretrained(file["table"], freeze=False, optimizer=optimizer(0.125))
    scheduler = StepLR(bag.optimizer, 10, 0.5)
    for ids, d_out in zip(file["step_ids"].long(), file["step_gradients"].split(4), strict=True):
        bag(ids[:, None]).backward(d_out)
        scheduler.step()
    assert_close(bag.weight, file[name])


def test_ftrl_is_tensorflows():
    file = golden("tensorflow")
    bag = eb.EmbeddingBag.from_pretrained(
        file["table"], freeze=False, optimizer=eb.FTRL(0.125, l1=3, l2=0.25, beta=0.5, start_from_rows=False)
    )
    scheduler = StepLR(bag.optimizer, 10, 0.5)
    for ids, d_out in zip(file["step_ids"].long(), file["step_d_out"].split(4), strict=True):
        bag(ids.view(4, 2)).backward(d_out)
        scheduler.step()
    assert_close(bag.weight, file["ftrl_regularised"])


def test_rowwise_adagrad():
    optimizer = eb.RowwiseAdagrad(2, eps=1, initial_accumulator_value=4, weight_decay=0.25)
    bag = eb.EmbeddingBag.from_pretrained(torch.full((1, 2), 8.0), freeze=False, optimizer=optimizer)
    bag(torch.tensor([[0]])).backward(torch.tensor([[1.0, -3.0]]))
    assert bag.weight.tolist() == [[3.5, 5.5]]


@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("wrap", [lambda bag, *inputs: bag(*inputs), partial(checkpoint, use_reentrant=False)])
def test_a_module_used_three_times_steps_once(mode, wrap):
    def loss(bag, batches):
        first, second, third = (wrap(bag, *batch) for batch in batches)
        bag(*batches[0])  # This use is no part of the loss.
        return torch.cat([first * second, third], 1).sin().sum()

    ours, theirs = twins(eb.Adagrad(0.05, eps=0.01), mode=mode)
    optimizer = torch.optim.Adagrad(theirs.parameters(), 0.05, eps=0.01)
    train_twins(ours, theirs, optimizer, lambda: [random_batch() for _ in range(3)], loss)


def test_a_weight_with_other_uses_steps_once():
    def loss(bag, batch):
        return bag.weight.square().sum() * bag(*batch).sin().sum()

    ours, theirs = twins(eb.Adagrad(0.05, eps=0.01))
    train_twins(ours, theirs, torch.optim.Adagrad(theirs.parameters(), 0.05, eps=0.01), random_batch, loss)
    with pytest.raises(ValueError, match="different optimizers"):
        twins(eb.Adagrad(0.5))[0].weight = ours.weight


def test_the_inputs_of_backward_and_of_grad_are_obeyed():
    bag = eb.EmbeddingBag.from_pretrained(torch.zeros(2, 1), freeze=False, mode="sum", optimizer=eb.SGD(1))
    ids, scale = torch.tensor([[1]]), torch.ones(1, requires_grad=True)
    assert torch.autograd.grad(bag(ids), bag.weight)[0].to_dense().tolist() == [[0], [1]]
    (bag(ids) * scale).backward(inputs=[scale])
    assert bag.optimizer_steps == 0
    (bag(ids) * scale).backward(inputs=list(bag.parameters()))
    assert bag.weight.tolist() == [[0], [-1]]


def test_queries_that_are_a_fused_table_are_read_before_its_step():
    users, items = (
        eb.Embedding.from_pretrained(torch.full((1, 1), each), False, optimizer=eb.SGD(1)) for each in (2.0, 3.0)
    )
    (items.dot(users.weight, torch.tensor([[0]])) + users(torch.tensor([0]))).backward()
    assert (users.weight.item(), items.weight.item()) == (-2, 1)


def test_tied_modules_share_their_state_and_a_new_weight_gets_new_state():
    first, second = (eb.Embedding(2, 1, optimizer=eb.Adagrad()) for _ in range(2))
    second.weight = first.weight
    second.reset_parameters()
    second(torch.tensor([1])).backward()
    assert first.adagrad_state.tolist() == second.adagrad_state.tolist() == [[0], [1]]
    second.weight = torch.nn.Parameter(torch.zeros(3, 1))
    second(torch.tensor([2])).backward()
    assert (first.optimizer_steps, second.adagrad_state.tolist()) == (1, [[0], [0], [1]])


def test_learned_weights_see_the_table_before_its_step():
    ours, theirs = twins(eb.SGD(5), mode="sum")
    ids, weights = torch.randint(ROWS, (9, 4)), torch.rand(9, 4)
    gradients = []
    for bag in ours, theirs:
        learned = weights.clone().requires_grad_()
        (bag(ids, None, learned) * bag(ids, None, learned.flip(0))).sum().backward()
        gradients.append(learned.grad)
    assert_close(*gradients)


def test_only_a_whole_backward_pass_steps():
    bag = eb.EmbeddingBag.from_pretrained(torch.zeros(2, 1), freeze=False, mode="sum", optimizer=eb.SGD(1))
    weights = torch.ones(1, 1, requires_grad=True)
    torch.autograd.grad(bag(torch.tensor([[0]]), None, weights), weights)
    failing = bag(torch.tensor([[0]]))
    failing.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (failing + bag(torch.tensor([[0]]))).backward()
    (bag.requires_grad_(False)(torch.tensor([[0]]), None, weights)).backward()
    bag.requires_grad_()(torch.tensor([[1]])).backward()
    assert bag.weight.tolist() == [[0], [-1]]
    assert bag.optimizer_steps == 1


def test_a_pass_that_takes_no_step_keeps_no_gradient():
    bag = eb.EmbeddingBag(2, 1, mode="sum", optimizer=eb.SGD(1))
    weights, d_out = torch.ones(1, 1, requires_grad=True), torch.ones(1, 1)
    torch.autograd.grad(bag(torch.tensor([[0]]), None, weights), weights, d_out)
    kept = weakref.ref(d_out)
    del d_out
    assert kept() is None


def test_a_compiled_training_step_gives_the_same_rows():
    def train(bag, tables, ids):
        (bag(ids) + bag(ids.flip(0)) * tables(ids.flatten(), torch.tensor([2, 2]))).square().sum().backward()

    plain = (
        eb.EmbeddingBag(5, 3, optimizer=eb.SGD(0.1)),
        eb.EmbeddingBagCollection([eb.Table("t", 5, 3)], optimizer=eb.SGD(0.1)),
    )
    compiled = copy.deepcopy(plain)
    for ids in torch.randint(5, (3, 2, 2)):
        train(*plain, ids)
        torch.compile(train, backend="aot_eager")(*compiled, ids)
    for ours, wanted in zip(compiled, plain, strict=True):
        assert_close(ours.state_dict(), wanted.state_dict())


def test_a_backward_pass_whose_inputs_have_changed_is_refused():
    bag, _ = twins(eb.SGD(), mode="max")
    ids, starts = random_batch()
    stale = bag(ids, starts)
    bag(ids, starts).sum().backward()
    edited = bag(ids, starts)
    ids[0] = ROWS
    before = copy_of_state(bag)
    for out in stale, edited:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            out.sum().backward()
    assert_same_state(bag, before)


@pytest.mark.parametrize("spoilt", [float("inf"), float("nan")])
def test_a_gradient_that_is_not_finite_takes_no_step(spoilt):
    bag = eb.EmbeddingBag(5, 2, optimizer=eb.Adagrad())
    before = bag.weight.detach().clone()
    with pytest.raises(ValueError, match="not finite"):
        bag(torch.tensor([[1], [3]])).backward(torch.tensor([[1, 1], [1, spoilt]]))
    assert torch.equal(bag.weight, before) and bag.optimizer_steps == 0


def test_bad_hyperparameters_are_refused_and_change_nothing():
    with pytest.raises(ValueError, match="beta2"):
        eb.LAMB(betas=(0.9, 1))
    for name, value, words in ("lr", -1, "learning_rate"), ("momentum", 0.5, "momentum_state"):
        bag, _ = twins(eb.SGD())
        before = copy_of_state(bag)
        bag.optimizer.param_groups[0][name] = value
        with pytest.raises(ValueError, match=words):
            bag(*random_batch()).sum().backward()
        assert_same_state(bag, before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_small_steps_add_up_in_sixteen_bits(dtype):
    rate = torch.finfo(dtype).eps / 50
    moved = {}
    for stochastic in True, False:
        rows = torch.full((8, 500), 1.5)
        bag = eb.EmbeddingBag.from_pretrained(rows, False, optimizer=eb.Adam(rate), stochastic_rounding=stochastic)
        bag.to(dtype)
        for _ in range(50):
            bag(torch.arange(8)[:, None]).sum().backward()
        moved[stochastic] = (1.5 - bag.weight.detach().double().mean().item()) / rate
        assert bag.adam_state.dtype == torch.float32
    assert moved == {True: pytest.approx(50, rel=0.07), False: 0}


def saved_and_loaded(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=isinstance(value, dict))


def test_copies_and_saved_state_go_on_exactly():
    make = partial(eb.EmbeddingBag, ROWS, DIM, dtype=torch.bfloat16)
    bag, resumed = make(optimizer=eb.Adam()), make(optimizer=eb.Adam())
    bag(*random_batch()).sum().backward()
    assert list(bag.state_dict()) == ["weight", "optimizer_steps", "adam_state"]
    resumed.load_state_dict(saved_and_loaded(bag.state_dict()))
    copies = [resumed, copy.deepcopy(bag), saved_and_loaded(bag)]
    batch = random_batch()
    for each in bag, *copies:
        each(*batch).square().sum().backward()
    for each in copies:
        assert_same_state(each, bag.state_dict())
    with pytest.raises(RuntimeError, match="lamb_state"):
        make(optimizer=eb.LAMB()).load_state_dict(bag.state_dict())


def test_a_dropped_module_frees_its_table_at_once():
    bag, _ = twins(eb.Adam())
    bag(*random_batch()).sum().backward()
    weight = weakref.ref(bag.weight)
    gc.disable()
    del bag
    assert weight() is None
    gc.enable()


def test_it_runs_on_as_many_threads_as_pytorch():
    def threads_started(count):
        torch.set_num_threads(count)
        before = len(os.listdir("/proc/self/task"))  # noqa: PTH208
        out = bag(ids, starts)
        return len(os.listdir("/proc/self/task")) - before, out  # noqa: PTH208

    bag, _ = twins()
    ids, starts = random_batch(50_000)
    before = torch.get_num_threads()
    with ThreadPoolExecutor(1) as fresh:  # OpenMP starts a team for each calling thread.
        (none, alone), (two, together) = fresh.map(threads_started, [1, 3])
    torch.set_num_threads(before)
    assert (none, two) == (0, 2)
    assert torch.equal(alone, together)


def test_a_lookup_lets_other_python_threads_run():
    # Nothing else in the loop gives up Python's lock: these are NumPy's arrays, and threads are never made to switch.
    rows, ids, out = torch.ones(1, 64).numpy(), torch.zeros(10**5).long().numpy(), torch.zeros(1, 64).numpy()
    jobs = [(rows, [(ids, None, None, len(ids), False, "sum", None, "input", out)])]
    interval, go, ran = sys.getswitchinterval(), threading.Event(), []
    sys.setswitchinterval(1000)
    threading.Thread(target=lambda: ran.append(go.wait())).start()
    go.set()
    for _ in range(10**5):
        if not ran:
            eb._native.lookup(jobs)
    ran_meanwhile = bool(ran)
    sys.setswitchinterval(interval)
    assert ran_meanwhile

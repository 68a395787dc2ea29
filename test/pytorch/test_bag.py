"""Without an optimizer, EmbeddingBag is PyTorch's."""

import inspect

import embedbag_torch as eb
import pytest
import torch
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close
from twins import DIM, ROWS, assert_same_state, copy_of_state, random_batch, twins


def check_call(ours, theirs, *inputs, **tolerance):
    outputs = ours(*inputs), theirs(*inputs)
    assert_close(*outputs, **tolerance)
    d_out = torch.randn_like(outputs[0])
    for out in outputs:
        out.backward(d_out)
    assert ours.weight.grad.layout == theirs.weight.grad.layout
    assert_close(ours.weight.grad.to_dense(), theirs.weight.grad.to_dense(), **tolerance)
    assert_close(ours.weight, theirs.weight, **tolerance)


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_it_is_pytorchs_class_with_the_same_arguments(name):
    def defaults(module):
        return [(name, each.default) for name, each in inspect.signature(module).parameters.items()]

    assert issubclass(getattr(eb, name), getattr(torch.nn, name))
    assert defaults(getattr(eb, name))[:-2] == defaults(getattr(torch.nn, name))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_sparse_gradients_add_up(mode):
    ours, theirs = twins(mode=mode, sparse=True, padding_idx=3)
    for _ in range(2):
        check_call(ours, theirs, *random_batch())


def test_a_last_offset_and_nested_input():
    ids, offsets = torch.tensor([1, 2, 3, 2]), torch.tensor([0, 3, 3, 4])
    check_call(*twins(include_last_offset=True), ids, offsets)
    check_call(*twins(), torch.nested.nested_tensor_from_jagged(ids, offsets))


def test_empty_batches():
    ours, _ = twins()
    none = torch.zeros(0, dtype=torch.int64)
    ours(none, none).sum().backward()
    assert_close(ours(none, torch.tensor([0, 0])), torch.zeros(2, DIM))
    assert_close(ours(none.reshape(3, 0)), torch.zeros(3, DIM))
    assert not ours.weight.grad.any()


def test_scale_grad_by_freq_is_that_of_embedding():
    ours, _ = twins(mode="sum", scale_grad_by_freq=True)
    theirs = torch.nn.Embedding.from_pretrained(ours.weight.detach().clone(), freeze=False, scale_grad_by_freq=True)
    ids = torch.randint(ROWS, (30, 4))
    ours(ids).square().sum().backward()
    theirs(ids).sum(1).square().sum().backward()
    assert_close(ours.weight.grad, theirs.weight.grad)


def test_it_starts_as_pytorchs_does_and_shares_pretrained_rows():
    made = []
    for module in eb.EmbeddingBag, torch.nn.EmbeddingBag:
        torch.manual_seed(5)
        made.append(module(ROWS, DIM, padding_idx=-1).weight)
    assert_close(*made)
    rows = torch.randn(ROWS, DIM + 5)[:, :DIM]
    bag = eb.EmbeddingBag.from_pretrained(rows, True, None, 2.0, False, "sum")
    rows[7] = 1
    out = bag(torch.tensor([[7, 7]]))
    assert not out.requires_grad
    assert_close(out, torch.full((1, DIM), 2.0))


def with_dropout(bag):
    parametrize.register_parametrization(bag, "weight", torch.nn.Dropout())


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("reparametrize", [parametrizations.weight_norm, with_dropout])
def test_a_weight_that_is_computed_for_each_call(reparametrize, mode):
    ids, starts = random_batch(50)
    weights = [torch.rand(len(ids), requires_grad=True)] if mode == "sum" else []
    results = []
    for bag in twins(mode=mode):
        torch.manual_seed(2)
        reparametrize(bag)
        torch.manual_seed(3)
        out = bag(ids, starts, *weights)
        results.append((out, torch.autograd.grad(out.square().sum(), [*bag.parameters(), *weights])))
    assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_backward_pass_reads_the_weight_of_its_own_call():
    batch, other = random_batch(50), torch.randn(ROWS, DIM, requires_grad=True)
    outputs = [torch.func.functional_call(bag, {"weight": other}, batch) for bag in twins(mode="max")]
    assert_close(*(torch.autograd.grad(out.square().sum(), other) for out in outputs))


@pytest.mark.parametrize("reparametrize", [parametrizations.weight_norm, lambda bag: prune.identity(bag, "weight")])
def test_an_optimizer_refuses_a_weight_that_is_computed(reparametrize):
    ours, theirs = twins(eb.SGD())
    batch = random_batch()
    reparametrize(ours)
    with pytest.raises(ValueError, match="computed from other tensors"):
        ours(*batch)
    with torch.no_grad():
        assert_close(ours(*batch), theirs(*batch))


IDS, STARTS = torch.tensor([1, 2, 3]), torch.tensor([0, 2])


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        ((torch.tensor([1, 2, ROWS]), STARTS), IndexError, "40"),
        ((torch.tensor([1, -1, 3]), STARTS), IndexError, "-1"),
        ((IDS, torch.tensor([0, 4])), ValueError, "offset"),
        ((IDS, torch.tensor([0, 2, 1])), ValueError, "offset"),
        ((IDS, torch.tensor([1, 2])), ValueError, "first offset"),
        ((IDS,), ValueError, "needs offsets"),
        ((IDS[None], STARTS), ValueError, "must be None"),
        ((IDS[None, None], STARTS), ValueError, "3 dimensions"),
        ((IDS.float(), STARTS), TypeError, "input is torch.float32"),
        ((IDS, STARTS.short()), TypeError, "offsets is torch.int16"),
        (([1, 2, 3], STARTS), TypeError, "not list"),
        ((IDS, STARTS, torch.ones(2)), ValueError, "shape"),
        ((IDS, STARTS, IDS), TypeError, "per_sample_weights"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(inputs, error, words):
    bag = eb.EmbeddingBag(ROWS, DIM, mode="sum", max_norm=0.1, optimizer=eb.Adam())
    before = copy_of_state(bag)
    with pytest.raises(error, match=words) as raised:
        bag(*inputs)
    assert isinstance(raised.value, RuntimeError)
    assert_same_state(bag, before)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"mode": "median"}, ValueError),
        ({"_weight": torch.zeros(ROWS, DIM), "dtype": torch.float16}, TypeError),
        ({"optimizer": torch.optim.SGD([torch.zeros(1)])}, TypeError),
    ],
)
def test_bad_arguments_are_refused(options, error):
    with pytest.raises(error):
        eb.EmbeddingBag(ROWS, DIM, **options)


def test_dot_refuses_queries_that_do_not_fit():
    items = eb.Embedding(ROWS, DIM)
    with pytest.raises(ValueError, match=r"queries must have \[1, 19\]"):
        items.dot(torch.ones(2, DIM), IDS[None])
    with pytest.raises(TypeError, match="float16"):
        items.dot(torch.ones(DIM).half(), IDS)
    with pytest.raises(IndexError, match="candidates"):
        items.dot(torch.ones(DIM), IDS + ROWS)

"""torch.compile, export, torch.func and other devices."""

import copy

import embedbag_torch as eb
import pytest
import torch
from torch.testing import assert_close
from twins import Jagged

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")
MODES = ["sum", "mean", "mean_by_count", "sqrtn", "max", "min"]


class Model(torch.nn.Module):
    """Each table is used twice."""

    def __init__(self, **options):
        super().__init__()
        self.items = eb.Embedding(20, 4, padding_idx=0, **options)
        self.tags = eb.EmbeddingBag(20, 4, mode="sum", **options)
        self.pooled = eb.EmbeddingBagCollection([eb.Table("t", 20, 2, feature_names=["a", "b"], mode="max")], **options)
        self.sequences = eb.EmbeddingCollection([eb.Table("t", 20, 2, feature_names=["a", "b"])], **options)
        self.weights = torch.nn.Parameter(torch.rand(3))

    def forward(self, ids, lengths):
        queries = self.items(ids).sum(1) + self.tags(ids, None, self.weights.expand_as(ids)) * self.tags(ids.flip(0))
        queries = queries + self.pooled(ids.flatten(), lengths)
        return self.items.dot(queries, ids).sin().sum() + self.sequences(ids.flatten(), lengths)["b"].sum()


def batch(samples=2):
    return torch.randint(20, (samples, 3)), torch.tensor([1] * samples + [2] * samples)


@pytest.mark.parametrize(
    ("backend", "options"),
    [("aot_eager", {}), ("aot_eager", {"optimizer": eb.Adam(0.1, eps=0.1)}), ("inductor", {"sparse": True})],
)
def test_a_whole_graph_compiles(backend, options):
    torch.compiler.reset()
    plain = Model(**options)
    twin = copy.deepcopy(plain)
    compiled = torch.compile(twin, fullgraph=True, backend=backend)
    for inputs in batch(), batch(), *([batch(5)] if backend != "inductor" else []):
        for model in plain, compiled:
            model(*inputs).backward()
    assert_close(twin.state_dict(), plain.state_dict())
    for ours, wanted in zip(twin.parameters(), plain.parameters(), strict=True):
        assert_close(ours.grad, wanted.grad)


def test_a_compiled_table_may_be_written_before_its_backward_pass():
    items = eb.Embedding(3, 1, max_norm=0.1)
    out = torch.compile(lambda ids: items(ids) + items(ids + 1), fullgraph=True, backend="aot_eager")(torch.tensor([0]))
    items.weight.detach().zero_()
    out.backward()
    assert items.weight.grad.tolist() == [[1], [1], [0]]


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_has_only_pytorchs_operators(strict):
    model, inputs = Model(sparse=True).eval(), batch()
    exported = torch.export.export(model, batch(), strict=strict)
    assert "embedbag" not in exported.graph_module.code
    assert_close(exported.module()(*inputs), model(*inputs))


def test_torch_func_gives_the_gradients_of_backward():
    model, inputs = Model(), batch()
    model(*inputs).backward()
    parameters = dict(model.named_parameters())
    found = torch.func.grad(lambda given: torch.func.functional_call(model, given, inputs))(parameters)
    assert_close(found, {name: parameter.grad for name, parameter in parameters.items()})
    assert_close(torch.vmap(model.items)(inputs[0]), model.items(inputs[0]))


@pytest.mark.parametrize("sparse", [False, True])
def test_second_derivatives_and_batched_gradients(sparse):
    ids, results = torch.randint(9, (4, 3)), []
    for library in eb, torch.nn:
        torch.manual_seed(2)
        items, queries = library.Embedding(9, 5, sparse=sparse), torch.randn(4, 5, requires_grad=True)
        scores = items.dot(queries, ids) if library is eb else (items(ids) * queries[:, None]).sum(-1)
        loss = scores.sin().sum() + items(ids).pow(3).sum()
        first = torch.autograd.grad(loss, [queries] if sparse else [queries, items.weight], create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), [queries, items.weight])
        results.append([each.to_dense() for each in second])
        if not sparse:
            results[-1] += torch.autograd.grad(items(ids), items.weight, torch.randn(2, 4, 3, 5), is_grads_batched=True)
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sparse", [False, True])
def test_float64_gives_what_the_kernels_do(mode, sparse):
    narrow = eb.EmbeddingBagCollection([eb.Table("t", 5, 3, mode=mode, init_std=1)], padding_idx=2, sparse=sparse)
    lengths = torch.tensor([0, 1, 1, 4, 3])
    values, results = torch.tensor([2, 0, 1, 2, 3, 4, 4, 0, 1]), []
    weights = [] if mode in ("max", "min") else [(torch.rand(9) + 0.5).requires_grad_()]
    for model in narrow, copy.deepcopy(narrow).double():
        out = model(Jagged(["t"], values, lengths, *weights))
        gradients = torch.autograd.grad(out.sin().sum(), [*model.parameters(), *weights])
        assert gradients[0].is_sparse == sparse
        results.append([each.to_dense().float() for each in (out, *gradients)])
    assert_close(*results)


def test_a_model_may_start_on_the_meta_device_or_in_inference_mode():
    trained, inputs = Model(optimizer=eb.Adagrad(initial_accumulator_value=1)), batch()
    with torch.device("meta"):
        emptied, assigned = (Model(optimizer=eb.Adagrad(initial_accumulator_value=1)) for _ in range(2))
    assert emptied(*(each.to("meta") for each in inputs)).is_meta
    emptied.to_empty(device="cpu")
    assert (emptied.items.adagrad_state == 1).all()
    emptied.load_state_dict(trained.state_dict())
    assigned.load_state_dict(copy.deepcopy(trained.state_dict()), assign=True)
    with torch.inference_mode():
        served = Model(optimizer=eb.Adagrad())
        served.load_state_dict(trained.state_dict())
        assert_close(served(*inputs), trained(*inputs))
    for model in trained, emptied, assigned:
        model(*inputs).backward()
    for model in emptied, assigned:
        assert_close(model.state_dict(), trained.state_dict())


def test_fx_sees_pytorchs_operators():
    model, ids = torch.nn.Sequential(eb.EmbeddingBag(9, 4)), torch.randint(9, (3, 2))
    assert_close(torch.fx.symbolic_trace(model)(ids), model(ids))
    for refused in eb.Embedding(9, 4, optimizer=eb.SGD()), eb.EmbeddingCollection([eb.Table("t", 9, 4)]):
        with pytest.raises(ValueError, match=r"ordinary loop|torch\.export"):
            torch.fx.symbolic_trace(refused)

"""Seeded random modules, inputs and habits, beside torch.nn's."""

import copy
import pickle
import random

import embedbag_torch as eb
import pytest
import torch
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-2, torch.bfloat16: 4e-1}


def random_options(draw, is_bag):
    rows = draw.randint(1, 30)
    options = {
        "num_embeddings": rows,
        "embedding_dim": draw.choice([1, 3, 8, 19, 70]),
        "padding_idx": draw.choice([None, draw.randrange(-rows, rows)]),
        "max_norm": draw.choice([None, None, 1.5]),
        "norm_type": draw.choice([1.0, 2.0]),
        "dtype": draw.choice([torch.float32, *TOLERANCES]),
    }
    mode = draw.choice(["sum", "mean", "max"]) if is_bag else None
    options["sparse"] = mode != "max" and draw.random() < 0.5
    if is_bag:
        return {**options, "mode": mode, "include_last_offset": draw.random() < 0.5}
    return {**options, "scale_grad_by_freq": not options["sparse"] and draw.random() < 0.3}


def random_inputs(draw, options):
    def ids(*shape):
        wide = torch.randint(options["num_embeddings"], (*shape, 2), dtype=index_type)
        return wide[..., 0] if draw.random() < 0.3 else wide[..., 0].contiguous()

    index_type = draw.choice([torch.int32, torch.int64])
    if "mode" not in options:
        # PyTorch has no sparse gradient for an input of no dimensions.
        return [ids(*(draw.randint(0, 4) for _ in range(draw.randint(options["sparse"], 3))))]
    if draw.random() < 0.4:
        inputs = [ids(draw.randint(1, 5), draw.randint(1, 4)), None]
    else:
        ends = torch.randint(4, (draw.randint(1, 7),)).cumsum(0)
        offsets = torch.nn.functional.pad(ends, (1, 0)).to(index_type)
        inputs = [ids(int(ends[-1])), offsets if options["include_last_offset"] else offsets[:-1]]
    if options["mode"] == "sum" and draw.random() < 0.6:
        inputs.append(torch.rand(inputs[0].shape, dtype=options["dtype"]).requires_grad_(draw.random() < 0.7))
    return inputs


def with_weight(module, weight, inputs):
    return torch.func.functional_call(module, {"weight": weight}, tuple(inputs))


def reparametrized(module, inputs, change):
    change(module)
    return module(*inputs)


def after_a_hook(module, inputs):
    module.weight.register_hook(lambda gradient: gradient * 3)
    return module(*inputs)


def transposed(module, inputs):
    module.weight.data = module.weight.data.T.contiguous().T
    return module(*inputs)


def copied(module, inputs):
    module.load_state_dict(pickle.loads(pickle.dumps(copy.deepcopy(module))).state_dict(), assign=True)
    return copy.copy(module)(*inputs)


HABITS = {
    "once": lambda module, inputs: module(*inputs),
    "twice": lambda module, inputs: module(*inputs) - 3 * module(*inputs),
    "in place": lambda module, inputs: module(*inputs).mul_(2).add_(1),
    "lazy zero": lambda module, inputs: module(*inputs).sgn() + module(*inputs),
    "in a cat": lambda module, inputs: torch.cat([module(*inputs), module(*inputs) * 2], -1),
    "checkpoint": lambda module, inputs: checkpoint(module, *inputs, use_reentrant=False),
    "hook": after_a_hook,
    "transposed": transposed,
    "copied": copied,
}
DENSE_HABITS = {
    "tied": lambda module, inputs: module.weight.mean() + module(*inputs),
    "another weight": lambda module, inputs: with_weight(module, module.weight.flip(0), inputs),
    "weight_norm": lambda module, inputs: reparametrized(module, inputs, parametrizations.weight_norm),
    "pruned": lambda module, inputs: reparametrized(module, inputs, lambda each: prune.identity(each, "weight")),
}


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("habit", [*HABITS, *DENSE_HABITS])
def test_results_and_gradients_are_pytorchs(name, habit):
    for seed in range(60):
        draw = random.Random(f"{name} {habit} {seed}")
        options = random_options(draw, name == "EmbeddingBag")
        if habit in DENSE_HABITS:
            options |= {"sparse": False, "max_norm": None}
        if habit == "weight_norm":
            options |= {"padding_idx": None, "dtype": torch.float32, "embedding_dim": 8}
        if habit in ("twice", "lazy zero", "in a cat"):
            options["max_norm"] = None
        inputs, results = random_inputs(draw, options), []
        for library in eb, torch.nn:
            torch.manual_seed(seed)
            module = getattr(library, name)(**options)
            out = {**HABITS, **DENSE_HABITS}[habit](module, inputs)
            leaves = [*module.parameters(), *(each for each in inputs if each is not None and each.requires_grad)]
            gradients = torch.autograd.grad(out, leaves, torch.randn_like(out))
            assert gradients[0].is_sparse == options["sparse"]
            results.append([out, *leaves, *(each.to_dense() for each in gradients)])
        tolerance = TOLERANCES[options["dtype"]]
        assert_close(*results, rtol=tolerance, atol=tolerance, msg=lambda text: f"{options}: {text}")  # noqa: B023


@pytest.mark.parametrize("seed", range(30))
def test_dot_is_the_product_with_the_rows(seed):
    draw = random.Random(seed)
    options = random_options(draw, is_bag=False)
    shape = [draw.randint(0, 5) for _ in range(draw.randint(1, 3))]
    candidates = torch.randint(options["num_embeddings"], shape)
    queries = torch.randn(*shape[:-1], options["embedding_dim"], dtype=options["dtype"], requires_grad=True)
    results = []
    for library in eb, torch.nn:
        torch.manual_seed(seed)
        items = library.Embedding(**options)
        if options["padding_idx"] is not None:
            items.weight.data[options["padding_idx"]] = 0.25
        scores = (
            items.dot(queries, candidates) if library is eb else (items(candidates) * queries[..., None, :]).sum(-1)
        )
        gradients = torch.autograd.grad(scores, [items.weight, queries], torch.randn_like(scores))
        assert gradients[0].is_sparse == options["sparse"]
        results.append([scores, *(each.to_dense() for each in gradients)])
    assert_close(*results, rtol=TOLERANCES[options["dtype"]], atol=TOLERANCES[options["dtype"]])

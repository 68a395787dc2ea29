"""A module, PyTorch's with the same rows, and batches for both."""

import embedbag_torch as eb
import torch

ROWS, DIM = 40, 19


def twins(optimizer=None, **options):
    theirs = torch.nn.EmbeddingBag(ROWS, DIM, **options)
    ours = eb.EmbeddingBag(ROWS, DIM, **options, optimizer=optimizer)
    ours.load_state_dict(theirs.state_dict(), strict=optimizer is None)
    return ours, theirs


def random_batch(bags=12, rows=ROWS):
    """Ids and starts. Some bags are empty."""
    lengths = torch.randint(5, (bags,))
    return torch.randint(rows, (int(lengths.sum()),)), lengths.cumsum(0) - lengths


def copy_of_state(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def assert_same_state(module, state):
    torch.testing.assert_close(dict(module.state_dict()), dict(state), rtol=0, atol=0)


class Jagged:
    """The methods of TorchRec's KeyedJaggedTensor."""

    def __init__(self, keys, values, lengths, weights=None):
        self.keys, self.values, self.lengths = lambda: keys, lambda: values, lambda: lengths
        self.weights_or_none = lambda: weights


SPREAD = -(2**57)  # Makes keys of row numbers.


class Net(torch.nn.Module):
    """Pooled ids, a sequence and a dense layer. The kind is "torch", "static" or "dynamic"."""

    def __init__(self, kind, **options):
        super().__init__()
        self.kind = kind
        draw = torch.Generator().manual_seed(5)
        starts = torch.randn(2, ROWS, DIM, generator=draw)
        self.head = torch.nn.Linear(DIM, 2)
        self.head.load_state_dict({"weight": torch.randn(2, DIM, generator=draw), "bias": torch.zeros(2)})
        if kind == "dynamic":
            self.bags = eb.EmbeddingBagCollection(
                [eb.Table("t", ROWS, DIM, mode="mean", dynamic=eb.Dynamic())], **options
            )
            self.rows = eb.EmbeddingCollection([eb.Table("t", ROWS, DIM, dynamic=eb.Dynamic())], **options)
            for table, start in zip(self.tables(), starts, strict=True):
                table.assign(torch.arange(ROWS) * SPREAD, start)
        else:
            library = torch.nn if kind == "torch" else eb
            options = {"freeze": False, "sparse": kind == "static", **options}
            self.bags = library.EmbeddingBag.from_pretrained(starts[0].clone(), **options)
            self.rows = library.Embedding.from_pretrained(starts[1].clone(), **options)

    def tables(self):
        return (
            [self.bags.embedding_bags["t"], self.rows.embeddings["t"]]
            if self.kind == "dynamic"
            else [self.bags, self.rows]
        )

    def forward(self, ids):
        if self.kind == "dynamic":
            jagged = (ids * SPREAD).flatten(), torch.full((len(ids),), ids.size(1))
            pooled, rows = self.bags(*jagged), self.rows(*jagged)["t"].view(*ids.shape, DIM)
        else:
            pooled, rows = self.bags(ids), self.rows(ids)
        return self.head(pooled * rows.sin().sum(1)).sin().mean()

    def values(self):
        keys = torch.arange(ROWS) * SPREAD
        rows = [table.find(keys)[0] if self.kind == "dynamic" else table.weight for table in self.tables()]
        return [each.detach().clone() for each in (*rows, *self.head.parameters())]


def assert_alike(first, second):
    torch.testing.assert_close(first.values(), second.values(), rtol=1e-4, atol=1e-4)

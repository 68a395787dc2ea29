"""Writes pytorch.txt: lookups, gradients, optimizers and quantised bytes. It needs PyTorch; the tests do not."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from arrays import RATE, STEPS, Golden, rate_at
from torch.nn import functional

golden = Golden("pytorch", f"PyTorch {torch.__version__}")
table = torch.tensor(golden.values("table", 8, 5))
ids = torch.tensor(golden.put("ids", [3, 1, 3, 7, 2, 2, 0, 5, 2, 6, 3, 3]))
starts = torch.tensor(golden.put("starts", [0, 3, 3, 4, 6, 12]))
weights = torch.tensor(golden.weights("weights", len(ids)))
d_bags = torch.tensor(golden.values("d_bags", len(starts), 5))
d_each = torch.tensor(golden.values("d_each", len(ids), 5))


def differentiate(name: str, d_out: torch.Tensor, lookup: Callable[..., torch.Tensor], **options: Any) -> None:
    leaf = table.clone().requires_grad_()
    out = lookup(ids, leaf, **options)
    out.backward(d_out)
    golden.put(f"{name}.out", out.detach().numpy())
    golden.put(f"{name}.d_table", leaf.grad)


def lookups() -> None:
    for mode in ("sum", "mean", "max"):
        differentiate(mode, d_bags, functional.embedding_bag, offsets=starts, mode=mode)
        differentiate(f"padded_{mode}", d_bags, functional.embedding_bag, offsets=starts, mode=mode, padding_idx=2)
    leaf = weights.clone().requires_grad_()
    differentiate("weighted_sum", d_bags, functional.embedding_bag, offsets=starts, mode="sum", per_sample_weights=leaf)
    golden.put("weighted_sum.d_weights", leaf.grad)
    differentiate("none", d_each, functional.embedding)
    # embedding_bag counts frequencies wrongly on the CPU, so embedding is the reference.
    differentiate("by_frequency", d_each, functional.embedding, scale_grad_by_freq=True)
    for name, norm_type in (("1", 1.0), ("2", 2.0), ("3", 3.0), ("inf", float("inf"))):
        renormed = table.clone()
        functional.embedding(ids, renormed, max_norm=1.75, norm_type=norm_type)
        golden.put(f"renorm_{name}", renormed)


def optimizers() -> None:
    some_rows = golden.ids("step_ids", 7, STEPS, 8)
    every_row = golden.put("step_permutations", [golden.random.permutation(8) for _ in range(STEPS)])
    d_outs = torch.tensor(golden.values("step_d_out", STEPS, 4, 5))

    def train(name: str, kind: type, step_ids: np.ndarray, **options: Any) -> None:
        leaf = table.clone().requires_grad_()
        optimizer = kind([leaf], lr=RATE, **options)
        for step in range(STEPS):
            optimizer.param_groups[0]["lr"] = rate_at(step)
            optimizer.zero_grad()
            bags = torch.tensor(step_ids[step]).reshape(4, 2)
            functional.embedding_bag(bags, leaf, mode="mean", sparse=step_ids is some_rows).backward(d_outs[step])
            optimizer.step()
        golden.put(name, leaf.detach().numpy())

    train("sgd", torch.optim.SGD, some_rows)
    train("adagrad", torch.optim.Adagrad, some_rows)
    train("adagrad_from_half", torch.optim.Adagrad, some_rows, initial_accumulator_value=0.5, eps=0.01)
    train("sparse_adam", torch.optim.SparseAdam, some_rows, eps=0.01)
    # Dense optimizers equal sparse ones when every step touches every row.
    train("sgd_with_decay", torch.optim.SGD, every_row, weight_decay=0.25)
    train("adam", torch.optim.Adam, every_row)
    train("adam_with_decay", torch.optim.AdamW, every_row, betas=(0.8, 0.9), eps=0.01, weight_decay=0.25)


def quantised() -> None:
    rows = golden.random.normal(size=(16, 20)).astype(np.float32)
    rows[0] = 0
    rows[1] = 3.5
    rows[2] = np.linspace(0, 1e-40, 20)
    rows[3] = 1000.3 + rows[3] / 100  # The f16 bias rounds past the maximum, or well below the minimum.
    rows[4] = 1000.1 + rows[4] / 100
    rows[5] *= 1e-6
    rows[6] *= 1e4
    rows[7] = [0, 255, *(np.arange(18) + 0.5)]  # Ties of 8 bits, then of 4 and of 2.
    rows[8] = [0, 15, *(np.arange(18) % 15 + 0.5)]
    rows[9] = [0, 3, *(np.arange(18) % 3 + 0.5)]
    source = torch.tensor(golden.put("unquantised", rows))
    for layout, operator in (("q8", "byte"), ("q4", "4bit"), ("q2", "2bit")):
        packed = getattr(torch.ops.quantized, f"embedding_bag_{operator}_prepack")(source)
        golden.put(f"{layout}.bytes", packed)
        lookup = getattr(torch.ops.quantized, f"embedding_bag_{operator}_rowwise_offsets")
        golden.put(f"{layout}.weighted_sum", lookup(packed, ids + 8, starts, per_sample_weights=weights))


lookups()
optimizers()
quantised()
golden.save()

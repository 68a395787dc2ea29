"""Writes fbgemm.txt: the table-batched operator's arrays, lookups, gradients and fused updates.

It needs fbgemm-gpu-cpu; the tests do not.
"""

from typing import Any

import fbgemm_gpu
import numpy as np
import torch
from arrays import RATE, STEPS, Golden, rate_at
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
    WeightDecayMode,
)

SHAPES = [(6, 4), (5, 8), (3, 4)]
TABLE_OF_FEATURE = [0, 1, 1, 2]
SAMPLES = 3
TOTAL_WIDTH = sum(SHAPES[table][1] for table in TABLE_OF_FEATURE)

golden = Golden("fbgemm", f"fbgemm-gpu-cpu {fbgemm_gpu.__version__}")
flat = torch.tensor(golden.values("flat", sum(rows * dim for rows, dim in SHAPES)))
lengths = golden.put("lengths", [2, 0, 1, 3, 1, 2, 0, 2, 2, 1, 1, 3])
offsets = torch.tensor(golden.put("offsets", [0, *np.cumsum(lengths)]))
rows_at = np.repeat(np.repeat([SHAPES[table][0] for table in TABLE_OF_FEATURE], SAMPLES), lengths)
step_ids = torch.tensor(golden.put("step_ids", golden.random.integers(0, rows_at, (STEPS, len(rows_at)))))
weights = torch.tensor(golden.weights("weights", len(rows_at)))
d_outs = torch.tensor(golden.values("step_d_out", STEPS, SAMPLES, TOTAL_WIDTH))


def operator(
    pooling: PoolingMode, optimizer: EmbOptimType, rate: float, **options: Any
) -> SplitTableBatchedEmbeddingBagsCodegen:
    made = SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for rows, dim in SHAPES],
        feature_table_map=TABLE_OF_FEATURE,
        pooling_mode=pooling,
        optimizer=optimizer,
        learning_rate=rate,
        **options,
    )
    made.weights_host.detach().copy_(flat)
    return made


def differentiate(name: str, pooling: PoolingMode, weighted: bool) -> None:
    # One step of SGD at a rate of 1 moves the tables by their gradient.
    tables = operator(pooling, EmbOptimType.EXACT_SGD, 1.0)
    leaf = weights.clone().requires_grad_() if weighted else None
    mask = torch.tensor([1, 0, 1, 1], dtype=torch.int32) if weighted else None
    out = tables(step_ids[0], offsets, per_sample_weights=leaf, feature_requires_grad=mask)
    out.backward(d_outs[0])
    golden.put(f"{name}.out", out.detach().numpy())
    golden.put(f"{name}.d_flat", flat - tables.weights_host.detach())
    if leaf is not None:
        golden.put("feature_requires_grad", mask)
        golden.put(f"{name}.d_weights", leaf.grad)


def trained(optimizer: EmbOptimType, **options: Any) -> SplitTableBatchedEmbeddingBagsCodegen:
    tables = operator(PoolingMode.SUM, optimizer, RATE, **options)
    for step in range(STEPS):
        tables.set_learning_rate(rate_at(step))
        tables(step_ids[step], offsets, per_sample_weights=weights).backward(d_outs[step])
    return tables


described = operator(PoolingMode.SUM, EmbOptimType.EXACT_SGD, RATE)
for array in ("weights_offsets", "D_offsets", "hash_size_cumsum"):
    golden.put(array, getattr(described, array))
differentiate("sum", PoolingMode.SUM, weighted=False)
differentiate("mean", PoolingMode.MEAN, weighted=False)
differentiate("weighted_sum", PoolingMode.SUM, weighted=True)
golden.put("sgd", trained(EmbOptimType.EXACT_SGD).weights_host.detach())
golden.put("rowwise_adagrad", trained(EmbOptimType.EXACT_ROWWISE_ADAGRAD).weights_host.detach())
# On a CPU, FBGEMM decays a float32 table only if several features share it.
for name, mode in (("l2", WeightDecayMode.L2), ("decoupled", WeightDecayMode.DECOUPLE)):
    decayed = trained(EmbOptimType.EXACT_ROWWISE_ADAGRAD, weight_decay=0.25, weight_decay_mode=mode)
    golden.put(f"{name}.table1", decayed.split_embedding_weights()[1])
golden.save()

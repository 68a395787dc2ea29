"""Writes fbgemm_export.safetensors: IntNBit tables of every kind, as the manual exports them, with their lookups.

It needs fbgemm-gpu-cpu and the package embedbag; the tests do not.
"""

from pathlib import Path
from typing import Any

import embedbag
import fbgemm_gpu
import torch
from fbgemm_gpu.split_embedding_configs import FP8QuantizationConfig, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_inference import IntNBitTableBatchedEmbeddingBagsCodegen
from fbgemm_gpu.tbe.utils import quantize_embs

ROWS, DIM = 3, 16
KINDS = [SparseType(name) for name in ("fp32", "fp16", "fp8", "int8", "int4", "int2")]


def tables_of(op: IntNBitTableBatchedEmbeddingBagsCodegen) -> dict[str, embedbag.Table]:
    tables = {}
    for number, (codes, scale_and_bias) in enumerate(op.split_embedding_weights()):
        _, _, dim, kind, _ = op.embedding_specs[number]
        codes = codes.cpu().contiguous()
        if scale_and_bias is not None:
            table = embedbag.Table(torch.cat([scale_and_bias.cpu(), codes], 1), f"nbit{kind.bit_rate()}", dim)
        elif kind == SparseType.FP8:
            exponent = op.fp8_exponent_bits, op.fp8_exponent_bias
            values = torch.ops.fbgemm.HFP8QuantizedToFloat(codes, *exponent)
            table = embedbag.convert(values, "fp8" if exponent == (4, 7) else "f32")
        else:
            table = embedbag.Table(codes.view(kind.as_dtype()))
        tables[f"table{number}"] = table
    return tables


def operator(exponent: tuple[int, int], **options: Any) -> IntNBitTableBatchedEmbeddingBagsCodegen:
    made = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", ROWS, DIM, kind, EmbeddingLocation.HOST) for kind in KINDS],
        device="cpu",
        output_dtype=SparseType.FP32,
        fp8_exponent_bits=exponent[0],
        fp8_exponent_bias=exponent[1],
        **options,
    )
    made.initialize_weights()
    made.weights_host.zero_()
    made.assign_embedding_weights([quantize_embs(exact, kind, FP8QuantizationConfig(*exponent)) for kind in KINDS])
    return made


exact = torch.randn(ROWS, DIM, generator=torch.Generator().manual_seed(1))
ids = torch.arange(ROWS, dtype=torch.int32).repeat(len(KINDS))
offsets = torch.arange(len(ids) + 1, dtype=torch.int32)
tensors: dict[str, Any] = {}
for name, exponent, options in (
    ("plain", (4, 7), {}),
    ("padded", (4, 7), {"row_alignment": 128}),
    ("reversed", (4, 7), {"reverse_qparam": True, "row_alignment": 16}),
    ("e5m2", (5, 15), {}),
):
    tensors |= {f"{name}.{key}": table for key, table in tables_of(operator(exponent, **options)).items()}
    # FBGEMM's own CPU lookup ignores reverse_qparam, so the values come from an operator without it.
    tensors[f"{name}.out"] = operator(exponent)(ids, offsets)
for kind, (rows, _) in zip(KINDS, operator((4, 7), reverse_qparam=True).split_embedding_weights(False), strict=True):
    tensors[f"reversed_bytes.{kind}"] = rows
made_by = f"make_fbgemm_export.py with fbgemm-gpu-cpu {fbgemm_gpu.__version__}"
embedbag.save(Path(__file__).with_name("fbgemm_export.safetensors"), tensors, {"made_by": made_by})

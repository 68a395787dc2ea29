"""Writes jax.txt: segment reductions and their gradients. It needs JAX; the tests do not."""

from collections.abc import Callable

import jax
import numpy as np
from arrays import Golden

SEGMENTS = 6

golden = Golden("jax", f"JAX {jax.__version__}")
# No two values are equal, since JAX shares a gradient among ties.
values = golden.put("values", (golden.random.permutation(50).reshape(10, 5) / 16 - 1.5).astype(np.float32))
segment_ids = golden.put("segment_ids", [4, 0, 4, 2, 0, 4, 1, 2, 4, 0])
d_out = golden.values("d_out", SEGMENTS, 5)
counts = np.bincount(segment_ids, minlength=SEGMENTS).astype(np.float32)[:, None]


def differentiate(name: str, reduce: Callable[..., jax.Array], divisors: np.ndarray | int = 1) -> None:
    # JAX fills an empty segment with the reduction's identity, which for max and min is infinite.
    out, pull_back = jax.vjp(
        lambda rows: jax.numpy.where(counts > 0, reduce(rows, segment_ids, SEGMENTS) / divisors, 0), values
    )
    golden.put(f"{name}.out", out)
    golden.put(f"{name}.d_values", pull_back(d_out)[0])


differentiate("sum", jax.ops.segment_sum)
differentiate("mean", jax.ops.segment_sum, np.maximum(counts, 1))
differentiate("sqrtn", jax.ops.segment_sum, np.sqrt(np.maximum(counts, 1)))
differentiate("max", jax.ops.segment_max)
differentiate("min", jax.ops.segment_min)
golden.save()

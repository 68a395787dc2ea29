"""Writes tensorflow.txt: weighted combiners, their gradients, and FTRL. It needs TensorFlow; the tests do not."""

import numpy as np
import tensorflow as tf
from arrays import STEPS, Golden, rate_at

golden = Golden("tensorflow", f"TensorFlow {tf.__version__}")
table = golden.values("table", 8, 5)
ids = golden.ids("ids", 8, 12)
offsets = golden.put("offsets", [0, 3, 3, 4, 6, 12])
weights = golden.weights("weights", len(ids))
d_out = golden.values("d_out", len(offsets) - 1, 5)


def ragged(values: tf.Tensor) -> tf.SparseTensor:
    return tf.RaggedTensor.from_row_splits(values, offsets).to_sparse()


def combine(name: str, combiner: str, weighted: bool) -> None:
    rows, factors = tf.Variable(table), tf.Variable(weights)
    with tf.GradientTape() as tape:
        sparse_ids = ragged(tf.constant(ids))
        sparse_weights = sparse_ids.with_values(factors) if weighted else None
        out = tf.nn.embedding_lookup_sparse(rows, sparse_ids, sparse_weights, combiner=combiner)
    d_table, d_weights = tape.gradient(out, [rows, factors], output_gradients=tf.constant(d_out))
    golden.put(f"{name}.out", out)
    golden.put(f"{name}.d_table", tf.convert_to_tensor(d_table))
    if weighted:
        golden.put(f"{name}.d_weights", d_weights)


def ftrl() -> None:
    step_ids = golden.ids("step_ids", 7, STEPS, 8)
    d_outs = golden.values("step_d_out", STEPS, 4, 5)
    for name, l1, l2, beta in (("ftrl", 0.0, 0.0, 0.0), ("ftrl_regularised", 3.0, 0.25, 0.5)):
        rows = tf.Variable(table)
        squares, linear = tf.Variable(np.full_like(table, 0.1)), tf.Variable(np.zeros_like(table))
        for step in range(STEPS):
            distinct, slots = tf.unique(step_ids[step])
            gradient = tf.math.unsorted_segment_sum(np.repeat(d_outs[step] / 2, 2, axis=0), slots, len(distinct))
            tf.raw_ops.ResourceSparseApplyFtrl(
                var=rows.handle,
                accum=squares.handle,
                linear=linear.handle,
                grad=gradient,
                indices=distinct,
                lr=rate_at(step),
                l1=l1,
                l2=l2 + beta / (2 * rate_at(step)),  # The operator has no beta of its own.
                lr_power=-0.5,
            )
        golden.put(name, rows)


for mode in ("sum", "mean", "sqrtn"):
    combine(mode, mode, weighted=False)
    combine(f"weighted_{mode}", mode, weighted=True)
ftrl()
golden.save()

"""Lookups and scores in autograd's graph. Each works on the tensors that it is given, and keeps no others."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import compiled, fallback, kernels, postponed
from .backward_pass import BackwardPass
from .fused import Fusable
from .tensors import Feature, Use, in_memory, is_plain, is_table, is_traced, uncompiled


class Reading(NamedTuple):
    """The features that read one table, and what becomes of its gradient."""

    features: list[Feature]
    sparse: bool
    by_frequency: bool = False
    stepped: Fusable | None = None


def look_up(tables: list[Tensor], readings: list[Reading], side_by_side: bool) -> Sequence[Tensor]:
    """Returns a matrix for each feature, or one that has them side by side."""
    features = [feature for reading in readings for feature in reading.features]
    is_native = not is_traced() and all(is_table(table) and table.dtype == tables[0].dtype for table in tables)
    is_native = is_native and all(is_plain(each.ids) and is_plain(each.weights) for each in features)
    if is_native and not torch.compiler.is_compiling():
        return look_up_eagerly(tables, readings, side_by_side)
    outs = [
        compiled.pool(table, *feature, *how) if is_native else fallback.look_up(table, feature, *how)
        for table, (own, *how, _) in zip(tables, readings, strict=True)
        for feature in own
    ]
    return [torch.cat(outs, 1)] if side_by_side else outs


def look_up_one(table: Tensor, reading: Reading) -> Tensor:
    """For one feature, whose tensors the library is known to be able to read."""
    if torch.compiler.is_compiling():
        out: Tensor = compiled.pool(table, *reading.features[0], reading.sparse, reading.by_frequency)
        return out
    (feature,) = reading.features
    if not torch.is_grad_enabled():
        return kernels.pool(table, feature)
    inputs = [table] if feature.weights is None else [table, feature.weights]
    postpones = reading.sparse and reading.stepped is None and feature.ids.shape[0] >= postponed.LEAST_IDS
    if postpones:
        inputs.append(postponed.last_node(table))
    return Lookup.apply([reading], False, postpones, *inputs)[0]  # type: ignore[no-any-return]


def look_up_eagerly(tables: list[Tensor], readings: list[Reading], side_by_side: bool) -> Sequence[Tensor]:
    if not torch.is_grad_enabled():
        return results_of(tables, readings, side_by_side)
    weights = [each.weights for reading in readings for each in reading.features if each.weights is not None]
    outs: Sequence[Tensor] = Lookup.apply(readings, side_by_side, False, *tables, *weights)
    return outs


def widths_of(tables: Sequence[Tensor], readings: list[Reading]) -> list[int]:
    return [table.shape[1] for table, reading in zip(tables, readings, strict=True) for _ in reading.features]


def results_of(tables: Sequence[Tensor], readings: list[Reading], side_by_side: bool) -> tuple[Tensor, ...]:
    if len(tables) == 1 and len(readings[0].features) == 1:
        return (kernels.pool(tables[0], readings[0].features[0]),)
    features, widths = [reading.features for reading in readings], widths_of(tables, readings)
    if side_by_side:
        wide = tables[0].new_empty(features[0][0].result_count(), sum(widths))
        kernels.look_up(tables, features, wide.split_with_sizes(widths, 1))
        return (wide,)
    counts = [feature.result_count() for own in features for feature in own]
    outs = tuple(tables[0].new_empty(shape) for shape in zip(counts, widths, strict=True))
    kernels.look_up(tables, features, outs)
    return outs


def needs_pytorch(gradients: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated, batched or traced."""
    return torch.is_grad_enabled() or is_traced() or not all(map(is_plain, gradients))


def differentiate(
    function: Callable[[], Sequence[Tensor]], inputs: Sequence[Tensor], d_outs: Sequence[Tensor | None]
) -> list[Tensor | None]:
    with torch.enable_grad():
        pairs = [pair for pair in zip(function(), d_outs, strict=True) if pair[0].requires_grad and pair[1] is not None]
    wanted = [each for each in inputs if each.requires_grad]
    if not pairs:
        return [None] * len(inputs)
    outs, gradients = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(outs, wanted, gradients, create_graph=torch.is_grad_enabled(), allow_unused=True))
    return [next(found) if each.requires_grad else None for each in inputs]


def apart(tensor: Tensor) -> Tensor:
    """The same values in the same graph, in a tensor whose gradient can be asked for without calling any hook."""
    with torch.enable_grad():
        return Alias.apply(tensor) if tensor.requires_grad else tensor


class Alias(torch.autograd.Function):
    """A view would not do, since its gradient cannot be sparse."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def for_later(uses: list[Use]) -> list[Use]:
    """A hook may step weights that are being trained before the backward pass ends."""
    return [
        (
            each._replace(weights=each.weights.clone())
            if each.weights is not None and each.weights.requires_grad
            else each,
            d_out,
        )
        for each, d_out in uses
    ]


def table_gradients(
    ctx: Any, tables: Sequence[Tensor], readings: Sequence[Reading], uses: Sequence[list[Use]]
) -> list[Tensor | None]:
    """The tables are the first tensors that the function was given. One with an optimizer may need no gradient."""
    jobs = {}
    for index, (node, _) in enumerate(ctx.next_functions[: len(tables)]):
        _, sparse, by_frequency, stepped = readings[index]
        if node is None or not uses[index]:
            continue
        if stepped is not None and not by_frequency and stepped._can_skip_gradient(node):
            BackwardPass.current().add(stepped, for_later(uses[index]))
        else:
            jobs[index] = tables[index], uses[index], sparse, by_frequency
    if jobs and getattr(ctx, "postpones", False):
        table, own, sparse, by_frequency = jobs.pop(0)
        postponed.postpone(ctx.next_functions[-1][0], (table, for_later(own), sparse, by_frequency))
    found = dict(zip(jobs, kernels.table_gradients([*jobs.values()]), strict=True)) if jobs else {}
    return [found.get(index) for index in range(len(tables))]


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, readings: list[Reading], side_by_side: bool, postpones: bool, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        """The inputs are the tables, the weights of the features that have them, and any postponed.last_node()."""
        tables = inputs[: len(readings)]
        saved: list[Tensor | None] = []
        for table, reading in zip(tables, readings, strict=True):
            # Autograd refuses the backward pass if a saved tensor is written before it, but cannot see that in `data`.
            saved.append(table if any(map(Feature.reads_rows_backward, reading.features)) else table.data)
            for feature in reading.features:
                saved += feature[:3]
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        ctx.side_by_side, ctx.postpones = side_by_side, postpones
        ctx.forms = [([feature[3:] for feature in features], how) for features, *how in readings]
        return results_of(tables, readings, side_by_side)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *d_outs: Tensor | None) -> tuple[Tensor | None, ...]:
        saved, tables, readings = iter(ctx.saved_tensors), [], []
        for forms, how in ctx.forms:
            tables.append(next(saved))
            readings.append(Reading([Feature(next(saved), next(saved), next(saved), *form) for form in forms], *how))
        if ctx.side_by_side:
            widths = widths_of(tables, readings)
            d_outs = (None,) * len(widths) if d_outs[0] is None else d_outs[0].split_with_sizes(widths, 1)
        needed = ctx.needs_input_grad[3:]
        if needs_pytorch(d_outs):
            return None, None, None, *Lookup.through_pytorch(tables, readings, needed, d_outs), *[None] * ctx.postpones

        next_d_out, uses = iter(d_outs), []
        d_weights: list[Tensor | None] = []
        for table, reading in zip(tables, readings, strict=True):
            own: list[Use] = []
            for feature in reading.features:
                d_out = next(next_d_out)
                if d_out is not None:
                    own.append((feature, in_memory(d_out)))
                if feature.weights is not None:
                    is_needed = d_out is not None and needed[len(tables) + len(d_weights)]
                    d_weights.append(kernels.weight_gradient(table, *own[-1]) if is_needed else None)
            uses.append(own)
        return None, None, None, *table_gradients(ctx, tables, readings, uses), *d_weights, *[None] * ctx.postpones

    @staticmethod
    def through_pytorch(
        tables: list[Tensor], readings: list[Reading], needed: Sequence[bool], d_outs: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        # A table that was saved as `data` has a gradient that does not depend on it, so a new leaf can stand for it.
        tables = [
            apart(table) if table.requires_grad else table.detach().requires_grad_(is_needed)
            for table, is_needed in zip(tables, needed, strict=False)
        ]
        calls = [
            (table, each if each.weights is None else each._replace(weights=apart(each.weights)), sparse, by_frequency)
            for table, (features, sparse, by_frequency, _) in zip(tables, readings, strict=True)
            for each in features
        ]
        weights = [feature.weights for _, feature, _, _ in calls if feature.weights is not None]
        return differentiate(lambda: [fallback.look_up(*call) for call in calls], [*tables, *weights], d_outs)


def dot(table: Tensor, reading: Reading, queries: Tensor) -> Tensor:
    """The reading has one feature, an unweighted sum with a bag for each query. Returns a score for each id."""
    (feature,), sparse, by_frequency, _ = reading
    if is_traced() or not (is_table(table) and is_plain(feature.ids) and is_plain(queries)):
        return fallback.dot(table, feature, queries, sparse, by_frequency)
    is_compiled = torch.compiler.is_compiling()
    scores: Tensor = (
        compiled.dot(queries, table, *feature, sparse, by_frequency)
        if is_compiled
        else Dot.apply(table, queries, reading)
    )
    return scores


class Dot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, queries: Tensor, reading: Reading) -> Tensor:
        (feature,), *ctx.how = reading
        ctx.form = feature[3:]
        ctx.save_for_backward(table, queries, feature.ids)
        return kernels.dot(table, feature, queries)

    @staticmethod
    @uncompiled
    def backward(ctx: Any, d_scores: Tensor) -> tuple[Tensor | None, ...]:
        table, queries, ids = ctx.saved_tensors
        feature = Feature(ids, None, None, *ctx.form)
        if needs_pytorch([d_scores]):
            table, queries = inputs = apart(table), apart(queries)
            return *differentiate(
                lambda: [fallback.dot(table, feature, queries, *ctx.how[:2])], inputs, [d_scores]
            ), None
        # Weighted by the scores' gradients, the rows sum to a query's gradient, and the queries to a row's.
        weighted = feature._replace(weights=in_memory(d_scores))
        d_queries = kernels.pool(table, weighted._replace(padding=None)) if ctx.needs_input_grad[1] else None
        reading = Reading([], *ctx.how)
        # The queries may be the rows of a table that is stepped first.
        use = weighted, queries if reading.stepped is None else queries.clone()
        (d_table,) = table_gradients(ctx, [table], [reading], [[use]])
        return d_table, d_queries, None

"""embedbag beside itself: awkward shapes, short calls and growth, each against the plain case."""

import dataclasses
import functools
import math
from collections.abc import Callable

import torch
from lookups import IDS_PER_CALL, Batches, batches_of, native, require_same_output
from many_tables import BATCH, CRITEO_ROWS
from session import WIDEST, Session
from stack import Model, Stack
from timing import Contestant, medians
from training import EmbedbagTrainer, contestant, gradient_for
from workload import CACHED_ROWS, LARGE_ROWS, LAYOUTS, Batch, Table, id_stream

LINE_FLOATS = 16
SHORT_REPEATS = 2_000
ODD_WIDTHS = {f"width {width}": width for width in (1, 4, 17, 100, 300)}
VARIANTS = (*ODD_WIDTHS, "weights", "padding", "mean", "32-bit ids", "f16 output", "ragged")


def varied(plain: Batches, variant: str) -> Batches:
    bags = IDS_PER_CALL // 20
    weights = torch.rand(IDS_PER_CALL)

    def batches() -> Batch:
        batch = plain()
        if variant == "weights":
            return dataclasses.replace(batch, weights=weights)
        if variant == "padding":  # a tenth of the ids, anywhere
            return dataclasses.replace(batch, ids=batch.ids * (torch.rand(IDS_PER_CALL) >= 0.1), padding_id=0)
        if variant == "32-bit ids":
            return dataclasses.replace(batch, ids=batch.ids.int(), offsets=batch.offsets.int())
        if variant == "ragged":  # as many bags, cut anywhere
            cuts = torch.randint(IDS_PER_CALL, (bags - 1,)).sort().values
            return dataclasses.replace(batch, offsets=torch.cat([batch.offsets[:1], cuts, batch.offsets[-1:]]))
        return batch

    return batches


def cliffs(session: Session) -> None:
    """The plain case is an f32 sum, 64 wide. For an odd width, it is as wide as the next multiple of 16."""
    for case in session.cases("cliffs", ids=("uniform", "cached"), variant=VARIANTS):
        ids, variant = case.labels.values()
        width = ODD_WIDTHS.get(variant, 64)
        plain_width = math.ceil(width / LINE_FLOATS) * LINE_FLOATS
        # The widest table has fewer rows, so that it fits the arena.
        rows = CACHED_ROWS if ids == "cached" else min(LARGE_ROWS, LARGE_ROWS * WIDEST // plain_width)
        plain = session.table("ordinary", "f32", rows, plain_width)
        data = plain.data.view(-1)[: rows * width].view(rows, width)
        table = Table("f32", width, data, f16_output=variant == "f16 output")
        pooling = "mean" if variant == "mean" else "sum"
        batches = functools.partial(id_stream("uniform", rows).bags, IDS_PER_CALL // 20, 20)
        if variant != "padding":
            require_same_output(session, table, varied(batches, variant)(), pooling)
        contestants = {
            "case": native(session, f"{pooling}_lookup", table, varied(batches, variant)),
            "plain": native(session, "sum_lookup", plain, batches),
        }
        case.figures = medians(contestants, IDS_PER_CALL, turns=5)


def short_lookup(session: Session, table: Table, ids: int, length: int) -> Contestant:
    return native(session, "sum_lookup", table, batches_of("cached", length, ids), repeats=SHORT_REPEATS)


def short_calls(session: Session) -> None:
    """Nanoseconds for one call, on cached rows 64 wide."""
    for case in session.cases("short", work=("one bag of 20",), layout=LAYOUTS):
        table = session.table("ordinary", case.labels["layout"], CACHED_ROWS, 64)
        large = native(session, "sum_lookup", table, batches_of("cached", 20, 20 * SHORT_REPEATS))
        case.figures = medians({"case": short_lookup(session, table, 20, 20), "plain": large}, SHORT_REPEATS, turns=9)

    for case in session.cases("short", work=("SGD on ten ids",), layout=("f32",)):
        table = session.table("ordinary", "f32", CACHED_ROWS, 64)
        trainer = EmbedbagTrainer(session, "SGD", table)
        update = functools.partial(
            trainer.prepare, batches_of("cached", 10, 10)(), gradient_for(table, 1), SHORT_REPEATS
        )
        case.figures = medians({"case": update, "plain": short_lookup(session, table, 10, 10)}, SHORT_REPEATS, turns=9)

    for case in session.cases("short", work=("two threads",), layout=("f32",)):
        lookup = short_lookup(session, session.table("ordinary", "f32", CACHED_ROWS, 64), 160, 20)

        def on_threads(threads: int, lookup: Contestant = lookup) -> Callable[[], object]:
            session.embedbag.restart(threads)
            return lookup()

        both: dict[str, Contestant] = {"case": lambda: on_threads(2), "plain": lambda: on_threads(1)}
        case.figures = medians(both, SHORT_REPEATS, turns=9)

    for case in session.cases("short", work=("26 features",), layout=("f32",)):
        stack = Stack(session, Model([CACHED_ROWS] * 26, 64, 1))
        stack.start_embedbag()
        features = functools.partial(stack.embedbag_lookup, stack.model.bags("uniform", 1), SHORT_REPEATS)
        one_table = short_lookup(session, stack.buffer, 26, 1)
        case.figures = medians({"case": features, "plain": one_table}, SHORT_REPEATS, turns=9)


def step_of_ids(session: Session, times: int) -> tuple[Contestant, Contestant]:
    table = session.table("ordinary", "f32", LARGE_ROWS, 64)
    batches = batches_of("uniform", 20, IDS_PER_CALL * times)
    d_out = gradient_for(table, IDS_PER_CALL * times // 20)
    trainer = EmbedbagTrainer(session, "SGD", table)
    return native(session, "sum_lookup", table, batches), contestant(trainer, batches, d_out)


def step_of_tables(session: Session, times: int) -> tuple[Contestant, Contestant]:
    stack = Stack(session, Model([min(rows, 100_000) for rows in CRITEO_ROWS] * times, 32, 1))
    stack.start_embedbag()
    batches = functools.partial(stack.model.bags, "uniform", BATCH)
    d_out = torch.rand(BATCH, stack.model.total_width)
    return lambda: stack.embedbag_lookup(batches()), lambda: stack.embedbag_update(batches(), d_out)


def growth(session: Session) -> None:
    """Microseconds for a lookup and an update, and kilobytes of scratch."""
    for case in session.cases("growth", grown=("ids", "tables")):
        for times in 1, 10:
            session.embedbag.restart(threads=1)
            lookup, update = (step_of_ids if case.labels["grown"] == "ids" else step_of_tables)(session, times)
            case.figures[f"time x{times}"] = sum(medians({"lookup": lookup, "update": update}, 1e3).values())
            case.figures[f"scratch x{times}"] = session.embedbag.scratch_bytes() / 1e3

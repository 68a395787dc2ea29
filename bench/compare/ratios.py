"""Sums up the measured cases as ratios of times. No mean mixes cases on one thread with cases on two."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from results import Case, Results

IN_HUGE_PAGES = "embedbag, huge pages"


@dataclass
class Row:
    """A row of the summary. Each column has the ratios of its cases, which `reduce` makes into one figure."""

    work: str
    columns: list[list[float]]
    reduce: Callable[[list[float]], float] = statistics.geometric_mean


def ratios(cases: list[Case], above: str = "PyTorch", below: str = "embedbag") -> list[float]:
    return [case.figures[above] / case.figures[below] for case in cases]


def on_threads(cases: list[Case], threads: int) -> list[Case]:
    return [case for case in cases if case.threads == threads]


def of_figures(above: str, below: str = "embedbag") -> Callable[[Case], float]:
    return lambda case: case.figures[above] / case.figures[below]


def whole_step(case: Case) -> float:
    theirs, ours = (case.figures[f"{side} lookup"] + case.figures[f"{side} update"] for side in ("FBGEMM", "embedbag"))
    return theirs / ours


def without_empty_call(case: Case) -> float:
    theirs, ours = (case.figures[side] - case.figures[f"{side}, empty call"] for side in ("FBGEMM", "embedbag"))
    return theirs / ours


def thread_gains(cases: list[Case], figure: str) -> list[float]:
    times = {case.name: case.figures[figure] for case in cases}
    pairs = ((name, name.replace("threads=1", "threads=2")) for name in times if "threads=1" in name)
    return [times[one] / times[two] for one, two in pairs if two in times]


def beside_peers(results: Results, avx2: Results) -> list[Row]:
    """The peer's time over embedbag's, on one thread and on two."""
    pytorch, fbgemm = of_figures("PyTorch"), of_figures("FBGEMM")
    lookup, update = of_figures("FBGEMM lookup", "embedbag lookup"), of_figures("FBGEMM update", "embedbag update")

    def by_threads(cases: list[Case], ratio: Callable[[Case], float] = pytorch) -> list[list[float]]:
        return [[ratio(case) for case in on_threads(cases, threads)] for threads in (1, 2)]

    def with_parts(work: str, group: str) -> list[Row]:
        return [
            Row(work, by_threads(results.select(group))),
            Row("… worst case", by_threads(results.select(group)), min),
            Row("… f32 and f16", by_threads(results.select(group, layout=("f32", "f16")))),
            Row("… q8 and q4", by_threads(results.select(group, layout=("q8", "q4")))),
        ]

    large, tables, mixed, sample = (results.select(group) for group in ("lookup", "tables", "mixed", "sample"))
    return [
        *with_parts("Lookup, 4M rows, the same memory", "lookup"),
        Row("… both sides on AVX2", by_threads(avx2.select("lookup"))),
        Row("Lookup, 4M rows, in embedbag's huge pages", by_threads(large, of_figures("PyTorch", IN_HUGE_PAGES))),
        *with_parts("Lookup, 1,000 rows", "cached"),
        Row("Max lookup", by_threads(results.select("max"))),
        *(Row(f"Fused {name} step", by_threads(results.select(name.lower()))) for name in ("SGD", "Adagrad", "Adam")),
        Row("26 tables of one width, lookup", by_threads(tables, lookup)),
        Row("… backward with row-wise Adagrad", by_threads(tables, update)),
        Row("… whole step", by_threads(tables, whole_step)),
        Row("26 tables of mixed widths, lookup", by_threads(mixed, lookup)),
        Row("… whole step", by_threads(mixed, whole_step)),
        Row("… with a million rows in every table", by_threads(results.select("million"), whole_step)),
        Row("Mixed widths in q8, batch 128", by_threads(results.select("serving"), fbgemm)),
        Row("Mixed widths in q8, one sample", by_threads(sample, without_empty_call)),
        Row("… with the cost of the call from Python", by_threads(sample, fbgemm)),
        Row(
            "Lookup in IntNBit rows", by_threads(results.select("imported", layout=("nbit8", "nbit4", "nbit2")), fbgemm)
        ),
        Row("Lookup in fp8 rows", by_threads(results.select("imported", layout=("fp8",)), fbgemm)),
        *(Row(f"Convert f32 to {to}", by_threads(results.select("convert", layout=(to,)))) for to in ("q8", "q4")),
    ]


def beside_plain(results: Results) -> list[Row]:
    """A variant's time over the plain lookup's, on 4M rows and on 1,000."""

    def row(work: str, prefix: str) -> Row:
        columns = (results.select("cliffs", ids=(ids,)) for ids in ("uniform", "cached"))
        wanted = ([case for case in cases if case.labels["variant"].startswith(prefix)] for cases in columns)
        return Row(work, [ratios(cases, "case", "plain") for cases in wanted], max)

    return [
        row("Worst odd width", "width"),
        row("Weights", "weights"),
        row("Padding", "padding"),
        row("Mean", "mean"),
        row("32-bit ids", "32-bit ids"),
        row("f16 output", "f16 output"),
        row("Ragged bags", "ragged"),
    ]


def beside_itself(results: Results) -> list[Row]:
    def worst(work: str, measured: list[float]) -> Row:
        return Row(work, [measured], max)

    def short(work: str) -> list[float]:
        return ratios(results.select("short", work=(work,)), "case", "plain")

    large, grown = results.select("lookup"), results.select("growth")
    return [
        Row(
            "Time of a large lookup ÷ a bare loop's, one thread",
            [ratios(on_threads(large, 1), IN_HUGE_PAGES, "bare loop")],
        ),
        Row("… two threads", [ratios(on_threads(large, 2), IN_HUGE_PAGES, "bare loop")]),
        Row("Speed-up of a large lookup on two threads", [thread_gains(large, IN_HUGE_PAGES)]),
        worst("Time of a lookup of 8 bags, two threads ÷ one", short("two threads")),
        worst("Time of one bag of 20 ÷ its share of a large batch, worst layout", short("one bag of 20")),
        worst("Time of one sample of 26 features ÷ 26 bags on one table", short("26 features")),
        worst("Time of an SGD update of ten ids ÷ their lookup", short("SGD on ten ids")),
        worst("Growth in time for ten times the ids or tables, worst case", ratios(grown, "time x10", "time x1")),
        worst("… in scratch memory", ratios(grown, "scratch x10", "scratch x1")),
    ]

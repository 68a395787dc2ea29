"""Writes the measured cases as Markdown."""

import re
import statistics
from collections.abc import Iterable
from pathlib import Path

from results import Case, Results
from targets import Target, beside_itself, beside_peers, ratios

TITLES = {
    "lookup": "Sum lookup, 4 million rows (ns per id)",
    "cached": "Sum lookup, 1,000 rows (ns per id)",
    "max": "Max lookup (ns per id)",
    "sgd": "SGD step (ns per id)",
    "adagrad": "Adagrad step (ns per id)",
    "adam": "Adam step (ns per id)",
    "tables": "26 tables, batch 2,048 (ns per id)",
    "cliffs": "Awkward shapes, f32, bags of 20 (ns per id)",
    "short": "Short calls, 64 wide (ns per call)",
    "growth": "Growth (µs for a lookup and an update; kB)",
}


def table(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = list(head)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def target_table(targets: list[Target], measure: str) -> str:
    rows = (
        (t.work, len(t.ratios), f"{t.value:.2f}", f"{'≤' if t.at_most else '≥'} {t.goal:g}", "" if t.met else "missed")
        for t in targets
        if t.ratios
    )
    return table(("Work", "Cases", measure, "Target", ""), rows)


def gain_table(results: Results) -> str:
    """Which part of the gain is the kernel, and which the allocator."""
    columns = {
        "embedbag, the same memory": "embedbag",
        "PyTorch on huge pages": "PyTorch, huge pages",
        "embedbag, own table": "embedbag, own table",
        "The floor": "floor",
    }
    layouts = dict.fromkeys(case.labels["layout"] for case in results.select("lookup"))
    parts = {layout: results.select("lookup", layout=(layout,)) for layout in layouts}
    rows = (
        (layout, *(f"{statistics.geometric_mean(ratios(cases, below=name)):.2f}" for name in columns.values()))
        for layout, cases in parts.items()
    )
    return table(("Times PyTorch, 4M rows", *columns), rows)


def summary(results: Results, avx2: Results) -> str:
    peers = target_table(beside_peers(results, avx2), "Times the peer")
    return "\n\n".join([results.machine, peers, gain_table(results), target_table(beside_itself(results), "Measured")])


def case_table(cases: list[Case]) -> str:
    """A case's figures on one and on two threads share a cell."""
    merged: dict[tuple[object, ...], list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.labels.get("threads", 1)):
        merged.setdefault(tuple(value for label, value in case.labels.items() if label != "threads"), []).append(case)
    names = list(cases[0].figures)
    rows = (
        (*labels, *(" / ".join(f"{case.figures[name]:.1f}" for case in same) for name in names))
        for labels, same in merged.items()
    )
    return table((*(label for label in cases[0].labels if label != "threads"), *names), rows)


def publish(results: Results, avx2: Results, docs: Path) -> None:
    page = docs / "performance.md"
    marked = re.compile(r"(?<=<!-- bench/compare -->\n).*?(?=\n<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(lambda _: summary(results, avx2), page.read_text(), count=1))

    parts = [
        "# Host performance, case by case",
        "`bench/compare` writes this page. [Performance](performance.md) has the method, the hardware and the means.\n"
        "Two figures in a cell are for one thread and for two. `cached` ids are uniform over 1,000 rows.",
    ]
    for group, title in TITLES.items():
        if cases := results.select(group):
            parts += [f"## {title}", case_table(cases)]
    (docs / "performance-cases.md").write_text("\n\n".join(parts) + "\n")

"""Writes the measured cases as Markdown."""

import re
import statistics
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ratios import IN_HUGE_PAGES, Row, beside_itself, beside_peers, beside_plain, ratios
from results import Case, Results

TITLES = {
    "lookup": "Sum lookup, 4 million rows (ns per id)",
    "cached": "Sum lookup, 1,000 rows (ns per id)",
    "max": "Max lookup (ns per id)",
    "sgd": "SGD step (ns per id)",
    "adagrad": "Adagrad step (ns per id)",
    "adam": "Adam step (ns per id)",
    "tables": "26 tables of one width, batch 2,048 (ns per id)",
    "mixed": "26 tables of mixed widths, batch 2,048 (ns per id)",
    "million": "The same with a million rows in every table (ns per id)",
    "serving": "Mixed widths in q8 (ns per id)",
    "sample": "Mixed widths in q8, one sample (ns per call)",
    "imported": "fp8 and IntNBit rows, in place (ns per id)",
    "convert": "Convert from f32 (ns per row)",
    "cliffs": "Awkward shapes, f32, bags of 20 (ns per id)",
    "short": "Short calls, 64 wide (ns per call)",
    "growth": "Growth (µs for a lookup and an update; kB)",
}


def table(head: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = list(head)
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [head, ["---"] * len(head), *rows])


def ratio_table(title: str, columns: tuple[str, ...], rows: list[Row]) -> str:
    """Rows without results are left out. The count of cases is for one column."""
    lines = [
        (row.work, max(map(len, row.columns)), *(f"{row.reduce(cell):.2f}" if cell else "" for cell in row.columns))
        for row in rows
        if any(row.columns)
    ]
    return table((title, "Cases", *columns), lines) if lines else ""


def gain_table(results: Results) -> str:
    """Which part of the gain is the kernel, and which the allocator."""
    columns = {
        "embedbag, the same memory": "embedbag",
        "PyTorch on huge pages": "PyTorch, huge pages",
        "embedbag on huge pages": IN_HUGE_PAGES,
        "A bare loop": "bare loop",
    }
    layouts = dict.fromkeys(case.labels["layout"] for case in results.select("lookup", threads=(1,)))
    parts = {layout: results.select("lookup", layout=(layout,), threads=(1,)) for layout in layouts}
    rows = (
        (layout, *(f"{statistics.geometric_mean(ratios(cases, below=name)):.2f}" for name in columns.values()))
        for layout, cases in parts.items()
    )
    return table(("Times as fast as PyTorch, 4M rows, one thread", *columns), rows) if parts else ""


def summary(results: Results, avx2: Results) -> str:
    parts = [
        results.machine,
        ratio_table("Times as fast as the peer", ("One thread", "Two threads"), beside_peers(results, avx2)),
        gain_table(results),
        ratio_table("Time ÷ the plain lookup's, one thread", ("4M rows", "1,000 rows"), beside_plain(results)),
        ratio_table("Work", ("Measured",), beside_itself(results)),
    ]
    return "\n\n".join(part for part in parts if part)


def case_table(cases: list[Case]) -> str:
    """A case's figures on one and on two threads share a cell."""
    merged: dict[tuple[object, ...], list[Case]] = {}
    for case in sorted(cases, key=lambda case: case.threads):
        merged.setdefault(tuple(value for label, value in case.labels.items() if label != "threads"), []).append(case)
    names = list(cases[0].figures)
    rows = (
        (*labels, *(" / ".join(f"{case.figures[name]:.1f}" for case in same) for name in names))
        for labels, same in merged.items()
    )
    return table((*(label for label in cases[0].labels if label != "threads"), *names), rows)


def cases_page(results: Results) -> str:
    parts = [
        "# Host performance, case by case",
        "`bench/compare` writes this page. [Performance](performance.md) has the method, the hardware and the means.\n"
        "Two figures in a cell are for one thread and for two. `cached` ids are uniform over 1,000 rows.",
    ]
    for group, title in TITLES.items():
        if cases := results.select(group):
            parts += [f"## {title}", case_table(cases)]
    return "\n\n".join(parts) + "\n"


def count_figures(page: str) -> Counter[str]:
    """By the title of their section."""
    sections = (section.partition("\n") for section in page.split("\n## ")[1:])
    return Counter({title: len(re.findall(r"\d\.\d", body)) for title, _, body in sections})


def publish(results: Results, avx2: Results, docs: Path) -> None:
    """The results are not in the repository, so those at hand may be fewer than the published ones."""
    listing, listed = docs / "performance-cases.md", cases_page(results)
    if lost := count_figures(listing.read_text()) - count_figures(listed):
        titles = "".join(f"\n  {title}" for title in lost)
        raise SystemExit(f"Nothing was published. Measure all of these, or delete them from {listing}:{titles}")
    listing.write_text(listed)

    page = docs / "performance.md"
    marked = re.compile(r"(?<=<!-- bench/compare -->\n).*?(?=\n<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(lambda _: summary(results, avx2), page.read_text(), count=1))

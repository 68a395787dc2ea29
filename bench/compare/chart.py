"""Draws the speed of every case on one thread as a multiple of the peer's."""

import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from ratios import OWN_TABLE, on_threads, ratios, whole_step, without_empty_call
from results import Case, Results
from workload import LAYOUTS


def series(results: Results) -> dict[str, list[float]]:
    def select(group: str, **allowed: tuple[str, ...]) -> list[Case]:
        return on_threads(results.select(group, **allowed), 1)

    large = {layout: select("lookup", layout=(layout,)) for layout in LAYOUTS}
    everything = {
        **{f"{layout}, 4M rows, the same memory": ratios(cases) for layout, cases in large.items()},
        **{f"{layout}, 4M rows, own table": ratios(cases, below=OWN_TABLE) for layout, cases in large.items()},
        **{f"{layout}, 1,000 rows": ratios(select("cached", layout=(layout,))) for layout in LAYOUTS},
        "26 tables, lookup": ratios(select("tables"), "FBGEMM lookup", "embedbag lookup"),
        "26 tables, update": ratios(select("tables"), "FBGEMM update", "embedbag update"),
        "mixed widths, lookup": ratios(select("mixed"), "FBGEMM lookup", "embedbag lookup"),
        "mixed widths, whole step": [whole_step(case) for case in select("mixed")],
        "mixed widths, q8, batch 128": ratios(select("serving"), "FBGEMM"),
        "mixed widths, q8, one sample": [without_empty_call(case) for case in select("sample")],
        "convert to q8 and q4": ratios(select("convert")),
        "max lookup": ratios(select("max")),
        **{f"{name} step": ratios(select(name.lower())) for name in ("SGD", "Adagrad", "Adam")},
    }
    return {name: values for name, values in everything.items() if values}


def draw(results: Results, path: Path) -> None:
    rows = series(results)
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for height, values in enumerate(rows.values()):
        for colour, dots in ("#0072b2", [v for v in values if v >= 1]), ("#d55e00", [v for v in values if v < 1]):
            axes.plot(dots, [height] * len(dots), "o", color=colour, alpha=0.55, markersize=5, markeredgewidth=0)
        axes.plot(statistics.geometric_mean(values), height, "|", color="black", markersize=13, markeredgewidth=2)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.set_title("embedbag's speed ÷ PyTorch's or FBGEMM's, one thread", loc="left", fontsize=11)
    axes.set_xlabel("A dot is a case, orange where embedbag loses. A bar is the geometric mean.")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "embedbag"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

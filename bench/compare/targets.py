"""The project's speed targets, and how each is computed from the measured cases."""

import statistics
from dataclasses import dataclass

from results import Case, Results


@dataclass
class Target:
    work: str
    ratios: list[float]
    goal: float
    at_most: bool = False
    every_case: bool = False  # or else the geometric mean

    @property
    def value(self) -> float:
        if self.every_case:
            return max(self.ratios) if self.at_most else min(self.ratios)
        return statistics.geometric_mean(self.ratios)

    @property
    def met(self) -> bool:
        """Judged as it is printed, to two decimals."""
        return round(self.value, 2) <= self.goal if self.at_most else round(self.value, 2) >= self.goal


def ratios(cases: list[Case], above: str = "PyTorch", below: str = "embedbag") -> list[float]:
    return [case.figures[above] / case.figures[below] for case in cases]


def whole_step(case: Case, side: str) -> float:
    return case.figures[f"{side} lookup"] + case.figures[f"{side} update"]


def thread_gains(cases: list[Case], figure: str) -> list[float]:
    times = {case.name: case.figures[figure] for case in cases}
    pairs = ((name, name.replace("threads=1", "threads=2")) for name in times if "threads=1" in name)
    return [times[one] / times[two] for one, two in pairs if two in times]


def beside_peers(results: Results, avx2: Results) -> list[Target]:
    """Each ratio is the peer's time over embedbag's."""
    own = "embedbag, own table"
    large, cached, tables = (results.select(group) for group in ("lookup", "cached", "tables"))
    floats, quantised, one = ("f32", "f16"), ("q8", "q4"), (1,)
    large_floats = results.select("lookup", layout=floats, threads=one)
    adaptive = results.select("adagrad") + results.select("adam")
    return [
        Target("Lookup, 4M rows, the same memory", ratios(large), 1.6),
        Target("… worst case", ratios(large), 1.0, every_case=True),
        Target("… f32 and f16, one thread", ratios(large_floats), 1.25),
        Target("… q8 and q4, one thread", ratios(results.select("lookup", layout=quantised, threads=one)), 1.4),
        Target("… both sides on AVX2", ratios(avx2.select("lookup")), 1.3),
        Target("Lookup, 4M rows, in embedbag's own table", ratios(large, below=own), 2.0),
        Target("… f32 and f16, one thread", ratios(large_floats, below=own), 1.45),
        Target("Lookup, 1,000 rows", ratios(cached), 1.3),
        Target("… worst case", ratios(cached), 0.95, every_case=True),
        Target("… f32 and f16, one thread", ratios(results.select("cached", layout=floats, threads=one)), 1.0),
        Target("… q8 and q4, one thread", ratios(results.select("cached", layout=quantised, threads=one)), 1.0),
        Target("Max lookup, one thread", ratios(results.select("max")), 8),
        Target("Fused SGD step", ratios(results.select("sgd")), 8),
        Target("… one thread", ratios(results.select("sgd", threads=one)), 6),
        Target("Fused Adagrad and Adam steps", ratios(adaptive), 25),
        Target("… Adagrad", ratios(results.select("adagrad")), 15),
        Target("… Adam", ratios(results.select("adam")), 15),
        Target("26 tables, lookup", ratios(tables, "FBGEMM lookup", "embedbag lookup"), 1.3),
        Target("26 tables, backward with row-wise Adagrad", ratios(tables, "FBGEMM update", "embedbag update"), 2),
        Target("26 tables, whole step", [whole_step(c, "FBGEMM") / whole_step(c, "embedbag") for c in tables], 2.5),
    ]


def beside_itself(results: Results) -> list[Target]:
    def limit(work: str, measured: list[float], goal: float) -> Target:
        return Target(work, measured, goal, at_most=True, every_case=True)

    def against_plain(group: str, **allowed: tuple[str, ...]) -> list[float]:
        return ratios(results.select(group, **allowed), "case", "plain")

    large, grown = results.select("lookup"), results.select("growth")
    return [
        Target("Lookup in an own table ÷ the floor", ratios(large, "embedbag, own table", "floor"), 1.25, at_most=True),
        limit("Odd widths, weights, padding, ragged ÷ plain, 4M rows", against_plain("cliffs", ids=("uniform",)), 1.3),
        limit("… 1,000 rows", against_plain("cliffs", ids=("cached",)), 1.3),
        Target("Large lookup, one thread ÷ two", thread_gains(large, "embedbag, own table"), 1.7),
        limit("Lookup of 8 bags, two threads ÷ one", against_plain("short", work=("two threads",)), 1),
        limit("One bag of 20 ÷ its share of a large batch", against_plain("short", work=("one bag of 20",)), 2),
        limit("26 features, batch 1 ÷ 26 bags on one table", against_plain("short", work=("26 features",)), 2),
        limit("SGD update of ten ids ÷ their lookup", against_plain("short", work=("SGD on ten ids",)), 4),
        limit("Ten times the ids or the tables: time", ratios(grown, "time x10", "time x1"), 11),
        limit("… scratch", ratios(grown, "scratch x10", "scratch x1"), 11),
        limit("Seconds to compile one lookup at `-O2`", [c.figures["seconds"] for c in results.select("compile")], 4),
    ]

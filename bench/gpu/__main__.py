"""Times lookup and the training step beside PyTorch's, a row at a time. bench/gpu_check builds and runs this."""

import argparse
import ctypes
import statistics
import sys
from typing import NamedTuple

import torch
from cases import CASES, Case, make_inputs, pytorch_calls
from measure import check_results, copy_bandwidth, microseconds
from native import library_calls


class Pair(NamedTuple):
    """The library's time and PyTorch's, in microseconds."""

    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def cells(self) -> list[str]:
        return [f"{self.ours:.1f}", f"{self.theirs:.1f}", f"{self.ratio:.2f}"]


class Timing(NamedTuple):
    case: Case
    lookup: Pair
    step: Pair | None


def time_case(library: ctypes.CDLL, case: Case) -> Timing:
    inputs = make_inputs(case)
    theirs = pytorch_calls(case, inputs)
    with library_calls(library, case, inputs) as ours:
        check_results(case, inputs, ours)
        lookup = Pair(microseconds(ours.lookup), microseconds(theirs.lookup))
        step = Pair(microseconds(ours.step), microseconds(theirs.step)) if ours.step and theirs.step else None
        return Timing(case, lookup, step)


def print_row(*cells: object) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def summary_of(pairs: list[Pair]) -> str:
    ratios = [pair.ratio for pair in pairs]
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""


def print_means(timings: list[Timing]) -> None:
    print("\nTimes PyTorch's speed: the geometric mean, and the worst case.\n")
    print_row("Rows", "Bags", "Lookup", "Step")
    print_row("---", "---", "--:", "--:")
    for layouts in (("f32", "f16"), ("q8", "q4")):
        for sizes in ((1024,), (65536,), (1024, 65536)):
            some = [each for each in timings if each.case.layout in layouts and each.case.bags in sizes]
            lookups, steps = [each.lookup for each in some], [each.step for each in some if each.step]
            print_row(", ".join(layouts), ", ".join(map(str, sizes)), summary_of(lookups), summary_of(steps))


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/gpu", description=__doc__)
    parser.add_argument("library", help="calls.cu, built as a shared library")
    library = ctypes.CDLL(parser.parse_args().library)
    torch.manual_seed(0)
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. A copy moves {bandwidth / 1e3:.0f} GB/s.\n")
    print_row("Rows, bags x ids", "Of copy", "Lookup, µs", "PyTorch", "Ratio", "Step, µs", "PyTorch", "Ratio")
    print_row("---", *["--:"] * 7)
    timings = []
    for case in CASES:
        try:
            timing = time_case(library, case)
        except (AssertionError, RuntimeError) as error:
            print_row(case, "FAILED: " + " ".join(str(error).split()))
            continue
        timings.append(timing)
        share = f"{case.lookup_bytes / timing.lookup.ours / bandwidth:.0%}" if case.ids == "uniform" else ""
        print_row(case, share, *timing.lookup.cells(), *(timing.step.cells() if timing.step else [""] * 3))
    print_means(timings)
    return 0 if len(timings) == len(CASES) else 1


if __name__ == "__main__":
    sys.exit(main())

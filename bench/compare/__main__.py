"""Times embedbag beside PyTorch and FBGEMM in one process, and prints a summary of the ratios.

Run it as `python bench/compare`. It needs Linux, CMake, torch, numpy, fbgemm-gpu-cpu, matplotlib and 16 GB of memory.
"""

import argparse
import importlib
import os
import platform
import re
import subprocess
import warnings
from pathlib import Path

import report
from results import Results

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench"
# Imported late, because PyTorch reads its instruction set from the environment as it loads.
GROUPS = {
    "lookup": ("lookups", "large"),
    "cached": ("lookups", "cached"),
    "max": ("lookups", "maximum"),
    "sgd": ("training", "sgd"),
    "adagrad": ("training", "adagrad"),
    "adam": ("training", "adam"),
    "tables": ("many_tables", "one_width"),
    "mixed": ("many_tables", "mixed"),
    "million": ("many_tables", "million_rows"),
    "serving": ("serving", "small_batch"),
    "sample": ("serving", "one_sample"),
    "imported": ("imported", "in_place"),
    "convert": ("conversion", "convert"),
    "cliffs": ("shapes", "cliffs"),
    "short": ("shapes", "short_calls"),
    "growth": ("shapes", "growth"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python bench/compare", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of {', '.join(GROUPS)}; by default all")
    parser.add_argument("--case", action="append", default=[], metavar="REGEX", help="only cases that match each")
    parser.add_argument("--avx2", action="store_true", help="cap both sides to AVX2, and keep those results apart")
    parser.add_argument("--no-build", action="store_true", help="use the library that is in build/bench")
    parser.add_argument("--no-run", action="store_true", help="only report the results so far")
    parser.add_argument("--processor", metavar="NAME", help="the name to report, where a virtual machine hides it")
    parser.add_argument("--publish", action="store_true", help="write the tables and the charts into docs/")
    arguments = parser.parse_args()
    if unknown := [group for group in arguments.groups if group not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    if arguments.no_run and (arguments.groups or arguments.case or arguments.processor):
        parser.error("--no-run takes no groups, cases or processor")
    return arguments


def build() -> None:
    options = ["BUILD_BENCHMARKS=ON", "BUILD_EXAMPLES=OFF", "USE_NVCC=OFF"]
    configure = ["cmake", "-S", str(ROOT), "-B", str(BUILD), "-DCMAKE_CXX_FLAGS_RELEASE=-O2"]
    subprocess.run([*configure, *(f"-DEMBEDBAG_{option}" for option in options)], check=True)
    jobs = str(len(os.sched_getaffinity(0)))
    subprocess.run(["cmake", "--build", BUILD, "--target", "compare", "--parallel", jobs], check=True)


def describe_machine(processor: str | None, isa: str, torch_version: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    compiler = subprocess.check_output([os.environ.get("CXX", "c++"), "--version"], text=True).splitlines()[0]
    processor = processor or (model[1] if model else platform.machine())
    return f"{processor}, {os.cpu_count()} cores, `{isa}` kernels; {compiler} at `-O2`; PyTorch {torch_version}."


def measure(arguments: argparse.Namespace, results: Results) -> None:
    if arguments.avx2:
        os.environ.update(ATEN_CPU_CAPABILITY="avx2", FBGEMM_ENABLE_INSTRUCTIONS="AVX2")
    import torch
    from native import Embedbag
    from session import Session
    from timing import keep_freed_memory

    warnings.filterwarnings("ignore", "Sparse invariant checks")
    keep_freed_memory()
    torch.manual_seed(1)
    embedbag = Embedbag(BUILD / "bench" / "libcompare.so", arguments.avx2)
    results.machine = describe_machine(arguments.processor, embedbag.isa, torch.__version__)
    session = Session(embedbag, results, arguments.case)
    for group in arguments.groups or GROUPS:
        module, function = GROUPS[group]
        getattr(importlib.import_module(module), function)(session)


def main() -> None:
    arguments = parse_arguments()
    best, capped = Results(BUILD / "results.json"), Results(BUILD / "results-avx2.json")
    if not arguments.no_run:
        if not arguments.no_build:
            build()
        measure(arguments, capped if arguments.avx2 else best)
    print(report.summary(best, capped))
    if arguments.publish:
        report.publish(best, capped, ROOT / "docs")
        chart = importlib.import_module("chart")
        chart.draw_headlines(best, ROOT / "docs" / "speed.svg")
        chart.draw_cases(best, ROOT / "docs" / "performance.svg")


if __name__ == "__main__":
    main()

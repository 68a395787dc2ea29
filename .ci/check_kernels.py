"""Checks the library's kernels in a PTX file: wide loads and stores, no floating-point atomics, and no spills."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ARCHITECTURES = ["sm_80", "sm_90"]
# For each kind of kernel, the 16-byte loads that must follow one another with no branch between them.
LEAST_WIDE_LOADS = {"pool_threads": 4, "sum_chunks": 4, "deliver_runs": 1}
WIDE_LOAD = re.compile(r"\bld(?:\.global)?(?:\.nc)?\.(?:v4\.[buf]32|v2\.[buf]64)\b")
WIDE_STORE = re.compile(r"\bst(?:\.global)?\.(?:v4\.[buf]32|v2\.[buf]64)\b")
BRANCH = re.compile(r"\bbra\b|^\$L__\w+:", re.MULTILINE)
FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.[\w.]*\.b?f(?:16|32|64)")
SPILLS = re.compile(r"Function properties for (\w+)\n.* (\d+) bytes spill stores")


def code_problems(ptx: str) -> Iterator[str]:
    kernels = {body.partition("(")[0]: body for body in ptx.split(".entry ")[1:]}
    for kind, least in LEAST_WIDE_LOADS.items():
        names = [name for name in kernels if kind in name]
        if not names:
            yield f"there is no {kind} kernel"
        for name in names:
            found = max(len(WIDE_LOAD.findall(block)) for block in BRANCH.split(kernels[name]))
            if found < least:
                yield f"{found} wide loads in flight, not {least}, in {name}"
            if "finite_check" not in name and not WIDE_STORE.search(kernels[name]):
                yield f"there is no wide store in {name}"
    for instruction in FLOAT_ATOMIC.findall(ptx):
        yield f"a floating-point atomic: {instruction}"


def spill_problems(path: Path, architecture: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["ptxas", "--verbose", f"--gpu-name={architecture}", str(path), "-o", f"{folder}/kernels.cubin"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    ours = [(name, int(spilt)) for name, spilt in SPILLS.findall(report) if "embedbag" in name]
    if not ours:
        yield "ptxas reported on none of the library's kernels"
    for name, spilt in ours:
        if spilt > 0:
            yield f"{spilt} bytes spill on {architecture} in {name}"


def main() -> int:
    path = Path(sys.argv[1])
    found = list(code_problems(path.read_text(encoding="utf-8")))
    for architecture in ARCHITECTURES:
        found += spill_problems(path, architecture)
    print("\n".join(found) or "the kernels have wide loads and stores, no floating-point atomics and no spills")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

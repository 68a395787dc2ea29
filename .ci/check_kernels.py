"""Checks the kernels in a PTX file: wide loads and stores, no floating-point atomics, few registers, no spills."""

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
# An update stores four columns, which in f16 are 8 bytes.
WIDE_STORE = re.compile(r"\bst(?:\.global)?\.v[24]\.[buf](?:32|64)\b")
# What a lookup reads a row by, if it is not aligned for a wide load.
HALF_WIDE_LOAD = re.compile(r"\bld(?:\.global)?(?:\.nc)?\.v2\.[buf]32\b")
# A lookup in quantised rows, and one that does not take wide packs of them.
QUANTISED = re.compile(r"pool_threads.*quantized")
NARROW_PACKS = re.compile(QUANTISED.pattern + r".*pool_styleE[01]")
BRANCH = re.compile(r"\bbra\b|^\$L__\w+:", re.MULTILINE)
FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.[\w.]*\.b?f(?:16|32|64)")
# ptxas 13.0 stores a wrong low byte of a half that was converted straight into a 16-bit register.
NARROW_HALF = re.compile(r"\bcvt\.rn\.f16\.f32\s+%rs")
REPORT = re.compile(r"Function properties for (\w+)\n.* (\d+) bytes spill stores.*\n.* Used (\d+) registers")
# The kernels that step a table, as against those of trial steps. With so many registers, three blocks fit.
UPDATE = re.compile(r"deliver_runs.*Lb0EEEEEvT_")
MOST_UPDATE_REGISTERS = 80


def code_problems(ptx: str) -> Iterator[str]:
    kernels = {body.partition("(")[0]: body for body in ptx.split(".entry ")[1:]}
    for kind, least in LEAST_WIDE_LOADS.items():
        names = [name for name in kernels if kind in name and not NARROW_PACKS.search(name)]
        if not names:
            yield f"there is no {kind} kernel"
        for name in names:
            found = max(len(WIDE_LOAD.findall(block)) for block in BRANCH.split(kernels[name]))
            if found < least:
                yield f"{found} wide loads in flight, not {least}, in {name}"
            if "finite_check" not in name and not WIDE_STORE.search(kernels[name]):
                yield f"there is no wide store in {name}"
            if kind == "pool_threads" and not QUANTISED.search(name) and not HALF_WIDE_LOAD.search(kernels[name]):
                yield f"there is no 8-byte load in {name}"
    quantised = [name for name in kernels if QUANTISED.search(name)]
    if all(NARROW_PACKS.search(name) for name in quantised):
        yield "no kernel takes wide packs"
    for name in quantised:
        if "bar.warp.sync" not in kernels[name]:
            yield f"no barrier keeps the rows in flight in {name}"
    for instruction in FLOAT_ATOMIC.findall(ptx):
        yield f"a floating-point atomic: {instruction}"
    if NARROW_HALF.search(ptx):
        yield "a half is converted into a 16-bit register"


def register_problems(path: Path, architecture: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["ptxas", "--verbose", f"--gpu-name={architecture}", str(path), "-o", f"{folder}/kernels.cubin"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    ours = [(name, int(spilt), int(used)) for name, spilt, used in REPORT.findall(report) if "embedbag" in name]
    if not any(UPDATE.search(name) for name, _, _ in ours):
        yield "ptxas reported on no update"
    for name, spilt, used in ours:
        if spilt > 0:
            yield f"{spilt} bytes spill on {architecture} in {name}"
        if UPDATE.search(name) and used > MOST_UPDATE_REGISTERS:
            yield f"{used} registers on {architecture} in {name}"


def main() -> int:
    path = Path(sys.argv[1])
    found = list(code_problems(path.read_text(encoding="utf-8")))
    for architecture in ARCHITECTURES:
        found += register_problems(path, architecture)
    print("\n".join(found) or "the kernels' loads, stores and registers are as they should be")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

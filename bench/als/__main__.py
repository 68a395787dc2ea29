"""Times epochs of alternating least squares beside the `implicit` package, in turn in one process.

Run it as `python bench/als`. It needs Linux, CMake, Eigen, and `pip install implicit`.
Both sides start from the same factors, and both losses are computed by `implicit`.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_void_p
from pathlib import Path

import implicit
import numpy as np
import threadpoolctl
from implicit.cpu import _als
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench"
USERS, ITEMS, PAIRS = 100_000, 50_000, 5_000_000
REGULARIZATION = 10.0
STEPS = {"cg": 3, "cholesky": 0}

# Runs epochs on the user and item factors, in place.
Fit = Callable[[np.ndarray, np.ndarray], None]


class Problem(ctypes.Structure):
    """problem in fit.cpp."""

    _fields_ = (
        *((name, c_void_p) for name in ("offsets", "items", "confidences", "user_factors", "item_factors")),
        *((name, c_int64) for name in ("user_count", "item_count", "factors")),
        ("regularization", c_double),
    )


def zipf_pairs(random: np.random.Generator) -> csr_matrix:
    """Distinct pairs of a uniform user and an item drawn with exponent 1.05, with confidences from 2 to 10."""
    shares = np.arange(1, ITEMS + 1) ** -1.05
    draws = 2 * PAIRS
    items = random.permutation(ITEMS).repeat(random.multinomial(draws, shares / shares.sum()))
    keys = np.sort(random.integers(0, USERS, draws) * ITEMS + items)
    keys = random.choice(keys[np.diff(keys, prepend=-1) != 0], PAIRS, replace=False)
    confidences = random.integers(2, 11, PAIRS).astype(np.float32)
    places = tuple(part.astype(np.int32) for part in np.divmod(keys, ITEMS))
    return csr_matrix((confidences, places), shape=(USERS, ITEMS))


def fit_with_embedbag(library: ctypes.CDLL, pairs: csr_matrix, threads: int, epochs: int, steps: int) -> Fit:
    def fit(users: np.ndarray, items: np.ndarray) -> None:
        arrays = (pairs.indptr, pairs.indices, pairs.data, users, items)
        problem = Problem(*(array.ctypes.data for array in arrays), USERS, ITEMS, users.shape[1], REGULARIZATION)
        if not library.fit(problem, threads, epochs, steps):
            raise RuntimeError("embedbag failed")

    return fit


def fit_with_implicit(pairs: csr_matrix, threads: int, epochs: int, steps: int) -> Fit:
    def fit(users: np.ndarray, items: np.ndarray) -> None:
        model = AlternatingLeastSquares(
            users.shape[1], REGULARIZATION, use_cg=steps > 0, iterations=epochs, num_threads=threads
        )
        model.cg_steps, model.user_factors, model.item_factors = steps, users, items
        model.fit(pairs, show_progress=False)

    return fit


def race(pairs: csr_matrix, factors: int, turns: int, sides: list[Fit]) -> list[tuple[float, float]]:
    """Each side's median seconds for a call, and its loss after all of them."""
    random = np.random.default_rng(2)
    start = [random.normal(0, 0.1 / factors**0.5, (rows, factors)).astype(np.float32) for rows in (USERS, ITEMS)]
    tables = [[table.copy() for table in start] for _ in sides]
    seconds: list[list[float]] = [[] for _ in sides]
    for _ in range(turns):
        for fit, own, times in zip(sides, tables, seconds, strict=True):
            began = time.perf_counter()
            fit(*own)
            times.append(time.perf_counter() - began)
    losses = [_als.calculate_loss(pairs, *own, REGULARIZATION) for own in tables]
    return list(zip(map(statistics.median, seconds), losses, strict=True))


def load_library(path: Path | None) -> ctypes.CDLL:
    if path is None:
        options = ["BUILD_BENCHMARKS=ON", "BUILD_EXAMPLES=OFF", "USE_NVCC=OFF"]
        configure = ["cmake", "-S", str(ROOT), "-B", str(BUILD), "-DCMAKE_CXX_FLAGS_RELEASE=-O2"]
        subprocess.run([*configure, *(f"-DEMBEDBAG_{option}" for option in options)], check=True)
        subprocess.run(["cmake", "--build", BUILD, "--target", "als_fit"], check=True)
    library = ctypes.CDLL(str(path or BUILD / "bench" / "libals_fit.so"))
    library.isa_name.restype = c_char_p
    library.fit.restype, library.fit.argtypes = c_bool, [POINTER(Problem), c_int, c_int, c_int]
    return library


def main() -> None:
    parser = argparse.ArgumentParser(prog="python bench/als", description=__doc__)
    parser.add_argument("--solver", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--factors", nargs="+", type=int, default=[64, 128])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--turns", type=int, default=3, help="calls of fit on each side")
    parser.add_argument("--epochs", type=int, default=1, help="in each call, which also transposes the pairs")
    parser.add_argument("--library", type=Path, help="use this build of fit.cpp")
    arguments = parser.parse_args()

    library = load_library(arguments.library)
    threadpoolctl.threadpool_limits(1, "blas")
    pairs = zipf_pairs(np.random.default_rng(1))
    blas = {pool["internal_api"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}
    print(f"{arguments.threads} threads; {library.isa_name().decode()}; implicit {implicit.__version__} on", *blas)
    print("| Solver | Factors | embedbag, s | implicit, s | Times as fast | embedbag's loss | implicit's loss |")
    print("|---|---|---|---|---|---|---|")
    for solver in arguments.solver:
        settings = (pairs, arguments.threads, arguments.epochs, STEPS[solver])
        for factors in arguments.factors:
            sides = [fit_with_embedbag(library, *settings), fit_with_implicit(*settings)]
            (ours, our_loss), (theirs, their_loss) = race(pairs, factors, arguments.turns, sides)
            times = f"{ours / arguments.epochs:.2f} | {theirs / arguments.epochs:.2f} | {theirs / ours:.1f}"
            print(f"| {solver} | {factors} | {times} | {our_loss:.7f} | {their_loss:.7f} |", flush=True)


if __name__ == "__main__":
    main()

"""Times contestants in turn."""

import contextlib
import ctypes
import gc
import os
import resource
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

# A contestant prepares a call on fresh ids, which is not timed, and returns the call, which is.
Contestant = Callable[[], Callable[[], object]]

process = ctypes.CDLL(None)
cores = sorted(os.sched_getaffinity(0))


def keep_freed_memory() -> None:
    """PyTorch allocates its results. If malloc gave large blocks back, it would pay page faults in every call."""
    trim_threshold, mmap_max = -1, -4
    if not (process.mallopt(trim_threshold, -1) and process.mallopt(mmap_max, 0)):
        raise RuntimeError("this benchmark needs glibc's malloc")


def fault_in_spare_memory() -> None:
    """malloc cannot always reuse a freed block for an aligned one, and then takes new pages for many calls in a row."""
    spare = b"\1" * (64 << 20)
    del spare


def rest_openmp_threads() -> None:
    """Idle OpenMP threads spin, and would take a core from the next contestant."""
    soft_pause = 1
    process.omp_pause_resource_all(soft_pause)


def pin_threads(apart: bool) -> None:
    """In a virtual machine a woken thread often stays on its waker's core for longer than a call takes."""
    for thread in (int(task.name) for task in Path("/proc/self/task").iterdir()):
        own = cores[:1] if thread == threading.get_native_id() else cores[1:]
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, own if apart and own else cores)


def time_once(contestant: Contestant) -> float:
    """Nanoseconds for one call. A call that met more than a few page faults is made again."""
    for attempt in range(12):
        call = contestant()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        start = time.perf_counter_ns()
        call()
        elapsed = time.perf_counter_ns() - start
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults <= 8:
            return elapsed
        if attempt % 4 == 3:
            fault_in_spare_memory()
    raise RuntimeError("a contestant meets page faults in every call")


def medians(contestants: Mapping[str, Contestant], per: float, turns: int = 3, calls: int = 3) -> dict[str, float]:
    """Nanoseconds for each of the `per` units of a call. Each turn starts with an untimed call, which wakes threads."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    gc.disable()
    for _ in range(turns):
        for name, contestant in contestants.items():
            rest_openmp_threads()
            contestant()()
            pin_threads(apart=True)
            samples[name] += [time_once(contestant) for _ in range(calls)]
    gc.enable()
    pin_threads(apart=False)
    return {name: statistics.median(times) / per for name, times in samples.items()}

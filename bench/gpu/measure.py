"""Times calls on the device, and checks that the library's compute the right thing."""

from collections.abc import Callable

import torch
from cases import BATCHES, LEARNING_RATE, SCALING, Calls, Case, Inputs


def microseconds(call: Callable[[int], object], rounds: int = 9) -> float:
    """A call's time in the best round. Calls are queued back to back, so the host's share counts if it is longer."""
    times = []
    for _ in range(rounds):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for batch in range(BATCHES):
            call(batch)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / BATCHES)
    return min(times)


def copy_bandwidth() -> float:
    """Bytes read plus bytes written in a microsecond."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(lambda _: target.copy_(source))


def values_of(case: Case, rows: torch.Tensor) -> torch.Tensor:
    if case.is_trained:
        return rows
    scaling_bytes = 2 * SCALING[case.layout].itemsize
    codes = rows[:, :-scaling_bytes]
    scaling = rows[:, -scaling_bytes:].contiguous().view(SCALING[case.layout]).float()
    if case.layout == "q4":
        codes = torch.stack([codes % 16, codes // 16], dim=2).flatten(1)
    return codes * scaling[:, :1] + scaling[:, 1:]


def check_results(case: Case, inputs: Inputs, calls: Calls) -> None:
    """Compares a lookup and a step with the same sums in double precision."""
    tolerance = 2e-3 if case.layout == "f16" else 1e-4
    ids = inputs.batches[0]
    pooled = values_of(case, inputs.table[ids]).view(case.bags, case.length, case.dim).sum(1, dtype=torch.float64)
    torch.testing.assert_close(calls.lookup(0).double(), pooled, rtol=tolerance, atol=tolerance)
    if calls.step is None:
        return

    rows, row_of_id = ids.unique(return_inverse=True)
    wanted = inputs.table[rows].double()
    for column in row_of_id.view(case.bags, case.length).T:
        wanted.index_add_(0, column, inputs.d_out.double(), alpha=-LEARNING_RATE)
    calls.step(0)
    torch.testing.assert_close(inputs.table[rows].double(), wanted, rtol=tolerance, atol=tolerance / 100)

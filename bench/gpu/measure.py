"""Times calls on the device, and checks that the library's compute the right thing."""

import statistics
from collections.abc import Callable

import torch
from cases import BATCHES, LEARNING_RATE, Calls, Case, Inputs


def microseconds(call: Callable[[int], object], rounds: int = 7) -> float:
    """The median time of a call when calls are queued back to back, so the host's share counts if it is the longer."""
    times = []
    for _ in range(rounds + 1):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for batch in range(BATCHES):
            call(batch)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1000 / BATCHES)
    return statistics.median(times[1:])


def copy_bandwidth() -> float:
    """Bytes read plus bytes written in a microsecond."""
    source = torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(lambda _: target.copy_(source))


def check_results(case: Case, inputs: Inputs, calls: Calls) -> None:
    """Compares a lookup and a step with the same sums in double precision."""
    tolerance = 1e-4 if case.layout == "f32" else 2e-3
    ids = inputs.batches[0]
    pooled = inputs.table[ids].view(case.bags, case.length, case.dim).sum(1, dtype=torch.float64)
    torch.testing.assert_close(calls.lookup(0).double(), pooled, rtol=tolerance, atol=tolerance)

    rows, row_of_id = ids.unique(return_inverse=True)
    wanted = inputs.table[rows].double()
    for column in row_of_id.view(case.bags, case.length).T:
        wanted.index_add_(0, column, inputs.d_out.double(), alpha=-LEARNING_RATE)
    calls.step(0)
    torch.testing.assert_close(inputs.table[rows].double(), wanted, rtol=tolerance, atol=tolerance / 100)

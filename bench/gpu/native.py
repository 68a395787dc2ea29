"""The library's side of the comparison: calls.cu, loaded with ctypes."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cases import LEARNING_RATE, Calls, Case, Inputs


class Arrays(ctypes.Structure):
    _fields_ = (
        ("layout", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("table", "out", "d_out", "offsets")),
        *((name, ctypes.c_int64) for name in ("rows", "dim", "bags", "ids")),
        ("learning_rate", ctypes.c_double),
    )


def checked(function: Any) -> Callable[..., None]:
    function.restype = ctypes.c_bool

    def call(*arguments: object) -> None:
        if not function(*arguments):
            raise RuntimeError(f"{function.__name__} failed")

    return call


@contextmanager
def library_calls(library: ctypes.CDLL, case: Case, inputs: Inputs) -> Iterator[Calls]:
    table = inputs.table
    out = inputs.d_out.new_full(inputs.d_out.shape, float("nan"))
    pointers = [tensor.data_ptr() for tensor in (table, out, inputs.d_out, inputs.offsets)]
    arrays = Arrays(
        case.layout.encode(), *pointers, len(table), case.dim, case.bags, case.bags * case.length, LEARNING_RATE
    )
    batches = [ctypes.c_void_p(ids.data_ptr()) for ids in inputs.batches]
    lookup, step = checked(library.lookup), checked(library.step)
    opened = ctypes.c_void_p()
    checked(library.open_calls)(ctypes.byref(arrays), ctypes.byref(opened))

    def look_up(batch: int) -> Any:
        lookup(opened, batches[batch])
        return out

    try:
        yield Calls(look_up, (lambda batch: step(opened, batches[batch])) if case.is_trained else None)
    finally:
        checked(library.close_calls)(opened)

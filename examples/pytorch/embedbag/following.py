"""A model that follows the folder that a trainer publishes into."""

import dataclasses
import functools
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path as FolderPath

from . import _native
from .arrays import Path
from .errors import BadValue
from .model import Model, Schema

logger = logging.getLogger("embedbag")

# In the order of the C interface's embedbag_problem.
PROBLEMS = (
    None,
    "missing_folder",
    "missing_snapshot",
    "missing_delta",
    "damaged_file",
    "other_schema",
    "unusable_file",
    "older_folder",
    "held_by_pin",
)


@dataclasses.dataclass(frozen=True)
class Progress:
    """What a catch-up did."""

    problem: str | None  # the first thing that was in its way, such as "damaged_file"
    message: str  # all of this, with every problem, for a person
    sequence: int
    version: int
    deltas_applied: int
    loaded_snapshot: bool
    new_run: bool  # the trainer has restarted, so the version may be lower than before
    converted: bool  # a file was in another layout
    is_current: bool  # it serves the newest version, and any problems were overcome
    is_news: bool  # it loaded something, or its problems have changed


class Follower(Model):
    """A live model that follows a folder. Make one with follow()."""

    def __init__(
        self,
        opener: Callable[[], _native.Model],
        interval: float | None,
        on_progress: Callable[[Progress], object] | None,
    ) -> None:
        self._opener, self._interval, self._on_progress = opener, interval, on_progress
        self._stop: weakref.finalize[..., Follower] | None = None
        super().__init__(opener())
        self._start()

    def catch_up(self) -> Progress:
        """Moves to the newest version that the folder's files allow. Trouble with the folder or a file raises nothing:
        the model keeps serving, and the result says what happened. News is also logged, and passed to `on_progress`."""
        report = self._writable().catch_up()
        progress = Progress(PROBLEMS[report[0]], *report[1:])
        if progress.loaded_snapshot:
            self._copies = {}
        if progress.is_news:
            logger.log(logging.WARNING if progress.problem else logging.INFO, "%s", progress.message)
            if self._on_progress is not None:
                self._on_progress(progress)
        return progress

    def close(self) -> None:
        super().close()
        if self._stop is not None:
            self._stop()

    def _start(self) -> None:
        if self._interval is None or self._native.is_closed():
            return
        # Unlike an Event, a lock can be released by a finalizer, which may interrupt any thread.
        running = threading.Lock()
        running.acquire()
        arguments = weakref.ref(self), running, self._interval
        thread = threading.Thread(target=keep_following, args=arguments, name="embedbag follower", daemon=True)
        thread.start()
        self._stop = weakref.finalize(self, stop_following, running, thread)  # It also runs at exit.

    def _writable(self) -> _native.Model:
        if self._is_stuck and not self._native.is_closed():
            fresh = self._opener()
            if vars(Schema(fresh)) != vars(self._schema) or table_forms(fresh) != table_forms(self._native):
                raise BadValue("the folder now has other tables or features: follow it anew")
            self._native.replace_by(fresh)
            self._is_stuck, self._copies = False, {}
        return self._native

    def _after_fork(self) -> None:
        super()._after_fork()
        if self._stop is not None and self._stop.detach():
            self._start()


def table_forms(model: _native.Model) -> list[tuple[str, int]]:
    return [(name, dim) for name, _, _, dim, _ in map(model.table_at, range(model.describe().table_count))]


def keep_following(follower: "weakref.ref[Follower]", running: threading.Lock, interval: float) -> None:
    failure = None
    while not running.acquire(timeout=interval) and (model := follower()) is not None:
        try:
            model.catch_up()
            failure = None
        except Exception as error:
            if not model._native.is_closed() and repr(error) != failure:
                logger.exception("Following the folder failed, and will be tried again")
            failure = repr(error)
        del model  # Dropping the model must end the thread.


def stop_following(running: threading.Lock, thread: threading.Thread) -> None:
    running.release()
    if thread is not threading.current_thread():
        thread.join(1)  # It could be waiting for a pin of the caller's. It ends by itself after that.


def follow(
    folder: Path,
    *,
    interval: float | None = 0.1,
    wait: float = 0,
    convert_to: str | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> Follower:
    """Opens the newest version in a folder, and catches up on a background thread every `interval` seconds, until the
    model is closed, or it and its tables are dropped. With `interval=None` there is no thread, and you call catch_up().

    It waits up to `wait` seconds for the trainer's first snapshot, and then raises OSError.
    """
    if interval is not None and not 0 < interval <= threading.TIMEOUT_MAX:
        raise BadValue(f"interval is {interval}, but must be a positive number of seconds, or None")
    if math.isnan(wait) or wait < 0:
        raise BadValue(f"wait is {wait}, but must be at least 0")
    # The program may change its working directory later.
    opener = functools.partial(_native.Model.follow, os.fsencode(FolderPath(folder).absolute()), convert_to)
    deadline = time.monotonic() + wait
    while True:
        try:
            return Follower(opener, interval, on_progress)
        except OSError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.05)  # Here and not in the library, so that Ctrl-C works.

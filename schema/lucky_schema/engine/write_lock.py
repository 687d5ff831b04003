"""One writer at a time for a file, among threads and among processes.

SQLite's busy timeout polls, which starves writers and lets the WAL grow. A blocking `flock`
queues them instead. Checkpoints run inside commits, and so under this lock too, which keeps
our connections out of SQLite's WAL-reset race.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from lucky_schema.engine import forks
from lucky_schema.engine.deadlock_guard import Parent
from lucky_schema.engine.file_lock import SideLock
from lucky_schema.errors import StorageError, warn

T = TypeVar("T")

LOCK_WARNING_SECONDS = 5.0
"""Seconds of waiting before a warning names the writer that is in the way."""
_JUST_NOW = 0.0005
_PAUSES = (0.002, 0.004, 0.008, 0.016, 0.032)


class WriteLock:
    """Take `mutex` and then the side file. A database in memory has no side file."""

    def __init__(self, path: Path | None) -> None:
        self.name = str(path or "the in-memory store")
        self.mutex = threading.Lock()
        self.owner: tuple[threading.Thread, object] | None = None
        """The thread and task on whose behalf a transaction holds the lock."""
        self.parent: Parent | None = None
        """That transaction, for those that were started inside it."""
        self._processes = SideLock(Path(f"{path}-lock")) if path else None
        self._holder: object = None

    def holding(self, work: Callable[..., T], *arguments: object) -> T:
        """Run `work` under the lock. Only a `with` on the mutex itself is proof against Ctrl-C."""
        wait = _begin_wait(self.name, self._thread_in_the_way) if self.mutex.locked() else None
        try:
            with self.mutex:
                _waits.pop(wait, None)
                try:
                    self._exclude_processes()
                    return work(*arguments)
                finally:
                    if self._processes:
                        self._processes.release()
        finally:
            _waits.pop(wait, None)

    def acquire(self, ticket: object) -> None:
        """For a lock that outlives a call. Call it inside the `try` whose `finally` releases."""
        if not self.mutex.acquire(blocking=False):
            with _watched(self.name, self._thread_in_the_way):
                self.mutex.acquire()
                self._holder = ticket
        self._holder = ticket
        self._exclude_processes()

    def _exclude_processes(self) -> None:
        processes = self._processes
        try:
            if processes and not processes.acquire(blocking=False):
                forks.check_usable(Path(self.name))  # the holder may be a parent that waits for us
                if not _take_in_a_gap(processes):
                    with _watched(self.name, processes.holder):
                        processes.acquire(blocking=True)
        except OSError as error:
            raise StorageError(f"Cannot lock {self.name} for writing: {error}.") from error

    def is_held_by(self, ticket: object) -> bool:
        return self._holder is ticket

    def release(self, ticket: object) -> None:
        if self._holder is ticket:
            try:
                if self._processes:
                    self._processes.release()
            finally:
                self._holder = self.owner = self.parent = None
                self.mutex.release()

    def reset(self) -> None:
        """In a forked child: drop the parent's descriptor, which shares the parent's lock."""
        self.mutex = threading.Lock()
        self._holder = self.owner = self.parent = None
        if self._processes:
            self._processes.close()

    def _thread_in_the_way(self) -> str:
        if owner := self.owner:
            return f"a transaction in thread {owner[0].name!r} of this process ({os.getpid()})"
        return self._processes.holder() if self._processes else "another thread"


def _take_in_a_gap(processes: SideLock) -> bool:
    """A change of hands costs more than a write, since the newcomer's caches are cold. So a writer
    that has only just let go leaves the others a turn before it queues. It holds nothing meanwhile,
    and one that was doing something else queues at once."""
    if time.monotonic() - processes.released_at < _JUST_NOW:
        for pause in _PAUSES:
            time.sleep(pause)
            if processes.acquire(blocking=False):
                return True
    return False


_locks: WeakValueDictionary[Path, WriteLock] = WeakValueDictionary()


def lock_for(path: Path | None) -> WriteLock:
    """Stores on one file share a lock, so one can tell that it would wait for itself."""
    return _locks.setdefault(path, WriteLock(path)) if path else WriteLock(None)


# A blocking flock cannot time out, so one thread watches all waits, for as long as there are any.
_waits: dict[object, tuple[float, str, Callable[[], str]]] = {}
_watcher: threading.Thread | None = None


def _begin_wait(name: str, holder: Callable[[], str]) -> object:
    global _watcher
    wait = object()
    _waits[wait] = (time.monotonic(), name, holder)
    if not ((watcher := _watcher) and watcher.is_alive()):
        # Through a local, since a watcher that is just ending clears the global.
        _watcher = watcher = threading.Thread(target=_watch, name="lucky-lock-watch", daemon=True)
        watcher.start()
    return wait


@contextmanager
def _watched(name: str, holder: Callable[[], str]) -> Iterator[None]:
    wait = _begin_wait(name, holder)
    try:
        yield
    finally:
        _waits.pop(wait, None)


def _watch() -> None:
    global _watcher
    while True:
        time.sleep(LOCK_WARNING_SECONDS / 5)
        for wait, (since, name, holder) in list(_waits.items()):
            if time.monotonic() - since >= LOCK_WARNING_SECONDS:
                _waits.pop(wait, None)
                warn(f"Still waiting to write to {name}: it is held by {holder()}.")
        if not _waits:
            _watcher = None
            if not _waits:  # a wait that began in between has not started a watcher
                return


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_waits.clear)

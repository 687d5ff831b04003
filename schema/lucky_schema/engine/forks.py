"""Carrying open stores across `fork()`.

A child inherits SQLite's belief that it holds the file's locks, but not the locks. Even a new
connection in the child shares that belief, and the parent could then delete the log under it.
So every connection is closed just before a fork, and both sides reconnect on their next call.
"""

import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakSet

from lucky_schema.errors import StorageError

if TYPE_CHECKING:
    from lucky_schema.engine.database import Database

FORK_WAIT_SECONDS = 10.0
"""Seconds that a fork waits for another thread to finish with the file."""

_databases: "WeakSet[Database]" = WeakSet()
_forking = threading.RLock()
_paused: "list[Database]" = []
_held: "list[threading.Lock]" = []
_unusable: set[Path | None] = set()


def track(database: "Database") -> None:
    with _forking:
        _databases.add(database)


def check_usable(path: Path) -> None:
    if path in _unusable:
        raise StorageError(
            f"This process was forked while a transaction was open on {path}, and cannot use it "
            "safely. Fork outside transactions, or use the 'spawn' start method."
        )


def _before() -> None:
    _forking.acquire()
    _paused[:] = [database for database in _databases if not database.closed]
    for lock in {database.lock for database in _paused}:
        is_ours = lock.owner and lock.owner[0] is threading.current_thread()
        if not is_ours and lock.mutex.acquire(timeout=FORK_WAIT_SECONDS):
            _held.append(lock.mutex)
    for database in _paused:
        database.before_fork(writer_is_idle=database.lock.mutex in _held)


def _after_in_parent() -> None:
    while _paused:
        _paused.pop().after_fork_in_parent()
    while _held:
        _held.pop().release()
    _forking.release()


def _after_in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _held.clear()
    _paused.clear()
    for database in _databases:
        for connection in database.after_fork_in_child():
            import ctypes

            # Never collected, since closing it would roll back in the parent's shared memory.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
            _unusable.add(database.path)


if sys.platform != "win32":
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )

"""The open stores of this process, and carrying them across `fork()`.

A child inherits SQLite's belief that it holds the file's locks, but not the locks. Even a new
connection in the child shares that belief, and the parent could then delete the log under it.
So every connection is closed just before a fork, and both sides reconnect on their next call.
"""

import atexit
import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from lucky_schema.engine import sqlite_locks
from lucky_schema.errors import StorageError

if TYPE_CHECKING:
    from lucky_schema.engine.database import Database
    from lucky_schema.engine.write_lock import WriteLock

FORK_WAIT_SECONDS = 10.0
"""Seconds that a fork waits for another thread to finish with the file."""

_databases: "WeakValueDictionary[int, Database]" = WeakValueDictionary()
_forking = threading.RLock()
_paused: "list[Database]" = []
_held: "list[WriteLock]" = []
_unusable: set[Path | None] = set()


def track(database: "Database") -> None:
    with _forking:
        _databases[id(database)] = database


def open_databases() -> "list[Database]":
    return [database for database in _tracked() if not database.closed]


def _tracked() -> "list[Database]":
    return [database for reference in _databases.valuerefs() if (database := reference())]


def check_usable(path: Path) -> None:
    if path in _unusable:
        raise StorageError(
            f"This process was forked while a transaction was open on {path}, and cannot use it "
            "safely. Fork outside transactions, or use the 'spawn' start method."
        )


def _before() -> None:
    _forking.acquire()
    _paused[:] = open_databases()
    _held.extend(filter(_acquire_when_idle, {database.lock for database in _paused}))
    for database in _paused:
        database.before_fork(writer_is_idle=database.lock in _held)


def _acquire_when_idle(lock: "WriteLock") -> bool:
    """Take the mutex at a moment when no write or transaction is under way."""
    deadline = time.monotonic() + FORK_WAIT_SECONDS
    with lock.waiting():
        while not lock.is_held_by_this_thread() and lock.mutex.acquire(timeout=FORK_WAIT_SECONDS):
            transaction = lock.transaction
            if not transaction:
                return True
            lock.mutex.release()
            if transaction.needs_this_thread() or time.monotonic() > deadline:
                break
            time.sleep(0.001)
    return False


def _after_in_parent() -> None:
    while _paused:
        _paused.pop().after_fork_in_parent()
    while _held:
        _held.pop().mutex.release()
    _forking.release()


def _after_in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _held.clear()
    _paused.clear()
    sqlite_locks.after_fork_in_child()
    for database in _tracked():
        for connection in database.after_fork_in_child():
            import ctypes

            # Never collected, since closing it would roll back in the parent's shared memory.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
            _unusable.add(database.path)


@atexit.register
def _disconnect_at_exit() -> None:
    """So that a store that was never closed still leaves all its rows in the one file."""
    for database in open_databases():
        if database.path:
            database.disconnect_idle()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )

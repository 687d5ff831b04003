"""Warns when a write has long been waiting for the lock, and names who holds it.

A blocking `flock` cannot time out, so one thread watches all waits, for as long as there are any.
"""

import _thread
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lucky_schema.errors import warn

LOCK_WARNING_SECONDS = 5.0

_waits: dict[object, tuple[float, str, Callable[[], str]]] = {}
_is_watching = False


@contextmanager
def watched(name: str, holder: Callable[[], str]) -> Iterator[None]:
    """Around a wait to write to the store with this name."""
    wait = object()
    try:
        _waits[wait] = (time.monotonic(), name, holder)
        if not _is_watching:
            _start_watcher()
        yield
    finally:
        _waits.pop(wait, None)


def _start_watcher() -> None:
    global _is_watching
    _is_watching = True
    # `Thread.start` would wait for the new thread, where a finalizer may be waiting for our lock.
    with suppress(RuntimeError):  # Python starts no thread once it is exiting
        _thread.start_new_thread(_watch, ())


def _watch() -> None:
    global _is_watching
    try:
        while _waits:
            time.sleep(min(LOCK_WARNING_SECONDS / 5, 0.2))
            for wait, (since, name, holder) in _waits.copy().items():
                if time.monotonic() - since >= LOCK_WARNING_SECONDS:
                    _waits.pop(wait, None)
                    warn(f"Still waiting to write to {name}: it is held by {holder()}.")
    finally:
        _is_watching = False
        if _waits:  # a wait that has just begun took this thread for its watcher
            _start_watcher()


def _after_fork_in_child() -> None:
    global _is_watching
    _is_watching = False
    _waits.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork_in_child)

"""The store that `@record` and the integrations use when they are given none."""

import logging
import os
import sys
import threading

from lucky_local._store.blocking import Store, open

log = logging.getLogger("lucky_local")

_store: Store | None = None
_opening = threading.RLock()


def default_store() -> Store:
    """What `lucky_local.open()` gives, opened on first use and shared by the whole process.

    It is opened again if its file was moved or removed, since its users have no store to reopen.
    """
    global _store
    with _opening:
        if _store and (guard := _store._database.guard) and guard.has_moved():
            log.warning("%s Recording goes on in the default store, opened anew.", guard.problem)
            _store._database.disconnect_if_moved()
            _store = None
        if _store is None or _store._database.closed:
            _store = open()
        return _store


def _after_fork_in_child() -> None:
    global _opening
    _opening = threading.RLock()  # the thread that held it is not in this process


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork_in_child)

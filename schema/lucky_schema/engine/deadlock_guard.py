"""Work that was started inside a transaction, and that cannot write until it has ended.

If the transaction is itself waiting for that work, neither could ever go on.
"""

import threading
from contextvars import ContextVar

from lucky_schema.errors import StorageError

DEADLOCK_TIMEOUT_SECONDS = 10.0
"""Seconds that such work waits for the transaction to end."""


def starved() -> StorageError:
    return StorageError(
        "This call waits for a transaction that seems to be waiting for it. A transaction belongs "
        "to the thread, task and store that opened it: make each call directly, not through "
        "gather(), create_task(), wait_for(), to_thread() or a LangGraph graph."
    )


class Parent:
    """A transaction, as seen by threads that run in a copy of the context that made this."""

    def __init__(self) -> None:
        self.idle = threading.Event()
        """Clear while the transaction is open."""
        self.idle.set()
        self._starves = False
        _parents.set((*(p for p in _parents.get() if not p.idle.is_set()), self))

    def outlast(self) -> None:
        """If the caller is its child, wait for its end. Once one child gives up, all do."""
        if self not in _parents.get():
            return
        if not (self._starves or self.idle.wait(DEADLOCK_TIMEOUT_SECONDS)):
            self._starves = True
        if self._starves:  # also when another gave up, and that ended the transaction
            raise starved()


_parents: ContextVar[tuple[Parent, ...]] = ContextVar("lucky_parents", default=())

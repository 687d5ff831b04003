"""Refuses a write that waits for a transaction which is itself waiting for that write.

Threads and tasks that are started inside a transaction inherit its guard with their context.
They cannot write until it ends, so if it waits for them, neither could go on.
"""

import asyncio
import time
from contextvars import ContextVar

from lucky_schema.errors import StorageError

DEADLOCK_TIMEOUT_SECONDS = 10.0
"""How long such a thread or task waits for the transaction to end."""
_POLL_SECONDS = 0.005


class DeadlockGuard:
    """Belongs to one transaction. Make it in the context of the transaction's owner."""

    def __init__(self) -> None:
        self.is_open = False
        self._timed_out = False
        _inherited.set((*(guard for guard in _inherited.get() if guard.is_open), self))

    def wait(self) -> None:
        """If the caller was started inside the transaction, wait for that to end."""
        deadline = time.monotonic() + DEADLOCK_TIMEOUT_SECONDS
        while self._must_wait(deadline):
            time.sleep(_POLL_SECONDS)

    async def wait_async(self) -> None:
        deadline = time.monotonic() + DEADLOCK_TIMEOUT_SECONDS
        while self._must_wait(deadline):
            await asyncio.sleep(_POLL_SECONDS)

    def _must_wait(self, deadline: float) -> bool:
        """Once one waiter times out, all fail. Otherwise the first error would roll back the
        transaction around a `gather`, and the rest of its writes would then be committed."""
        if self not in _inherited.get():
            return False
        if self.is_open and time.monotonic() > deadline:
            self._timed_out = True
        if self._timed_out:
            raise StorageError(
                "This call waits for a transaction that seems to be waiting for it. A transaction "
                "belongs to the thread, task and store that opened it: make each call directly, "
                "not through gather(), create_task(), wait_for(), to_thread() or a LangGraph graph."
            )
        return self.is_open


_inherited: ContextVar[tuple[DeadlockGuard, ...]] = ContextVar("lucky_transactions", default=())

"""Running a coroutine from blocking code."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from typing import Generic

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.attempt import WouldDeadlock
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import T

_CANCEL_WAIT_SECONDS = 2
_SIGNAL_CHECK_SECONDS = 0.1  # on Windows, Ctrl-C does not interrupt a wait for a lock


class LoopThread(Generic[T]):
    """A coroutine on a thread and event loop of its own, so that it can also be started from
    inside a running loop, as in a notebook."""

    def __init__(
        self,
        database: Database,
        work: Callable[[AsyncDatabase], Awaitable[T]],
        context: Context | None = None,
    ) -> None:
        self._lock = database.lock
        self._result: Future[T] = Future()
        self._running: Future[tuple[asyncio.AbstractEventLoop, asyncio.Task[None]]] = Future()
        # Made here, so that a failure to make it is raised to the caller, who would wait for ever.
        loop = asyncio.new_event_loop()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(self._main(database, work))

        self._thread = threading.Thread(
            target=(context or Context()).run,
            args=(run,),
            name="lucky-loop",
            daemon=True,
        )
        self._thread.start()

    async def _main(
        self, blocking: Database, work: Callable[[AsyncDatabase], Awaitable[T]]
    ) -> None:
        database = AsyncDatabase(blocking)

        async def run() -> None:
            try:
                self._result.set_result(await work(database))
            except BaseException as error:  # a KeyboardInterrupt that left would stop the loop
                self._result.set_exception(error)

        task = asyncio.create_task(run())
        self._running.set_result((asyncio.get_running_loop(), task))
        await task
        await database.stop_threads()

    def result(self, timeout: float | None = None) -> T:
        """Wait for it. A timeout or Ctrl-C cancels it."""
        try:
            if self._lock.is_held_by_this_thread():
                raise WouldDeadlock(
                    f"This call interrupted a write to {self._lock.name} on the same thread, and "
                    "would wait for ever. Make it outside the signal handler or finalizer."
                )
            deadline = time.monotonic() + (math.inf if timeout is None else timeout)
            while not self._result.done() and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    self._result.exception(min(left, _SIGNAL_CHECK_SECONDS))
            return self._result.result(0)
        finally:
            self.cancel()

    def cancel(self) -> None:
        loop, task = self._running.result()
        with suppress(RuntimeError):  # the loop has ended already
            loop.call_soon_threadsafe(task.cancel)
        if not self._lock.is_held_by_this_thread():  # or it may be waiting for us
            self._thread.join(timeout=_CANCEL_WAIT_SECONDS)

"""Threads for users' blocking functions.

A call that has timed out cannot be stopped. In a `ThreadPoolExecutor` it would use up a worker,
and keep the interpreter from exiting. So these are daemon threads, and there is no limit to them.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_Inbox = SimpleQueue[Callable[[], None] | None]


class Threads:
    def __init__(self) -> None:
        self._idle: list[_Inbox] = []
        self._all: list[_Inbox] = []

    def call(
        self, function: Callable[[], Any], on_late: Callable[[Any], None] | None = None
    ) -> "asyncio.Future[Any]":
        """Run `function` in the caller's context.

        Cancelling the result leaves it running. What it then returns goes to `on_late`.
        """
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        result = loop.create_future()
        inbox = self._idle.pop() if self._idle else self._start()

        def deliver(value: Any, error: BaseException | None) -> None:
            self._idle.append(inbox)
            if result.cancelled():
                return
            if isinstance(error, StopIteration):  # which a future refuses to hold
                result.set_exception(RuntimeError("The function raised StopIteration."))
            elif error:
                result.set_exception(error)
            else:
                result.set_result(value)

        def work() -> None:
            try:
                outcome: tuple[Any, BaseException | None] = context.run(function), None
            except BaseException as error:
                outcome = None, error
            if on_late and result.cancelled() and outcome[1] is None:
                on_late(outcome[0])
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(deliver, *outcome)

        inbox.put(work)
        return result

    def close(self) -> None:
        """Each thread ends once its call has returned."""
        for inbox in self._all:
            inbox.put(None)

    def _start(self) -> _Inbox:
        inbox = _Inbox()
        self._all.append(inbox)
        threading.Thread(target=_serve, args=(inbox,), name="lucky-evaluate", daemon=True).start()
        return inbox


def _serve(inbox: _Inbox) -> None:
    while work := inbox.get():
        work()
        del work  # it holds the call's output

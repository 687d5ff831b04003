"""Operations too long for one read or write, such as an import.

Each is a plain function whose first parameter is a `Steps`. The async store runs it on a thread.
"""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from functools import update_wrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from lucky_local._face import _Method
from lucky_schema.asyncdb import AsyncDatabase
from lucky_schema.database import Database, Job

P = ParamSpec("P")
T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""Told the name of a stage, how much of it is done, and its total where that is known."""
REPORT_EVERY = 1000


class Steps:
    """A long operation's way to the database. No lock is held between its calls."""

    def __init__(self, database: Database, *, joined: bool = False) -> None:
        self.path: Path | None = database.path
        self.cancelled = threading.Event()
        self._read = database.write_joined if joined else database.read
        self._write = database.write_joined if joined else database.write

    def read(self, job: Job[T]) -> T:
        return self._read(job)

    def write(self, job: Job[T]) -> T:
        self._stop_if_cancelled()
        return self._write(job)

    def reporter(self, progress: Progress | None) -> Progress:
        """`progress`, which is also where a cancelled operation stops."""

        def report(stage: str, done: int, total: int | None) -> None:
            self._stop_if_cancelled()
            if progress:
                progress(stage, done, total)

        return report

    def _stop_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise asyncio.CancelledError


async def _off_the_loop(database: AsyncDatabase, work: Callable[[Steps], T]) -> T:
    joined = database.blocking.is_callers_transaction()
    steps = Steps(database.blocking, joined=joined)
    try:
        if joined:
            return await database.lane().transactions.run(
                contextvars.copy_context().run, work, steps
            )
        await database.outlast_enclosing_transaction()
        return await asyncio.to_thread(work, steps)
    finally:
        steps.cancelled.set()


class in_steps(_Method[P, T]):
    """Like `read` and `write`, for a function that takes a `Steps`."""

    def __init__(self, function: Callable[Concatenate[Steps, P], T]) -> None:
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())[1:]
        super().__init__(function, signature.replace(parameters=parameters))

    if not TYPE_CHECKING:  # the base's overloads already say what this returns

        def __get__(self, face, owner):
            if face is None:
                return self
            database, function = face._database, self._function

            def blocking(*args: Any, **kwargs: Any) -> Any:
                return function(Steps(database), *args, **kwargs)

            async def awaited(*args: Any, **kwargs: Any) -> Any:
                return await _off_the_loop(database, lambda steps: function(steps, *args, **kwargs))

            method = blocking if isinstance(database, Database) else awaited
            update_wrapper(method, function)
            method.__signature__ = self.__signature__
            return method

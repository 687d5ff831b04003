"""An aiosqlite thread that runs whole functions. All use of its private names is here."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

import aiosqlite

T = TypeVar("T")


class _NoConnection:
    """A placeholder for aiosqlite's connection. Ours belong to Database, which closes them
    around a fork."""

    def close(self) -> None:
        pass


class Worker:
    """Runs functions in the order given, for one event loop. Its thread starts on first use."""

    def __init__(self) -> None:
        self._connection: aiosqlite.Connection | None = None

    def run(self, function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        """Queue the function at once. Cancelling the result does not take it back."""
        if self._connection is None:
            self._connection = _start()
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._connection._tx.put_nowait((result, partial(function, *arguments)))
        return result

    def stop(self) -> "asyncio.Future[Any] | None":
        """End the thread after what is queued. The result says when, if it had started."""
        connection, self._connection = self._connection, None
        return connection.stop() if connection else None

    __del__ = stop


def _start() -> aiosqlite.Connection:
    placeholder = cast(sqlite3.Connection, _NoConnection())
    connection = _Connection(lambda: placeholder, iter_chunk_size=1)
    connection._connection = placeholder
    thread, serve = connection._thread, connection._thread.run

    def serve_until_loop_closes() -> None:
        with suppress(RuntimeError):  # "Event loop is closed": nobody awaits the result
            serve()

    thread.run = serve_until_loop_closes  # type: ignore[method-assign]
    thread.name = "lucky-sqlite"
    thread.daemon = True  # or a store that is never closed keeps the interpreter alive
    thread.start()
    return connection


class _Connection(aiosqlite.Connection):
    def __del__(self) -> None:
        """Worker stops the thread; a forgotten close loses nothing, and needs no warning."""

"""Runs the receiver's writes one at a time, and gives up on those that cannot start in time."""

import asyncio
import threading
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from sqlite3 import Connection
from typing import Any

import lucky_local
from lucky_local import StorageError
from lucky_local._internal import blocking_database
from lucky_schema.engine.jobs import Job, T

BUSY_SECONDS = 3.0
"""How long a write waits to start. Exporters give up after 10 seconds, retries included."""


class Writer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._queue: SimpleQueue[tuple[Job[Any], Future[Any]]] = SimpleQueue()
        # A daemon, unlike an executor's thread, so that a wait for the lock cannot delay Ctrl-C.
        self._thread = threading.Thread(target=self._run, name="lucky-otlp", daemon=True)

    async def write(self, job: Job[T]) -> T:
        """Returns after the commit. After a StorageError, nothing of `job` is stored."""
        if not self._thread.is_alive():
            self._thread.start()
        outcome: Future[T] = Future()
        self._queue.put((job, outcome))
        waiting = asyncio.wrap_future(outcome)
        await asyncio.wait([waiting], timeout=BUSY_SECONDS)
        if outcome.cancel():
            raise StorageError(f"{self._path} is busy with another write. Send this again.")
        return await waiting

    def _run(self) -> None:
        while True:
            self._write(*self._queue.get())

    def _write(self, job: Job[T], outcome: Future[T]) -> None:
        def unless_cancelled(db: Connection) -> T:
            if not outcome.set_running_or_notify_cancel():
                raise CancelledError
            return job(db)

        if outcome.cancelled():
            return
        try:
            # As for a page, the file is open for one request only. It may be replaced meanwhile.
            with lucky_local.open(self._path) as store:
                outcome.set_result(blocking_database(store).write(unless_cancelled))
        except Exception as error:
            with suppress(InvalidStateError):  # the request has its answer already
                outcome.set_exception(error)

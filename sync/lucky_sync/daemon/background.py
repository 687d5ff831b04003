"""The daemon on a thread of the user's program, for `open(sync=True)`."""

import concurrent.futures.thread  # noqa: F401 (its exit hook must be older than ours, to run later)
import logging
import os
import threading
from functools import partial

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.engine.loop_thread import LoopThread
from lucky_schema.errors import FileMoved, PersistenceError, warn
from lucky_sync import operations, settings, status
from lucky_sync.daemon.loop import Daemon, log
from lucky_sync.local import outbox

# A library says nothing unless its host has set logging up. `lucky status` has the reason.
log.addHandler(logging.NullHandler())


async def _run_daemon(database: AsyncDatabase) -> None:
    try:
        await Daemon(database).run(stand_by=True)
    except FileMoved as error:
        log.warning("%s", error)


class BackgroundSync:
    """The daemon inside a user's process. Where another has the file, it stands by."""

    def __init__(self, database: Database, flush_timeout: float) -> None:
        self._database, self._flush_timeout = database, flush_timeout
        self._pid = os.getpid()
        self._daemon: LoopThread[None] | None = LoopThread(database, _run_daemon)
        # atexit would be too late: by then Python starts no thread, and looks up no host name.
        threading._register_atexit(self.stop)  # type: ignore[attr-defined]

    def stop(self) -> None:
        """Stop the daemon, and send what is left for a bounded time."""
        daemon, self._daemon = self._daemon, None
        if daemon is None or self._pid != os.getpid():  # a forked child has no such thread
            return
        daemon.cancel()
        on_disk = self._database.path is not None
        try:
            if self._has_more_to_send():
                LoopThread(self._database, operations.sync).result(self._flush_timeout)
            if not on_disk and self._database.read(status.backlog).set_aside:
                warn("The server refused some rows of this in-memory store, and they are lost.")
        except (PersistenceError, TimeoutError) as error:
            cause = str(error) or f"Time ran out after {self._flush_timeout:g} s."
            kept = "`lucky sync` sends them later" if on_disk else "they are lost"
            warn(f"Some rows were not synced at close; {kept}. {cause}")

    def _has_more_to_send(self) -> bool:
        if self._database.read(partial(status.backlog, system=False)).pending:
            return True
        checkpoints = self._database.read(partial(outbox.any_pending, tables=outbox.SYSTEM_TABLES))
        return checkpoints and settings.load().secret_key is not None

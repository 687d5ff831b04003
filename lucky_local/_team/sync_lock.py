"""The lock that lets one caller at a time sync a file, and how a wait for it is reported."""

import logging
from typing import TYPE_CHECKING

from lucky_local._core.long_running import Progress
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.jobs import Job, T

if TYPE_CHECKING:
    from lucky_sync import operations


def _log_wait() -> None:
    log = logging.getLogger("lucky_local.sync")
    log.info("Another process is syncing this file. Waiting for it to finish.")


async def write(database: AsyncDatabase, job: Job[T]) -> T:
    """Write while no push or pull is under way. It needs no network."""
    from lucky_sync.local import locks  # filelock is slow to import, and `lucky status` needs none

    async with locks.turn(database.blocking, _log_wait):
        return await database.write(job)


def listener(progress: Progress | None) -> "operations.Progress":
    """Adapt a caller's `progress` function to what lucky_sync reports to."""
    from lucky_sync import operations

    return operations.Progress(_log_wait, progress)

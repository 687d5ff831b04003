"""One evaluation at a time of a version on a dataset, so that two cannot pay for the same cases."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import filelock

from lucky_schema.errors import warn
from lucky_schema.ids import derived_id

_POLL_SECONDS = 0.1


@asynccontextmanager
async def evaluation_lock(
    path: Path | None, wf_version_id: str, dataset_id: str
) -> AsyncIterator[None]:
    """It ends with its process. So its holder knows that any earlier evaluation is over."""
    if path is None:
        yield
        return
    file = Path(f"{path}-evaluate-{derived_id(wf_version_id, dataset_id)[:13]}")
    lock = filelock.FileLock(file, thread_local=False, blocking=False)
    if not _acquire(lock):
        warn("This version is already being evaluated on this dataset. Waiting for that to end.")
        while not _acquire(lock):
            await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            file.unlink()
        lock.release()


def _acquire(lock: filelock.BaseFileLock) -> bool:
    with suppress(filelock.Timeout):
        lock.acquire()
    return lock.is_locked

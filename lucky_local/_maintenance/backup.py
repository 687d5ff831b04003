"""Copying the store to another file."""

import asyncio
from pathlib import Path

from lucky_local._core.operation import store_method
from lucky_local._readers.text import FilePath
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.backup import back_up
from lucky_schema.errors import StorageError


@store_method("backup")
async def backup(database: AsyncDatabase, path: FilePath, *, replace: bool = False) -> Path:
    """Write a consistent copy of the store to a new file, or into a folder, and return its path.

    Others may go on writing meanwhile. An existing file is a `Conflict`, unless `replace` is set.
    """
    target = Path(path).expanduser()
    await database.wait_for_enclosing_transaction()
    try:
        return await asyncio.to_thread(back_up, database.blocking, target, replace=replace)
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror}.") from error

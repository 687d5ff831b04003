"""A temporary database for large imports and exports, so that their memory stays constant."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from lucky_schema.errors import StorageError

T = TypeVar("T")

BATCH_ROWS = 5000
BATCH_CHARACTERS = 4 * 1024 * 1024


class Scratch:
    """A temporary database, which SQLite deletes however the process ends."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def execute(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        try:
            return self._db.execute(sql, parameters)
        except sqlite3.OperationalError as error:
            raise StorageError(
                f"Cannot use a temporary file: {error}. Set TMPDIR to a folder with room."
            ) from error


@contextmanager
def scratch(schema: str) -> Iterator[Scratch]:
    with closing(sqlite3.connect("", isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = OFF; {schema}; BEGIN")
        yield Scratch(db)


def batches(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """Group items into commits that are small enough not to block other writers for long."""
    batch: list[T] = []
    characters = 0
    for item in items:
        batch.append(item)
        characters += size(item)
        if len(batch) >= BATCH_ROWS or characters >= BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch

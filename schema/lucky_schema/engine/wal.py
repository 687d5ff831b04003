"""Keeping the write-ahead log short."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

BYTES_KEPT = 16 * 1024 * 1024
BUSY_SECONDS = 60
"""How long to wait for writers that do not take our lock, such as the sqlite3 shell."""

_COMMITS_BETWEEN_CHECKS = 16
_READER_WAIT_MILLISECONDS = 500


class Log:
    """SQLite restarts its log only at a moment when nobody reads it, and short reads that
    overlap leave no such moment. So a writer that finds the log long waits briefly for them."""

    def __init__(self, path: Path | None) -> None:
        self._path = path and f"{path}-wal"
        self._commits = 0
        self._too_long = BYTES_KEPT

    def after_commit(self, db: sqlite3.Connection) -> None:
        """Hold the write lock. The commit is kept whatever happens here."""
        self._commits += 1
        if self._path and not self._commits % _COMMITS_BETWEEN_CHECKS:
            with suppress(OSError, sqlite3.Error):
                self._shorten(db, os.path.getsize(self._path))

    def _shorten(self, db: sqlite3.Connection, size: int) -> None:
        if size <= BYTES_KEPT:
            self._too_long = BYTES_KEPT
        elif size > self._too_long:
            self._too_long = 2 * size  # a reader that stays must not slow every write
            try:
                db.execute(f"PRAGMA busy_timeout = {_READER_WAIT_MILLISECONDS}")
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                db.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

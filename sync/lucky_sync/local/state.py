"""A key-value store for sync settings and cursors: JSON in the `lucky_state` table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from typing import Any


def get(db: Connection, key: str, default: Any = None) -> Any:
    found = db.execute("SELECT value FROM lucky_state WHERE key = ?", (key,)).fetchone()
    return json.loads(found[0]) if found else default


def put(db: Connection, key: str, value: Any) -> None:
    """None removes the key."""
    if value is None:
        db.execute("DELETE FROM lucky_state WHERE key = ?", (key,))
    else:
        db.execute("INSERT OR REPLACE INTO lucky_state VALUES (?, ?)", (key, json.dumps(value)))


def file_path(db: Connection) -> str:
    """Empty for an in-memory store."""
    return str(db.execute("PRAGMA database_list").fetchone()[2])


def forget_cursors(db: Connection) -> None:
    """Make the next pull of every filter start from the beginning."""
    db.execute("DELETE FROM lucky_state WHERE key GLOB 'cursor:*'")


@contextmanager
def rules_off(db: Connection) -> Iterator[None]:
    """Suspend the triggers that guard rows, within the caller's write transaction."""
    put(db, "rules_off", True)
    db.execute("PRAGMA defer_foreign_keys = ON")
    yield  # after a failure, the rollback removes the key
    put(db, "rules_off", None)

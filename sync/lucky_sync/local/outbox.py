"""Moving a row between pending (the outbox), held back, and acknowledged (the ledger)."""

import json
from collections import Counter
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from lucky_schema.catalog import TABLES, Table

Key = tuple[str, str]
"""A table's name and a row's ID."""

TEAM_TABLES = [table for table in TABLES.values() if not table.is_system]
SYSTEM_TABLES = [table for table in TABLES.values() if table.is_system]

ONE_ROW = "tbl = ? AND row_id = ?"


class Hold(NamedTuple):
    why: Literal["refused", "waiting", "private", "local"]
    reason: str | None = None
    fields: tuple[str, ...] = ()
    root: Key | None = None
    """For a row that waits: the row, perhaps several parents up, that is in its way."""


class Entry(NamedTuple):
    """A row's line in the ledger."""

    relation: Literal["own", "shared", "pulled"] | None = None
    revision: str | None = None
    xid: int | None = None
    sent: str | None = None
    """The tokens sent since the last acknowledgement, each after a space."""
    pruned_at: str | None = None

    @property
    def tokens(self) -> list[str]:
        return f"{self.revision or ''} {self.sent or ''}".split()


def entry(db: Connection, key: Key) -> Entry:
    sql = f"SELECT relation, revision, xid, sent, pruned_at FROM lucky_ledger WHERE {ONE_ROW}"
    return Entry(*db.execute(sql, key).fetchone() or ())


def hold_on(db: Connection, key: Key) -> Hold | None:
    sql = f"SELECT why, reason, fields, root_tbl, root_id FROM lucky_held WHERE {ONE_ROW}"
    if (found := db.execute(sql, key).fetchone()) is None:
        return None
    why, reason, fields, root_table, root_id = found
    return Hold(why, reason, tuple(json.loads(fields)), root_id and (root_table, root_id))


def first_cause(db: Connection, key: Key) -> Key:
    """The row at the end of a chain of waits. A generation may wait on a version that waits."""
    seen = set()
    while key not in seen and (held := hold_on(db, key)) and held.root:
        seen.add(key)
        key = held.root
    return key


def waiters(db: Connection) -> Counter[Key]:
    """How many rows wait, by their first cause. One that has changed is pending instead."""
    counts = Counter[Key]()
    for table, row_id, count in db.execute(
        """SELECT root_tbl, root_id, count(*) FROM lucky_held AS it WHERE root_id IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM lucky_outbox WHERE tbl = it.tbl AND row_id = it.row_id)
        GROUP BY root_tbl, root_id"""
    ):
        counts[first_cause(db, (table, row_id))] += count
    return counts


def stays_local(db: Connection, key: Key) -> bool:
    held = hold_on(db, key)
    return held is not None and held.why in ("private", "local")


def is_pending(db: Connection, key: Key) -> bool:
    return db.execute(f"SELECT 1 FROM lucky_outbox WHERE {ONE_ROW}", key).fetchone() is not None


def is_unsent(db: Connection, key: Key) -> bool:
    return is_pending(db, key) or hold_on(db, key) is not None


def any_pending(db: Connection, tables: Iterable[Table[Any]]) -> bool:
    sql = "SELECT 1 FROM lucky_outbox WHERE tbl = ? LIMIT 1"
    return any(db.execute(sql, (table.name,)).fetchone() for table in tables)


def clear(db: Connection, changes: Iterable[tuple[str, str | bytes, int]]) -> None:
    """Take rows out of the outbox, unless they have been written again since they were read."""
    sql = "DELETE FROM lucky_outbox WHERE tbl = ? AND row_id = cast(? AS text) AND change = ?"
    db.executemany(sql, changes)


def hold(db: Connection, key: Key, held: Hold) -> None:
    db.execute(
        "INSERT OR REPLACE INTO lucky_held VALUES (?, ?, ?, ?, ?, ?, ?)",
        (*key, held.why, held.reason, json.dumps(held.fields), *(held.root or (None, None))),
    )


def drop(db: Connection, key: Key) -> None:
    """The row has nothing to send any more."""
    unqueue(db, key)
    db.execute(f"DELETE FROM lucky_held WHERE {ONE_ROW}", key)
    release_waiters(db, key)


def queue(db: Connection, key: Key) -> None:
    db.execute("INSERT OR IGNORE INTO lucky_outbox (tbl, row_id) VALUES (?, ?)", key)


def unqueue(db: Connection, key: Key) -> None:
    db.execute(f"DELETE FROM lucky_outbox WHERE {ONE_ROW}", key)


def release(db: Connection, condition: str, parameters: tuple[Any, ...] = ()) -> int:
    """Make held rows pending again."""
    db.execute(
        "INSERT OR IGNORE INTO lucky_outbox (tbl, row_id) "
        f"SELECT tbl, row_id FROM lucky_held WHERE {condition}",
        parameters,
    )
    return db.execute(f"DELETE FROM lucky_held WHERE {condition}", parameters).rowcount


def release_waiters(db: Connection, root: Key) -> int:
    return release(db, "root_tbl = ? AND root_id = ?", root)


def note_sending(db: Connection, keys: Iterable[Key], revision: str) -> None:
    """Before a request leaves, since its reply may never come. The last 200 tokens are kept."""
    db.executemany(
        """INSERT INTO lucky_ledger (tbl, row_id, sent) VALUES (?, ?, ?) ON CONFLICT DO UPDATE
        SET sent = substr(coalesce(sent, '') || excluded.sent, -200 * length(excluded.sent))""",
        [(*key, f" {revision}") for key in keys],
    )


def acknowledge(db: Connection, lines: Iterable[tuple[str, str, str, str | None, int]]) -> None:
    """Each line is a table, an ID, a relation, the server's token and its transaction."""
    db.executemany(
        """INSERT INTO lucky_ledger (tbl, row_id, relation, revision, xid) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET relation = excluded.relation, revision = excluded.revision,
            xid = excluded.xid, sent = NULL""",
        lines,
    )


def expect(db: Connection, key: Key, revision: str | None) -> None:
    """Queue an acknowledged row to replace the server's copy that has this token."""
    db.execute(
        """INSERT INTO lucky_ledger (tbl, row_id, relation, revision) VALUES (?, ?, 'own', ?)
        ON CONFLICT DO UPDATE SET relation = 'own', revision = excluded.revision""",
        (*key, revision),
    )
    queue(db, key)


def send_again(db: Connection, key: Key) -> None:
    """Queue a row that the server has lost."""
    db.execute(f"UPDATE lucky_ledger SET relation = NULL WHERE {ONE_ROW}", key)
    queue(db, key)


def send_all_again(db: Connection) -> None:
    """Queue all but teammates' rows. Tokens are kept, in case the server still has them."""
    for table in TABLES.values():
        db.execute(
            f"""INSERT OR IGNORE INTO lucky_outbox (tbl, row_id)
            SELECT ?1, "{table.key}" FROM {table.quoted} AS it WHERE NOT EXISTS (
                SELECT 1 FROM lucky_ledger
                WHERE tbl = ?1 AND row_id = it."{table.key}" AND relation = 'pulled')""",
            (table.name,),
        )
    db.execute("UPDATE lucky_ledger SET relation = NULL WHERE relation <> 'pulled'")
    release(db, "why <> 'local'")

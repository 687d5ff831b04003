"""Retries rows that were refused because the server had lost a teammate's row that they need."""

from collections import defaultdict
from sqlite3 import Connection

from lucky_schema.catalog import TABLES
from lucky_schema.engine import rows
from lucky_sync.local import outbox
from lucky_sync.local.outbox import Key
from lucky_sync.remote.connection import Link

REASON = (
    "It needs a teammate's row that the server has lost. Your first sync after theirs sends it."
)


def explains(db: Connection, key: Key, refusal: str) -> bool:
    """Whether the server's refusal of a row may be due to a lost row of a teammate."""
    return "violates foreign key constraint" in refusal and bool(_pulled_parents(db, key))


async def retry_if_back(link: Link) -> None:
    waiting = await link.database.read(_waiting)
    wanted = defaultdict(list)
    for table, row_id in {parent for parents in waiting.values() for parent in parents}:
        wanted[table].append(row_id)
    back: set[Key] = set()
    for table, ids in wanted.items():
        back.update((table, row_id) for row_id in await link.server.fetch(TABLES[table], ids))
    if ready := [key for key, parents in waiting.items() if parents <= back]:
        await link.database.write(
            lambda db: [outbox.release(db, outbox.ONE_ROW, key) for key in ready]
        )


def _waiting(db: Connection) -> dict[Key, set[Key]]:
    sql = "SELECT tbl, row_id FROM lucky_held WHERE why = 'refused' AND reason = ?"
    return {key: _pulled_parents(db, key) for key in db.execute(sql, (REASON,)).fetchall()}


def _pulled_parents(db: Connection, key: Key) -> set[Key]:
    table = TABLES[key[0]]
    record = rows.fetch(db, table, key[1]) or {}
    parents = {(it, str(record[name])) for name, it in table.parents.items() if record.get(name)}
    return {parent for parent in parents if outbox.entry(db, parent).relation == "pulled"}

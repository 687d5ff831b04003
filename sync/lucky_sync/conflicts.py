"""Rows that were set aside, and what their user decides about them."""

import json
from sqlite3 import Connection
from typing import TYPE_CHECKING

from lucky_schema import rows
from lucky_schema.catalog import TABLES
from lucky_schema.errors import Conflict, InvalidInput, NotFound
from lucky_schema.kinds import TEXT
from lucky_schema.query import page_bounds
from lucky_sync import merge, outbox, wire
from lucky_sync.outbox import Hold, Key
from lucky_sync.reports import PullReport, SetAside

if TYPE_CHECKING:
    from lucky_sync.link import Link


def list_set_aside(db: Connection, limit: int | None = None, offset: int = 0) -> list[SetAside]:
    found = db.execute(
        """SELECT tbl, row_id, reason, fields,
            (SELECT count(*) FROM lucky_held WHERE root_tbl = it.tbl AND root_id = it.row_id)
        FROM lucky_held AS it WHERE why = 'refused' ORDER BY tbl, row_id LIMIT ? OFFSET ?""",
        page_bounds(limit, offset),
    )
    return [
        SetAside(table, row_id, reason or "", tuple(json.loads(fields)), waiting)
        for table, row_id, reason, fields, waiting in found
    ]


def find(db: Connection, row_id: str, table: str | None = None) -> Key:
    """The row with this ID that is set aside, or was kept local."""
    found: list[Key] = db.execute(
        """SELECT tbl, row_id FROM lucky_held WHERE why IN ('refused', 'local')
        AND row_id = ?1 AND (?2 IS NULL OR tbl = ?2 COLLATE NOCASE)""",
        (TEXT.encode(row_id, "id")[0], table),
    ).fetchall()
    if not found:
        raise NotFound(f"No row with the ID {row_id!r} is set aside. See `lucky conflicts`.")
    if len(found) > 1:
        tables = " and ".join(key[0] for key in found)
        raise InvalidInput(f"{row_id!r} is set aside in {tables}. Choose with --table.", "table")
    return found[0]


def retry(db: Connection, key: Key | None) -> int:
    """Make a row pending again, or with None all that are set aside. Their waiters follow them."""
    if key is None:
        return outbox.release(db, "why = 'refused'")
    return outbox.release(db, outbox.ONE_ROW, key)


def keep_local(db: Connection, key: Key) -> None:
    """Never send the row, nor the rows that depend on it."""
    db.execute(f"DELETE FROM lucky_outbox WHERE {outbox.ONE_ROW}", key)
    outbox.hold(db, key, Hold("local"))


async def keep_mine(link: "Link", key: Key) -> None:
    """Queue this file's copy to replace the server's. The server's rules still apply to it."""
    row = await _own_copy_on_server(link, key)
    await link.database.write(lambda db: outbox.expect(db, key, row.revision))


async def keep_theirs(link: "Link", key: Key) -> None:
    """Replace this file's copy with the server's."""
    row = await _own_copy_on_server(link, key)

    def take(db: Connection) -> None:
        for table, parent_id in merge.parents_of(row):
            if not rows.exists(db, TABLES[table], parent_id):
                parent = rows.describe(TABLES[table], parent_id)
                raise NotFound(f"{parent}, which the server's copy needs, is not here. Pull first.")
        merging = merge.Merge(db, link.hello.user, link.hello.adopted, PullReport())
        merging.take_theirs(row, rows.require(db, row.table, key[1]))

    await link.database.write(take)


async def _own_copy_on_server(link: "Link", key: Key) -> wire.ServerRow:
    table = TABLES[key[0]]
    name = rows.describe(table, key[1])
    if table.is_system:
        raise Conflict(f"{name} is part of a checkpoint thread. See `lucky threads --help`.")
    row = (await link.server.fetch(table, [key[1]])).get(key[1])
    if row is None:
        raise NotFound(f"{name} has no copy on the server that you may read. Retry it instead.")
    if not row.belongs_to(link.hello.user):
        raise Conflict(
            f"{name} on the server is someone else's, so neither copy can replace the other. "
            "Keep yours local, or record it again under another ID and `lucky delete` this one."
        )
    if row.flaw:
        raise Conflict(f"{name} on the server cannot be used. {row.flaw}")
    return row

"""Looks up and filters by who made each row, from what the last pull saved in the file."""

import json
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from lucky_schema.catalog import R, Table
from lucky_schema.engine.query import Query
from lucky_schema.errors import NotFound
from lucky_schema.kinds import TEXT
from lucky_sync.local import state

ME = "me"


def saved_members(db: Connection) -> list[dict[str, Any]]:
    """Each has `user_id`, `email` and `is_member`."""
    members: list[dict[str, Any]] = state.get(db, "members", [])
    return members


def record(db: Connection, lines: Iterable[tuple[str | None, str, str]]) -> None:
    """Each line is the owner's user ID, a table and a row's ID."""
    db.executemany("UPDATE lucky_ledger SET owner = ? WHERE tbl = ? AND row_id = ?", lines)


def lookup(db: Connection, table: Table[Any], ids: list[str]) -> dict[str, str | None]:
    """Each row's owner: an email address, "me" in a file without a user, or None if unknown."""
    emails = {member["user_id"]: member["email"] for member in saved_members(db)}
    link = state.get(db, "link", {})
    mine = link["identity"] if link.get("user") else ME
    found = db.execute(
        f"""SELECT asked.value, relation, owner FROM json_each(?) AS asked
        CROSS JOIN {table.quoted} AS it ON it."{table.key}" = asked.value
        LEFT JOIN lucky_ledger ON tbl = ? AND row_id = asked.value ORDER BY asked.key""",
        (json.dumps(ids), table.name),
    )
    return {
        row_id: emails.get(owner, owner)
        if relation == "pulled" or (relation == "shared" and owner)
        else mine
        for row_id, relation, owner in found
    }


def restrict(db: Connection, query: Query[R], owner: str | None) -> Query[R]:
    """Keep the rows of `owner`. A shared definition counts for both people who made it."""
    if owner is None:
        return query
    table, wanted = query.table, str(TEXT.encode(owner, "owner")[0]).strip().lower()
    entry = f"""SELECT 1 FROM lucky_ledger
        WHERE tbl = '{table.name}' AND row_id = {table.quoted}."{table.key}" """
    link = state.get(db, "link", {})
    users = [it["user_id"] for it in saved_members(db) if it["email"].lower() == wanted]
    if wanted in (ME, link.get("identity", ME).lower()) or link.get("user") in users:
        return query.where(f"NOT EXISTS ({entry} AND relation = 'pulled')")
    if not users:
        raise NotFound(
            f"{owner!r} is not a member that this file knows of. Give `me`, or an address from "
            "`lucky remote members`, after a `lucky pull`."
        )
    return query.where(
        f"""EXISTS ({entry} AND relation IN ('pulled', 'shared')
            AND owner IN (SELECT value FROM json_each(?)))""",
        json.dumps(users),
    )

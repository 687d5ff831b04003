"""The team's members, and who made each row."""

from collections.abc import Iterable
from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_schema.catalog import TABLES
from lucky_schema.kinds import TEXT, Choice
from lucky_sync.local import owners, state
from lucky_sync.reports import Member

_TABLE = Choice(*TABLES)


@store_method("members")
def list_members(db: Connection) -> list[Member]:
    """List the team's present and removed members, as of the last pull. It needs no network."""
    me = state.get(db, "link", {}).get("user")
    return [Member(**it, is_me=it["user_id"] == me) for it in owners.saved_members(db)]


@store_method("owners")
def owners_of(db: Connection, table: str, ids: Iterable[str]) -> dict[str, str | None]:
    """Map the IDs of rows of one table to the email addresses of those who made them.

    Your own rows have "me" until the file has synced as a user. A pulled row has None if it was
    pushed with the secret key, or written by another program. IDs that the file lacks are left
    out. It needs no network.
    """
    wanted = [TEXT.encode(it, "ids")[1] for it in ([ids] if isinstance(ids, str) else ids)]
    return owners.lookup(db, TABLES[_TABLE.encode(table, "table")[1]], wanted)

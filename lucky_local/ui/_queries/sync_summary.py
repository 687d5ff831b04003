"""Where a file stands with its server, cheaply enough to ask on every page of the UI."""

from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection
from typing import Any

from lucky_local.ui._queries.overview import MOST_COUNTED, Count, count
from lucky_schema.catalog import Table
from lucky_schema.kinds import TIME
from lucky_sync.local import outbox, state
from lucky_sync.privacy import rules as privacy_rules


@dataclass(frozen=True)
class Pulse:
    pending: Count
    set_aside: Count
    last_sync: datetime | None
    project: str | None
    identity: str | None
    problem: str | None


def pulse(db: Connection) -> Pulse:
    """What `sync_status` says, but with counts that stop early."""
    link, last_sync = state.get(db, "link", {}), state.get(db, "last_sync")
    refused = """lucky_held AS it WHERE why = 'refused' AND NOT EXISTS (
        SELECT 1 FROM lucky_outbox WHERE tbl = it.tbl AND row_id = it.row_id)"""
    return Pulse(
        pending=_pending(db),
        set_aside=count(db, refused),
        last_sync=last_sync and TIME.decode(last_sync),
        project=link.get("url"),
        identity=link.get("identity"),
        problem=state.get(db, "problem"),
    )


def _pending(db: Connection) -> Count:
    rules, total = privacy_rules.load(db), 0
    for table in outbox.TEAM_TABLES:
        going = f"""lucky_outbox AS o WHERE tbl = ? AND NOT EXISTS (SELECT 1 FROM {table.quoted}
            WHERE {rules.private_when(table)} AND "{table.key}" = o.row_id)"""
        total += count(db, going, table.name).number
        if total > MOST_COUNTED:
            break
    return Count(total)


def is_teammates(db: Connection, table: Table[Any], row_id: str) -> bool:
    """Whether the row was pulled from someone else, and so is read-only here."""
    return outbox.entry(db, (table.name, row_id)).relation == "pulled"

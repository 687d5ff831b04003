"""A file's sync status, cheap enough to read for every page of the UI."""

from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection

from lucky_local.ui._queries.overview import MAX_COUNT, Count, count
from lucky_schema.kinds import TIME
from lucky_sync.local import outbox, state
from lucky_sync.privacy import rules as privacy_rules
from lucky_sync.status import daemon_pid as daemon_pid


@dataclass(frozen=True)
class SyncSummary:
    pending: Count
    set_aside: Count
    last_sync: datetime | None
    project: str | None
    identity: str | None
    problem: str | None


def sync_state(db: Connection) -> SyncSummary:
    """What `sync_status` says, but with counts that stop early."""
    link, last_sync = state.get(db, "link", {}), state.get(db, "last_sync")
    refused = """lucky_held AS it WHERE why = 'refused' AND NOT EXISTS (
        SELECT 1 FROM lucky_outbox WHERE tbl = it.tbl AND row_id = it.row_id)"""
    return SyncSummary(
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
        if total > MAX_COUNT:
            break
    return Count(total)


def is_teammates_run(db: Connection, run_id: str) -> bool:
    """Whether the run was pulled from someone else, and so is read-only here."""
    return outbox.entry(db, ("EvolutionRun", run_id)).relation == "pulled"

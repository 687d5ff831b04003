"""Counts the rows that are pending, set aside or kept local, without using the network."""

from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from lucky_schema.catalog import TABLES
from lucky_schema.kinds import TIME
from lucky_sync.local import outbox, state
from lucky_sync.privacy import rules as privacy_rules
from lucky_sync.reports import SyncStatus

_UNIX_EPOCH_AS_JULIAN_DAY = 2440587.5

# A held row that has changed is in the outbox again, and is counted there.
_HELD = """SELECT iif(why = 'refused', 'set_aside', 'kept_local'), count(*) FROM lucky_held AS it
    WHERE why <> 'waiting'
        AND NOT EXISTS (SELECT 1 FROM lucky_outbox WHERE tbl = it.tbl AND row_id = it.row_id)
    GROUP BY 1"""


class Backlog(NamedTuple):
    pending: int
    set_aside: int
    waiting: int
    kept_local: int
    checkpoints_unsent: int
    oldest_pending: datetime | None


def backlog(db: Connection, *, system: bool = True) -> Backlog:
    """Without `system`, checkpoints are not counted. Without a key they are never sent."""
    rules, held = privacy_rules.load(db), Counter[str](dict(db.execute(_HELD)))
    for cause, count in outbox.waiters(db).items():
        held["kept_local" if outbox.stays_local(db, cause) else "waiting"] += count
    pending, checkpoints, private, times = 0, 0, 0, []
    for table in TABLES.values() if system else outbox.TEAM_TABLES:
        condition = rules.private_when(table)
        if condition != "0":
            condition = f"""EXISTS (SELECT 1 FROM {table.quoted}
                WHERE "{table.key}" = o.row_id AND {condition})"""
        total, going, oldest = db.execute(
            f"""SELECT count(*), count(time), min(time) FROM (
                SELECT iif({condition}, NULL, queued_at) AS time
                FROM lucky_outbox AS o WHERE tbl = ?)""",
            (table.name,),
        ).fetchone()
        private += total - going
        if table.is_system:
            checkpoints += going
        elif going:
            pending += going
            times.append((oldest - _UNIX_EPOCH_AS_JULIAN_DAY) * 86400)
    return Backlog(
        pending=pending,
        set_aside=held["set_aside"],
        waiting=held["waiting"],
        kept_local=held["kept_local"] + private,
        checkpoints_unsent=checkpoints,
        oldest_pending=datetime.fromtimestamp(round(min(times), 3), UTC) if times else None,
    )


def sync_status(db: Connection) -> SyncStatus:
    """What is held, pending and set aside, and how the last sync went. Needs no network."""
    counts = {
        name: db.execute(f"SELECT count(*) FROM {table.quoted}").fetchone()[0]
        for name, table in TABLES.items()
    }
    link, last_sync = state.get(db, "link", {}), state.get(db, "last_sync")
    pid = daemon_pid(db)
    return SyncStatus(
        rows=sum(counts.values()),
        tables=counts,
        **backlog(db)._asdict(),
        last_sync=last_sync and TIME.decode(last_sync),
        project=link.get("url"),
        identity=link.get("identity"),
        problem=state.get(db, "problem"),
        daemon_running=pid is not None,
        daemon_pid=pid,
    )


def daemon_pid(db: Connection) -> int | None:
    """The running daemon's PID. A killed one leaves its PID behind, so the lock is checked too."""
    pid: int | None = state.get(db, "daemon")
    if pid is None:
        return None
    from lucky_sync.local import locks  # filelock is slow to import, and most files have no daemon

    path = db.execute("PRAGMA database_list").fetchone()[2]
    return pid if not path or locks.is_taken(Path(path), "daemon") else None

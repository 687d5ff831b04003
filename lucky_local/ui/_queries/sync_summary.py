"""What the UI reads of a file's sync status, which is cheap enough for every page."""

from sqlite3 import Connection

from lucky_local.ui._queries.overview import Count as Count
from lucky_sync.local import outbox
from lucky_sync.status import daemon_pid as daemon_pid
from lucky_sync.status import overview

sync_state = overview


def is_teammates_run(db: Connection, run_id: str) -> bool:
    """Whether the run was pulled from someone else, and so is read-only here."""
    return outbox.entry(db, ("EvolutionRun", run_id)).relation == "pulled"

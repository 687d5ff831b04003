"""Push, pull and verify. supabase-py is slow to import, so it is loaded on first use."""

from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.errors import SyncError
from lucky_sync import status
from lucky_sync.reports import PullReport, SyncReport, SyncStatus, VerifyReport


@store_method("sync", in_transaction=SyncError)
async def sync(database: AsyncDatabase, *, pull: bool = False, resend: bool = False) -> SyncReport:
    """Push the pending rows to the server.

    With `pull`, also fetch teammates' rows. With `resend`, send every row again, as a new or
    emptied project needs.
    """
    from lucky_sync import operations

    return await operations.sync(database, pull=pull, resend=resend)


@store_method("pull", in_transaction=SyncError)
async def pull(
    database: AsyncDatabase,
    *,
    run_id: str | None = None,
    workflow_id: str | None = None,
    thread_id: str | None = None,
) -> PullReport:
    """Fetch the server's rows: all of them, or those of a run, a workflow or a thread."""
    from lucky_sync import operations

    filters = {"run": run_id, "workflow": workflow_id, "thread": thread_id}
    scopes = [(kind, value) for kind, value in filters.items() if value is not None]
    return await operations.pull(database, scopes)


@store_method("verify", in_transaction=SyncError)
async def verify(database: AsyncDatabase, *, repair: bool = False) -> VerifyReport:
    """Compare the file's rows with the server's. With `repair`, send again what it lacks."""
    from lucky_sync import operations

    return await operations.verify(database, repair=repair)


@store_method("sync_status")
def sync_status(db: Connection) -> SyncStatus:
    """Count the rows that are pending, set aside or kept local. It needs no network."""
    return status.sync_status(db)

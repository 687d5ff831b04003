"""`store.scrub`: removing a leaked secret from the file and the server."""

from lucky_local._audits.trail import write_audit_event
from lucky_local._core.long_running import Progress
from lucky_local._core.operation import job_for, store_method
from lucky_local._team import sync_lock
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.jobs import Job
from lucky_schema.errors import SyncError
from lucky_sync.privacy import fingerprints
from lucky_sync.reports import ScrubReport


@store_method("scrub", in_transaction=SyncError)
async def scrub(
    database: AsyncDatabase, secret: str, *, dry_run: bool = False, progress: Progress | None = None
) -> ScrubReport:
    """Replace a leaked secret with [REDACTED], in the file and in your rows on the server.

    With SUPABASE_SECRET_KEY set, it covers anyone's rows and the server's checkpoints. It cannot
    be undone; `dry_run` only reports where the secret is. The secret is never stored or sent.
    Offline, the file is scrubbed now and the server at the next sync. Read the report's
    `unreached`, and rotate the key in any case.
    """
    from lucky_sync import operations

    new = await database.read(lambda db: fingerprints.scrub_for(db, secret))

    def audit(report: ScrubReport) -> Job[object]:
        counts = {"in_file": report.in_file, "on_server": report.on_server}
        payload = {"scrub_id": new.id, **counts, "unreached": len(report.unreached)}
        return job_for(
            write_audit_event(
                task_id="lucky-scrub", event_type="SECRET_SCRUBBED", level="warn", payload=payload
            )
        )

    return await operations.scrub(database, new, dry_run, audit, sync_lock.listener(progress))

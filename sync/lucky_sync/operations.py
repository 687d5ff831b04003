"""Whole operations against the server: take the turn, greet, work, and note how it went."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from sqlite3 import Connection

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.errors import PersistenceError, StorageError
from lucky_schema.kinds import now, stamp
from lucky_sync import settings, status
from lucky_sync.inbound import threads
from lucky_sync.inbound.pull import Puller
from lucky_sync.local import locks, state
from lucky_sync.outbound.push import Pusher
from lucky_sync.reconcile.verify import Verifier
from lucky_sync.remote.connection import Link, connect
from lucky_sync.reports import PullReport, SyncReport, VerifyReport


@dataclass(frozen=True)
class Progress:
    """What to call when an operation waits for the sync lock, and as it advances."""

    on_wait: Callable[[], object] | None = None
    on_advance: Callable[[str, int, int | None], None] | None = None

    def advanced(self, step: str, done: int, total: int | None = None) -> None:
        if self.on_advance:
            self.on_advance(step, done, total)


QUIET = Progress()


@asynccontextmanager
async def linked(
    database: AsyncDatabase,
    progress: Progress = QUIET,
    *,
    resend: bool = False,
    expect_losses: bool = False,
) -> AsyncIterator[Link]:
    """A link that has the file's turn and has greeted the server."""
    async with (
        connect(database, settings.load()) as link,
        locks.turn(database.blocking, progress.on_wait),
    ):
        await link.greet(resend=resend, expect_losses=expect_losses)
        yield link


@asynccontextmanager
async def noting_problems(database: AsyncDatabase) -> AsyncIterator[None]:
    """Keep the reason that a sync stopped, for `lucky status`."""
    try:
        yield
    except PersistenceError as error:
        problem = str(error)
        with suppress(StorageError):
            if await database.read(partial(state.get, key="problem")) != problem:
                await database.write(partial(state.put, key="problem", value=problem))
        raise


async def sync(
    database: AsyncDatabase, *, pull: bool = False, resend: bool = False, progress: Progress = QUIET
) -> SyncReport:
    async with noting_problems(database), linked(database, progress, resend=resend) as link:
        return await exchange(link, Pusher(link), pull, progress)


async def exchange(
    link: Link, pusher: Pusher, pull: bool, progress: Progress = QUIET, *, always_note: bool = True
) -> SyncReport:
    """Push, perhaps pull, and count what is left."""
    report = await carry(link, pusher, pull, progress, always_note=always_note)
    left = await link.database.read(status.backlog)
    report.checkpoints_unsent = left.checkpoints_unsent
    report.pending, report.kept_local = left.pending, left.kept_local
    report.set_aside, report.waiting = left.set_aside, left.waiting
    return report


async def carry(
    link: Link, pusher: Pusher, pull: bool, progress: Progress = QUIET, *, always_note: bool = True
) -> SyncReport:
    """`exchange` without the count, which takes longer the more rows stay behind."""
    database, report = link.database, SyncReport(identity=link.identity)
    total = None
    if progress.on_advance:
        before = await database.read(partial(status.backlog, system=link.admin is not None))
        total = before.pending + before.checkpoints_unsent
        progress.advanced("Sending", 0, total)
    await pusher.push(report, lambda: progress.advanced("Sending", report.sent, total))
    if pull:
        report.pulled = PullReport()
        await _puller(link, report.pulled, progress).everything()
    if always_note or report.sent:
        await database.write(_note_success)
    return report


def _note_success(db: Connection) -> None:
    state.put(db, "last_sync", stamp(now()))
    state.put(db, "problem", None)


def _puller(link: Link, report: PullReport, progress: Progress) -> Puller:
    return Puller(link, report, lambda: progress.advanced("Pulling", report.added + report.updated))


async def pull(
    database: AsyncDatabase, scopes: Sequence[tuple[str, str]] = (), progress: Progress = QUIET
) -> PullReport:
    """Everything, or each of the runs, workflows and threads that `scopes` names."""
    report = PullReport()
    async with linked(database, progress) as link:
        puller = _puller(link, report, progress)
        for kind, subject_id in scopes:
            if kind == "thread":
                await threads.pull_thread(link, report, subject_id)
            else:
                await puller.only(kind, subject_id)
        if not scopes:
            await puller.everything()
    return report


async def verify(
    database: AsyncDatabase, *, repair: bool = False, progress: Progress = QUIET
) -> VerifyReport:
    report = VerifyReport()
    async with linked(database, progress, expect_losses=True) as link:
        verifier = Verifier(link, report, repair)
        await verifier.run(lambda: progress.advanced("Checking", report.checked))
        if repair:
            await carry(link, Pusher(link), pull=False, progress=progress)
            report.repaired = await verifier.count_repaired()
        left = await database.read(partial(status.backlog, system=False))
    report.unsent = left.pending + left.set_aside + left.waiting
    return report

"""What the commands that talk to the server share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from lucky_local.cli import output
from lucky_local.cli.options import open_store
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.jobs import Job
from lucky_sync.reports import PullReport, RowProblem, SyncReport

if TYPE_CHECKING:
    from lucky_sync.operations import Progress

T = TypeVar("T")

MOST_PRINTED = 20


def run(
    db: str | None,
    work: Callable[[AsyncDatabase, "Progress"], Coroutine[Any, Any, T]],
    *,
    create: bool = False,
) -> T:
    """Run `work` on the store, with a progress bar."""
    from lucky_sync.operations import Progress

    with open_store(db, create=create) as store, output.progress_bar() as advance:

        class Bar(Progress):
            def waiting_for_turn(self) -> None:
                output.note("Another process is syncing this file. Waiting for it to finish.")

            def advanced(self, step: str, done: int, total: int | None = None) -> None:
                advance(step, done, total)

        return asyncio.run(work(AsyncDatabase(store._database), Bar()))


def in_turn(db: str | None, job: Job[T]) -> T:
    """Write to the store offline, while no push is under way."""
    from lucky_sync.local import locks

    async def write(database: AsyncDatabase, bar: "Progress") -> T:
        async with locks.turn(database.blocking, bar.waiting_for_turn):
            return await database.write(job)

    return run(db, write)


def tell_of_sync(report: SyncReport) -> None:
    rows = output.count(report.sent, "row")
    if report.sent:
        shared = f" The server already had {report.shared:,} of them." if report.shared else ""
        output.say(f"Sent {rows} as {report.identity}; {report.redacted:,} redacted.{shared}")
    else:
        is_current = report.complete and not report.checkpoints_unsent
        output.say("Up to date: nothing to send." if is_current else "Sent nothing.")
    if report.nul_replaced:
        nul = output.count(report.nul_replaced, "row")
        output.say(f"{nul} held NUL, which Postgres cannot; it went up as U+FFFD.")
    if report.pulled:
        tell_of_pull(report.pulled)
    if report.kept_local:
        output.say(f"Kept local: {output.count(report.kept_local, 'row')}.")
    if report.checkpoints_unsent:
        unsent = output.count(report.checkpoints_unsent, "checkpoint row")
        output.say(f"{unsent} unsent; only a secret key sends them.")
    if report.pending:
        output.say(f"Still pending, as they were written meanwhile: {report.pending:,}.")
    if report.set_aside or report.waiting:
        aside = output.count(report.set_aside, "row")
        output.say(f"{aside} set aside, and {report.waiting:,} waiting. See `lucky conflicts`.")


def tell_of_pull(report: PullReport) -> None:
    output.say(f"Pulled {output.count(report.added, 'new row')}, and updated {report.updated:,}.")
    if report.skipped:
        output.say(f"Left {output.count(report.skipped, 'row')} on the server:")
        list_problems(report.problems, report.skipped)


def list_problems(problems: list[RowProblem], total: int) -> None:
    shown = problems[:MOST_PRINTED]
    output.table(
        ("TABLE", "ID", "PROBLEM", "FIELDS"),
        [(p.table, p.id, p.reason, ", ".join(p.fields) or None) for p in shown],
    )
    if total > len(shown):
        output.say(f"…and {total - len(shown):,} more. --json lists the first 1,000.")

"""`lucky sync`: once, as a dry run, or as the daemon."""

import asyncio
import logging
import signal
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import typer

from lucky_local.cli import online, output
from lucky_local.cli.options import UNSETTLED, Db, Json, duration, open_store
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_sync.reports import SyncReport

app = typer.Typer()


@app.command()
def sync(
    db: Db = None,
    pull: Annotated[bool, typer.Option("--pull", help="Also bring teammates' rows.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep running, and push soon after each commit.")
    ] = False,
    interval: Annotated[
        timedelta | None,
        typer.Option(parser=duration, metavar="5m", help="Keep running, and sync this often."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be sent and redacted. Works offline.")
    ] = False,
    resend: Annotated[
        bool,
        typer.Option("--resend", help="Send everything again, to the current project and as you."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Push what is pending to Supabase."""
    keeps_running = watch or interval is not None
    if interval is not None and interval < timedelta(seconds=1):
        raise typer.BadParameter("it must be at least 1s.", param_hint="--interval")
    if keeps_running and (dry_run or resend or as_json):
        raise typer.BadParameter(
            "--watch and --interval go with none of --dry-run, --resend, --json."
        )
    if dry_run and (pull or resend):
        raise typer.BadParameter("--dry-run goes with neither --pull nor --resend.")
    if keeps_running:
        _run_daemon(db, interval, pull)
    elif dry_run:
        _preview(db, as_json)
    else:
        once(db, pull=pull, resend=resend, as_json=as_json)


def once(
    db: str | None, *, pull: bool = False, resend: bool = False, as_json: bool = False
) -> None:
    from lucky_sync import operations

    report = online.run(
        db,
        lambda database, bar: operations.sync(database, pull=pull, resend=resend, progress=bar),
        create=pull,
    )
    conclude(report, as_json)


def conclude(report: SyncReport, as_json: bool) -> None:
    if as_json:
        output.as_json(report)
    else:
        online.tell_of_sync(report)
    if not report.complete or (report.pulled and report.pulled.skipped):
        raise typer.Exit(UNSETTLED)


def _preview(db: str | None, as_json: bool) -> None:
    from lucky_sync import settings
    from lucky_sync.outbound import preview

    has_key = settings.load().secret_key is not None
    with open_store(db) as store:
        found = store._database.read(lambda connection: preview.preview(connection, has_key))
    if as_json:
        output.as_json(found)
        return
    output.say(f"Would send {output.count(sum(found.tables.values()), 'row')}.")
    if found.tables:
        output.table(("TABLE", "ROWS"), found.tables.items())
    for number, fate in (
        (found.kept_local, "stay local"),
        (found.waiting, "wait on a row that is set aside"),
        (found.nul_replaced, "have NUL replaced"),
    ):
        if number:
            output.say(f"{output.count(number, 'row')} would {fate}.")
    output.say(f"{output.count(found.redacted, 'row')} would be redacted.")
    if shown := found.redactions[: online.MOST_PRINTED]:
        output.table(("TABLE", "ID", "FIELD", "AS SENT"), [list(vars(r).values()) for r in shown])


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        time = logging.Formatter().formatTime(record, "%Y-%m-%d %H:%M:%S")
        output.note(f"{time} {output.cell(record.getMessage())}")


def _run_daemon(db: str | None, interval: timedelta | None, pull: bool) -> None:
    from lucky_sync.daemon import loop as daemon_loop

    daemon_loop.log.addHandler(_Lines())
    daemon_loop.log.setLevel(logging.INFO)

    async def until_signalled(database: AsyncDatabase) -> None:
        seconds = interval.total_seconds() if interval else None
        running = asyncio.ensure_future(
            daemon_loop.Daemon(database, interval=seconds, pull=pull).run()
        )
        loop = asyncio.get_running_loop()
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: loop.call_soon_threadsafe(running.cancel))
        with suppress(asyncio.CancelledError):
            await running
        daemon_loop.log.info("Stopped")

    # A service may start before the first program has recorded anything.
    with open_store(db, create=True) as store:
        asyncio.run(until_signalled(AsyncDatabase(store._database)))

"""`lucky audits`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from lucky_local import Lag, TaskAudit
from lucky_local._internal import resolve_task_id
from lucky_local.cli import listing, output
from lucky_local.cli.cells import preview
from lucky_local.cli.listing import MAX_LIMIT, PAGE_SIZE, Offset, Since, Until
from lucky_local.cli.options import (
    Db,
    Json,
    expand_home,
    open_for_import,
    open_store,
    shared_options,
)

app = typer.Typer()
group = typer.Typer(
    help="Read and import a supervisor's audits.", no_args_is_help=True, callback=shared_options
)
app.add_typer(group, name="audits")


@group.command("list")
def list_audits(
    task_id: Annotated[
        str | None, typer.Argument(metavar="TASK", help="Its ID, or a unique prefix.")
    ] = None,
    event_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Only this type, such as SUPERVISOR_BLOCKED.")
    ] = None,
    level: Annotated[
        Literal["info", "warn", "error"] | None, typer.Option(help="Only this level.")
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1, max=MAX_LIMIT, metavar="N", help=f"Default: all of a task's, else {PAGE_SIZE}."
        ),
    ] = None,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show a task's trail, oldest first, or the newest audits of all tasks."""
    listing.check_time_range(since, until)
    with open_store(db) as store:
        if task_id is not None:
            task_id = resolve_task_id(store, task_id)
        matching = partial(
            store.audits.list, task_id, event_type=event_type, level=level, since=since, until=until
        )
        found, more = listing.page(matching, limit or (MAX_LIMIT if task_id else PAGE_SIZE), offset)
    if as_json:
        output.as_json(found)
    else:
        headers = ("TIME", "TASK", "LEVEL", "EVENT", "LAG (ms)", "DETAILS")
        listing.table(headers, map(_line, found), "No audits match.")
    listing.note_next_page(more)


def _line(audit: TaskAudit) -> tuple[object, ...]:
    source, processed = audit.source_event_ts, audit.supervisor_processed_at
    lag_ms = (processed - source).total_seconds() * 1000 if source and processed else None
    match audit.payload:
        case {"reason": str(reason)} if reason:
            details = preview(reason, 80)
        case {"error_type": str(kind), "error": str(text)}:
            details = preview(f"{kind}: {text}", 80)
        case payload:
            details = preview(payload, 80)
    return audit.created_at, audit.task_id, audit.level, audit.event_type, lag_ms, details


@group.command()
def lag(since: Since = None, until: Until = None, db: Db = None, as_json: Json = False) -> None:
    """Show how long decisions took, from the event's time to the writing of the decision."""
    listing.check_time_range(since, until)
    with open_store(db) as store:
        found = store.audits.decision_lag(since=since, until=until)
    if as_json:
        output.as_json(found)
    elif not found.by_event_type:
        output.say("No decisions in this window." if since or until else "No decisions yet.")
    else:
        lines: dict[str, Lag] = {**found.by_event_type, "All": found}
        output.table(
            ("EVENT", "COUNT", "P50 (ms)", "P95 (ms)", "MAX (ms)", "UNKNOWN"),
            [
                (name, it.count, it.p50_ms, it.p95_ms, it.max_ms, it.unknown)
                for name, it in lines.items()
            ],
        )


@group.command("import")
def import_audits(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", callback=expand_home, help="It is only read.")
    ],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Copy task_audits from a SQLite database in the v20 or v21 layout. Repeating adds nothing."""
    with open_for_import(db, file) as store, output.progress_bar() as advance:
        report = store.files.import_audits(file, progress=advance)
    if as_json:
        output.as_json(report)
        return
    output.say(
        f"Read {output.count(report.rows, 'audit')} ({report.layout}): {report.added:,} added, "
        f"{report.unchanged:,} already here."
    )
    for note, rows in report.notes.items():
        output.say(f"In {output.count(rows, 'row')}, {note}.")
    if report.ignored_columns:
        output.say(f"Columns not imported: {', '.join(report.ignored_columns)}.")

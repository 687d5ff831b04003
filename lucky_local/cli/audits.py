"""`lucky audits`."""

import json
from contextlib import closing
from datetime import datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lucky_local._ops.audit_lag import Lag
from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, moment, open_store
from lucky_schema.tables import TaskAudit

app = typer.Typer()
group = typer.Typer(help="Read and import a supervisor's audits.", no_args_is_help=True)
app.add_typer(group, name="audits")

_NEWEST_SHOWN = 50

Since = Annotated[
    datetime | None,
    typer.Option(parser=moment, metavar="TIME", help="From this time: 2026-01-31T09:30Z, or 2h."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=moment, metavar="TIME", help="Up to, but not at, this.")
]


class Level(StrEnum):
    info = "info"
    warn = "warn"
    error = "error"


@group.command("list")
def list_audits(
    task_id: Annotated[str | None, typer.Argument(metavar="TASK", help="A task's ID.")] = None,
    event_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Only this type, such as SUPERVISOR_BLOCKED.")
    ] = None,
    level: Annotated[Level | None, typer.Option(help="Only this level.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help=f"Default: all of a task's, else {_NEWEST_SHOWN}."),
    ] = None,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="Skip this many.")] = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show a task's trail, oldest first, or the newest audits of all tasks."""
    _check_window(since, until)
    is_capped = limit is None and task_id is None
    with open_store(db) as store:
        found = store.audits.list(
            task_id,
            event_type=event_type,
            level=level,
            since=since,
            until=until,
            limit=_NEWEST_SHOWN + 1 if is_capped else limit,
            offset=offset,
        )
    shown = found[:_NEWEST_SHOWN] if is_capped else found
    if as_json:
        output.as_json(shown)
    elif shown:
        output.table(("Time", "Task", "Level", "Event", "Lag ms", "Details"), map(_line, shown))
    else:
        output.say("No audits match.")
    if len(found) > len(shown):
        output.note(f"These are the newest {_NEWEST_SHOWN}. --limit shows more.")


def _line(audit: TaskAudit) -> tuple[object, ...]:
    source, processed = audit.source_event_ts, audit.supervisor_processed_at
    lag_ms = (processed - source).total_seconds() * 1000 if source and processed else None
    match audit.payload:
        case {"reason": str(details)} if details:
            pass
        case {"error_type": str(kind), "error": str(text)}:
            details = f"{kind}: {text}"
        case payload:
            details = json.dumps(payload, ensure_ascii=False)
    details = output.clip(details, 80)
    return audit.created_at, audit.task_id, audit.level, audit.event_type, lag_ms, details


@group.command()
def lag(since: Since = None, until: Until = None, db: Db = None, as_json: Json = False) -> None:
    """Show how long decisions took, from the event's time to the writing of the decision."""
    _check_window(since, until)
    with open_store(db) as store:
        found = store.audits.decision_lag(since=since, until=until)
    if as_json:
        output.as_json(found)
    elif not found.by_event_type:
        output.say("No decisions in this window." if since or until else "No decisions yet.")
    else:
        lines: dict[str, Lag] = {**found.by_event_type, "All": found}
        output.table(
            ("Event", "Count", "p50 ms", "p95 ms", "Max ms", "Unknown"),
            [
                (name, it.count, it.p50_ms, it.p95_ms, it.max_ms, it.unknown)
                for name, it in lines.items()
            ],
        )


def _check_window(since: datetime | None, until: datetime | None) -> None:
    if since and until and since > until:
        raise typer.BadParameter("--since is later than --until. Swap them.")


@group.command("import")
def import_audits(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="It is only read.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Copy task_audits from a SQLite database in the v20 or v21 layout. Repeating adds nothing."""
    from lucky_local._ops.audit_import import StagedAudits

    with closing(StagedAudits()) as staged:
        with output.progress_bar() as advance:
            staged.read(file, partial(advance, "Reading"))
        with open_store(db, create=True) as store:
            report = store._database.write(staged.copy_into)
    if as_json:
        output.as_json(report)
        return
    output.say(
        f"Read {output.count(report.read, 'audit')} ({report.layout}): {report.added:,} added, "
        f"{report.already_there:,} already there."
    )
    for note, rows in report.notes.items():
        output.say(f"In {output.count(rows, 'row')}, {note}.")
    if report.ignored_columns:
        output.say(f"Columns not imported: {', '.join(report.ignored_columns)}.")

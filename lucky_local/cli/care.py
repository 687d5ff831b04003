"""Care of the file: `lucky backup`, `lucky delete` and `lucky prune`."""

import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from lucky_local.cli import online, output
from lucky_local.cli.options import Db, Json, duration, open_store
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.kinds import now

if TYPE_CHECKING:
    from lucky_sync.maintenance.prune import PruneReport
    from lucky_sync.operations import Progress

app = typer.Typer()


@app.command()
def backup(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder to put it in.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Make a consistent copy of the file. Others may go on writing."""
    from lucky_schema.engine.backup import back_up

    with open_store(db) as store:
        copy = back_up(store._database, path.expanduser(), replace=force)
    size = copy.stat().st_size
    if as_json:
        output.as_json({"path": str(copy), "bytes": size})
    else:
        output.say(f"Copied to {copy} ({size / 1e6:,.1f} MB).")


@app.command()
def delete(
    row_id: Annotated[str, typer.Argument(metavar="ID", help="The whole ID, not a prefix.")],
    kind: Annotated[
        Literal["run", "workflow", "version", "invocation"] | None,
        typer.Option(help="If two things have this ID.", case_sensitive=False),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete what was never sent. That is a run, workflow, version or invocation."""
    from lucky_sync.maintenance.delete import discard, find

    if not yes and sys.stdin.isatty():
        counts = online.in_turn(db, lambda c: discard(c, find(c, row_id, kind), only_count=True))
        rows = output.count(sum(counts.values()), "row")
        typer.confirm(
            f"Delete {output.safe(row_id)} for good, {rows} in all?", abort=True, err=True
        )
    counts = online.in_turn(db, lambda c: discard(c, find(c, row_id, kind)))
    if as_json:
        output.as_json({"deleted": counts})
    else:
        output.say(f"Deleted {output.count(sum(counts.values()), 'row')}.")
        output.table(("TABLE", "ROWS"), counts.items())


@app.command()
def prune(
    older_than: Annotated[
        timedelta,
        typer.Option(parser=duration, metavar="30d", help="Invocations that ended this long ago."),
    ],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Free the space of old nodes and messages. The server must hold them unaltered."""
    from lucky_sync import operations
    from lucky_sync.maintenance import prune as pruning

    async def work(database: AsyncDatabase, bar: "Progress") -> "PruneReport":
        async with operations.linked(database, bar) as link:
            return await pruning.prune(
                link, now() - older_than, lambda n: bar.advanced("Pruning", n)
            )

    report = online.run(db, work)
    if as_json:
        output.as_json(report)
        return
    parts = f"{output.count(report.nodes, 'node')} and {output.count(report.messages, 'message')}"
    owners = output.count(report.invocations, "invocation")
    output.say(f"Pruned {parts} of {owners}, freeing {report.bytes_freed / 1e6:,.1f} MB.")
    if report.invocations:
        output.say("`lucky pull --run ID` or `--workflow ID` brings them back.")
    if report.kept:
        kept = output.count(report.kept, "old invocation")
        output.say(
            f"Kept {kept} whole, as the server has no exact copy (unsent, redacted or altered)."
        )

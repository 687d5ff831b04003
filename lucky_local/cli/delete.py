"""`lucky delete`."""

import sys
from typing import Annotated, Literal

import typer

from lucky_local.cli import output, sync_output
from lucky_local.cli.options import Db, Json, open_store

app = typer.Typer()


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
    """Delete a run, workflow, version or invocation that was never synced."""
    with open_store(db) as store, sync_output.log_lines():
        if not yes and sys.stdin.isatty():
            rows = output.count(store.delete(row_id, kind=kind, dry_run=True).rows, "row")
            question = f"Permanently delete {output.safe(row_id)}, {rows} in all?"
            typer.confirm(question, abort=True, err=True)
        report = store.delete(row_id, kind=kind)
    if as_json:
        output.as_json(report)
    else:
        output.say(f"Deleted {output.count(report.rows, 'row')}.")
        output.table(("TABLE", "ROWS"), report.deleted.items())

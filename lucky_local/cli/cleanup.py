"""`lucky cleanup`."""

from datetime import timedelta
from typing import Annotated

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, open_store, parse_duration

app = typer.Typer()


@app.command()
def cleanup(
    older_than: Annotated[
        timedelta,
        typer.Option(
            parser=parse_duration,
            metavar="10m",
            help="Time without activity. Choose more than your slowest node takes.",
        ),
    ] = "10m",  # type: ignore[assignment]  # a default goes through the parser too
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """End the invocations, nodes and runs that a killed program left running."""
    with open_store(db) as store:
        report = (store.count_stale_records if dry_run else store.cleanup_stale_records)(older_than)
    if as_json:
        output.as_json(report)
    elif not report.summary:
        output.say("Nothing has been left running for that long.")
    elif dry_run:
        output.say(f"Would end {report.summary}.")
    else:
        output.say(f"Ended {report.summary}, each at its last activity.")

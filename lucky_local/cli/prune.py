"""`lucky prune`."""

from datetime import timedelta
from typing import Annotated

import typer

from lucky_local.cli import output, sync_output
from lucky_local.cli.options import Db, Json, open_store, parse_duration

app = typer.Typer()


@app.command()
def prune(
    older_than: Annotated[
        timedelta,
        typer.Option(
            parser=parse_duration, metavar="30d", help="Invocations that ended this long ago."
        ),
    ],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Free the space of old nodes and messages. The server must hold them unaltered."""
    with open_store(db) as store, sync_output.progress() as advance:
        report = store.prune(older_than, progress=advance)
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

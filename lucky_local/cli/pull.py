"""`lucky pull`."""

from typing import Annotated

import typer

from lucky_local.cli import online, output
from lucky_local.cli.options import UNSETTLED, Db, Json

app = typer.Typer()


@app.command()
def pull(
    db: Db = None,
    run: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this run.")] = None,
    workflow: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this workflow.")
    ] = None,
    thread: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="This checkpoint thread. Needs the secret key."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Bring teammates' rows into the file. Filters may be repeated, and add up."""
    from lucky_sync import operations, settings

    settings.load().url()  # before a file is made for nothing
    filters = {"run": run, "workflow": workflow, "thread": thread}
    scopes = [(kind, each) for kind, ids in filters.items() for each in ids or ()]
    report = online.run(
        db, lambda database, bar: operations.pull(database, scopes, bar), create=True
    )
    if as_json:
        output.as_json(report)
    else:
        online.tell_of_pull(report)
    if report.skipped:
        raise typer.Exit(UNSETTLED)

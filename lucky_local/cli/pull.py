"""`lucky pull`."""

from typing import Annotated

import typer

from lucky_local.cli import output, sync_output
from lucky_local.cli.options import EXIT_INCOMPLETE, Db, Json, open_store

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
    """Fetch teammates' rows. Filters may be repeated, and each adds its rows."""
    from lucky_local._internal import server

    server.load_settings().url()  # fails before a file is created, if no project is set
    with open_store(db, create=True) as store, sync_output.progress() as advance:
        report = store.pull(
            run_id=run or None,
            workflow_id=workflow or None,
            thread_id=thread or None,
            progress=advance,
        )
    if as_json:
        output.as_json(report)
    else:
        sync_output.print_pull(report)
    if report.skipped:
        raise typer.Exit(EXIT_INCOMPLETE)

"""`lucky verify`."""

from typing import Annotated

import typer

from lucky_local.cli import output, sync_output
from lucky_local.cli.options import EXIT_INCOMPLETE, Db, Json, open_store

app = typer.Typer()


@app.command()
def verify(
    db: Db = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Send again your rows that are missing or altered.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check that the server has what this file has."""
    with open_store(db) as store, sync_output.progress() as advance:
        report = store.verify(repair=repair, progress=advance)
    wrong = report.missing + report.differing
    if as_json:
        output.as_json(report)
    else:
        verdict = f"{report.missing:,} missing, {report.differing:,} differing"
        output.say(f"Checked {output.count(report.checked, 'row')}: {verdict}.")
        if wrong or report.blocked:
            listed = len(report.problems) if report.pruned_missing else wrong + report.blocked
            sync_output.print_problems(report.problems, listed)
        if wrong > report.pruned_missing:
            advice = "`lucky verify --repair` sends yours again."
            output.say(f"Repaired {report.repaired:,}." if repair else advice)
        if report.pruned_missing:
            output.say(
                f"Pruned from this file, and so not repairable: {report.pruned_missing:,}. "
                "Run `lucky verify --repair` on a backup of it from before the prune."
            )
        if report.blocked:
            output.say(f"Not checked, as a firewall blocks their IDs: {report.blocked:,}.")
        if report.unsent:
            output.say(f"Not sent yet, and so not checked: {report.unsent:,}. See `lucky status`.")
        if report.behind:
            output.say(f"Changed elsewhere since: {report.behind:,}. `lucky pull` updates them.")
    if not report.matches:
        raise typer.Exit(EXIT_INCOMPLETE)

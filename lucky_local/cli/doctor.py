"""`lucky doctor`."""

import typer

import lucky_local
from lucky_local.cli import output
from lucky_local.cli.options import Db, Json

app = typer.Typer()


@app.command()
def doctor(db: Db = None, as_json: Json = False) -> None:
    """Check the file, settings and server. Each finding has its fix."""
    findings = lucky_local.doctor(db)
    if as_json:
        output.as_json(findings)
    else:
        for finding in findings:
            output.say(f"{finding.level:<8} {finding.check:<11} {finding.message}")
            if finding.fix:
                output.say(f"{'':<20} Fix: {finding.fix}")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)

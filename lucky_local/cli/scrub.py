"""`lucky scrub`."""

import sys
from typing import Annotated

import typer

from lucky_local import InvalidInput, NotFound, Occurrence, ScrubReport
from lucky_local.cli import output, sync_output
from lucky_local.cli.options import EXIT_INCOMPLETE, Db, Json, open_store

app = typer.Typer()

_MAX_INPUT_BYTES = 100_000
_ADVICE = (
    "Rotate the key now: scrubbing does not take back what was already read.\n"
    "It stays in earlier backups and exports, in the server's own backups, and on laptops that "
    "have not pulled since."
)


# Extra arguments are accepted so that the parser's error does not print a secret given as one.
@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def scrub(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show where it is.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Remove a leaked secret from the file and the server. It is read from a prompt or stdin."""
    if context.args:
        raise InvalidInput(
            "scrub takes only --dry-run, --db and --json. It asks for the secret, or reads it from "
            "standard input, so that it stays out of your shell's history.",
            "secret",
        )
    try:
        store = open_store(db)
    except NotFound as error:
        raise NotFound(f"{error} To scrub the server alone, use --db :memory:") from None
    with store:
        secret = _read_secret()

        def run(dry_run: bool) -> ScrubReport:
            with sync_output.progress() as advance:
                return store.scrub(secret, dry_run=dry_run, progress=advance)

        if sys.stdin.isatty() and not dry_run:
            found = run(dry_run=True)
            question = f"Permanently replace it in {_places(found)}, and in all later pushes?"
            typer.confirm(question, abort=True, err=True)
        report = run(dry_run)
    if as_json:
        output.as_json(report)
        output.note(_ADVICE)
    else:
        _print(report)
    if report.unreached and not dry_run:
        raise typer.Exit(EXIT_INCOMPLETE)


def _read_secret() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Secret", hide_input=True, err=True))
    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")


def _places(report: ScrubReport) -> str:
    return (
        f"{output.count(report.in_file, 'row')} in the file and {report.on_server:,} on the server"
    )


def _row(found: Occurrence) -> tuple[str, ...]:
    return found.where, found.table, found.id, ", ".join(found.fields)


def _print(report: ScrubReport) -> None:
    headers = ("WHERE", "TABLE", "ID", "FIELDS")
    output.say(f"{'Would scrub' if report.dry_run else 'Scrubbed'} {_places(report)}.")
    if report.occurrences:
        output.table(headers, map(_row, report.occurrences))
    for reason in dict.fromkeys(found.reason for found in report.unreached):
        output.say()
        output.say(f"Not reached. {reason}")
        if rows := [_row(it) for it in report.unreached if it.reason == reason and it.table]:
            output.table(headers, rows)
    output.say()
    output.say(_ADVICE)

"""The list of commands. To add one, write a module that has an `app`, and name it below."""

from importlib import import_module
from typing import Annotated

import typer

from lucky_local.cli import output

# In the order of `lucky --help`.
_MODULES = (
    "demo",
    "ui",
    "workflows",
    "invocations",
    "show",
    "cost",
    "runs",
    "diff",
    "compare",
    "results",
    "datasets",
    "audits",
    "threads",
    "traces",
    "files",
    "status",
    "sync",
    "pull",
    "verify",
    "conflicts",
    "privacy",
    "scrub",
    "account",
    "remote",
    "doctor",
    "cleanup",
    "backup",
    "delete",
    "prune",
)

app = typer.Typer(
    help="Record agent workflows in one SQLite file, and sync them to your team's Supabase.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # it would print local variables, and so keys
    rich_markup_mode=None,
)
for name in _MODULES:
    app.add_typer(import_module(f"lucky_local.cli.{name}").app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.say(f"lucky-local {version('lucky-local')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass

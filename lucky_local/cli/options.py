"""Options that commands share, and opening the store that they name."""

import glob
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

import lucky_local
from lucky_local import NotFound, Store
from lucky_local._internal import open_existing, open_on_first_use

EXIT_INCOMPLETE = 3
"""The exit code of a command that ran, but left rows unsent or differing."""

Db = Annotated[
    str | None,
    typer.Option("--db", metavar="FILE", help="The store. Default: LUCKY_DB, or .lucky/lucky.db."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
VersionA = Annotated[
    str, typer.Argument(metavar="A", help="The baseline version: its name, ID or prefix.")
]
VersionB = Annotated[
    str, typer.Argument(metavar="B", help="The new version: its name, ID or prefix.")
]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_SPAN = re.compile(
    r"(\d{1,6}(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)",
    re.IGNORECASE,
)


def expand_home(path: Path) -> Path:
    """A `callback=` for a file argument. Windows shells leave `~` to the program."""
    return Path(os.path.expanduser(path))


def expand_patterns(paths: list[Path]) -> list[Path]:
    """The same for several files, which may be given as `*.json`. A file's own name wins."""
    found = []
    for name in map(os.path.expanduser, paths):
        found += [name] if os.path.exists(name) else sorted(glob.glob(name)) or [name]
    return [Path(name) for name in found]


def open_store(db: str | None, *, create: bool = False) -> Store:
    """Commands that only read never create a file."""
    return lucky_local.open(db) if create else open_existing(db)


def open_for_import(db: str | None, *files: Path) -> Store:
    """Creates the store, but not for a mistyped file name or input that is refused."""
    for file in files:
        if not file.exists():
            raise NotFound(f"There is no file at {file}.")
    return open_on_first_use(db)


def parse_duration(text: str) -> timedelta:
    """A `parser=` for durations such as 90s, 5m, 12h and 30d."""
    if not (match := _SPAN.fullmatch(text.strip())):
        raise typer.BadParameter(f"{text!r} is not a duration. Write it like 90s, 5m, 12h or 30d.")
    span = timedelta(seconds=float(match[1]) * _UNITS[match[2][0].lower()])
    if span.days > 36500:
        raise typer.BadParameter(f"{text!r} is more than 100 years.")
    return span


def parse_time(text: str) -> datetime:
    """A `parser=` for an ISO date or time (local, if it has no offset), or a duration ago."""
    if _SPAN.fullmatch(text.strip()):
        return datetime.now(UTC) - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        try:
            return moment.astimezone()
        except OSError:  # Windows has no local time before 1970
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        advice = "Write it like 2026-01-31, 2026-01-31T09:30Z, or 2h for two hours ago."
        raise typer.BadParameter(f"{text!r} is not a time. {advice}") from None


def defer_to_subcommand(context: typer.Context, **options: object) -> bool:
    """In a group's callback: pass these options to the subcommand, and say if there is one."""
    if name := context.invoked_subcommand:
        context.default_map = {name: {key: value for key, value in options.items() if value}}
    return name is not None


def shared_options(context: typer.Context, db: Db = None, as_json: Json = False) -> None:
    """A group callback that accepts --db and --json before the subcommand."""
    defer_to_subcommand(context, db=db, as_json=as_json)

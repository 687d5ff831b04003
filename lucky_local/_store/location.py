"""Finding the file, and opening it."""

import os
from contextlib import suppress
from pathlib import Path

from lucky_schema.engine.database import Database, Durability
from lucky_schema.errors import InvalidInput

MEMORY = ":memory:"
FOLDER = ".lucky"

PathArgument = str | os.PathLike[str] | None


def named_file() -> str | None:
    """LUCKY_DB, from the environment or `.env`."""
    from lucky_sync import settings  # slow to import, and not needed when a path is given

    return settings.load().db


def default_file(name: str = "lucky.db") -> Path:
    """In the nearest `.lucky` folder that has it, and otherwise here."""
    here = Path.cwd()
    candidates = [folder / FOLDER / name for folder in (here, *here.parents)]
    return next((path for path in candidates if path.exists()), candidates[0])


def locate(path: PathArgument) -> Path | None:
    """The file that `path` stands for, or None for memory."""
    chosen = (named_file() or default_file()) if path is None else path
    if not isinstance(chosen, str | os.PathLike) or not str(chosen).strip() or "\0" in str(chosen):
        raise InvalidInput(f"path must name a file, or be {MEMORY!r}; got {chosen!r}.", "path")
    return None if str(chosen) == MEMORY else Path(os.path.expanduser(chosen))


def open_database(
    path: Path | None, durability: Durability = "full", create: bool = True
) -> Database:
    database = Database(path, durability=durability, create=create)
    if create and path and path.parent.name == FOLDER:
        ignore = path.parent / ".gitignore"
        if not ignore.exists():
            with suppress(OSError):  # a folder that is full or read-only can still be read
                ignore.write_text("*\n")
    return database

"""`lucky backup`."""

from pathlib import Path
from typing import Annotated

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, open_store

app = typer.Typer()


@app.command()
def backup(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder to put it in.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Make a consistent copy of the file. Others may go on writing."""
    with open_store(db) as store:
        copy = store.backup(path, replace=force)
    size = copy.stat().st_size
    if as_json:
        output.as_json({"path": str(copy), "bytes": size})
    else:
        output.say(f"Copied to {copy} ({size / 1e6:,.1f} MB).")

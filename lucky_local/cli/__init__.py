"""The `lucky` command. Its command line is public, and its Python names are not."""

import sys

from lucky_local import PersistenceError
from lucky_local.cli import output
from lucky_local.cli.app import app


def main() -> None:
    """Exit codes: 0 done, 1 error, 2 usage, 3 ran but rows are still unsent or differ."""
    output.prepare_streams()
    try:
        # Expansion would turn a search for `*` into file names. File arguments do their own.
        app(prog_name="lucky", windows_expand_args=False)
    except (PersistenceError, OSError) as error:
        output.note(f"Error: {error}")
        sys.exit(1)

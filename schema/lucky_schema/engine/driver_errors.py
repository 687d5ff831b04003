"""Translates SQLite's errors into lucky-local's."""

from lucky_schema.errors import Conflict, InvalidInput, NotFound, PersistenceError, StorageError


def translate(error: Exception, name: str) -> PersistenceError:
    """Our error for what SQLite or the system raised about the store with this name."""
    code = getattr(error, "sqlite_errorname", "")
    if code in ("SQLITE_CONSTRAINT_TRIGGER", "SQLITE_CONSTRAINT_PRIMARYKEY"):
        return Conflict(str(error))
    if code == "SQLITE_CONSTRAINT_UNIQUE":
        return Conflict(f"Another row has these values. {error}.")
    if code == "SQLITE_CONSTRAINT_FOREIGNKEY":
        return NotFound("The write would leave a row that refers to one that does not exist.")
    if code.startswith("SQLITE_CONSTRAINT"):
        return InvalidInput(f"{error}.")
    advice = ""
    if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        advice = " The disk may be full. Nothing of this write was kept; try again with room."
    elif code.startswith("SQLITE_BUSY"):
        advice = " Another program, such as the sqlite3 shell, has a transaction open."
    elif code.startswith("SQLITE_READONLY"):
        advice = " To write, copy it to a writable folder with `lucky backup`."
    elif code.startswith("SQLITE_CORRUPT"):
        advice = " Run `lucky doctor`."
    return StorageError(f"Cannot use {name}: {error}.{advice}")

"""`lucky_local.doctor()`: checks of the file, the settings and the server."""

from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from lucky_local._store.location import PathArgument, locate, open_database
from lucky_schema.errors import PersistenceError
from lucky_sync.reports import DoctorFinding


def doctor(path: PathArgument = None) -> list[DoctorFinding]:
    """Check the file, the settings and the server. Each warning and problem comes with its fix.

    `path` is as for `open()`. It is no method, because it also diagnoses a file that cannot be
    opened. It creates no file.
    """
    from lucky_sync.maintenance.doctor import examine

    file = locate(path)
    return [*examine(file), *_stale_rows(file)]


def _stale_rows(file: Path | None) -> Iterator[DoctorFinding]:
    from lucky_local._maintenance.cleanup import count_stale_records

    # A file that cannot be read has a finding of its own.
    with suppress(PersistenceError), closing(open_database(file, create=False)) as database:
        if stale := database.read(count_stale_records).summary:
            message = f"Still running, with no activity for 10 minutes: {stale}."
            fix = "If their program has stopped, run `lucky cleanup`."
            yield DoctorFinding("running", "warning", message, fix)

"""`lucky_local.doctor()`: checks of the file, the settings and the server."""

from lucky_local._store.location import PathArgument, locate
from lucky_sync.reports import DoctorFinding


def doctor(path: PathArgument = None) -> list[DoctorFinding]:
    """Check the file, the settings and the server. Each warning and problem comes with its fix.

    `path` is as for `open()`. It is no method, because it also diagnoses a file that cannot be
    opened. It creates no file.
    """
    from lucky_sync.maintenance.doctor import examine

    return examine(locate(path))

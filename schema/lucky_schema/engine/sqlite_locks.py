"""Duplicates of the two locks by which SQLite says that a process has a database open.

SQLite uses POSIX locks, and a process loses all of those on a file when it closes any descriptor
of that file, as a grep tool or `shutil.copy` does. The next process to close the database then
takes itself for the last, and deletes the log that we are still writing to. Open file description
(OFD) locks conflict with POSIX locks, but belong to one descriptor. Only Linux has them here.

The offsets are SHARED_FIRST, SHARED_SIZE and UNIX_SHM_DMS in SQLite's source.
"""

import os
import struct
import sys
from contextlib import suppress

if sys.platform != "win32":
    import fcntl

SUPPORTED = sys.platform == "linux"
DATABASE_RANGE = (0x40000002, 510)
"""While anyone has a read lock here, no closing connection deletes the log."""
INDEX_RANGE = (128, 1)
"""While anyone has a read lock here in `-shm`, no opening connection truncates that file."""

_FLOCK = struct.Struct("hhqqi4x")

# Closing a descriptor would drop the locks of the program's own SQLite connections to that file.
# So one that is no longer needed waits here, for reuse or until the database has no log.
_idle: list["LockableFile"] = []


class LockableFile:
    """A descriptor of a database or its `-shm`. Get one from `borrow`."""

    def __init__(self, name: str, database: str, span: tuple[int, int]) -> None:
        self.name, self.database = name, database
        self.descriptor = os.open(name, os.O_RDONLY)
        self.inode = os.fstat(self.descriptor).st_ino
        self._span = span

    def read(self, size: int) -> bytes:
        return os.pread(self.descriptor, size, 0)

    def lock(self) -> None:
        self._control("F_OFD_SETLK", "F_RDLCK")

    def unlock(self) -> None:
        self._control("F_OFD_SETLK", "F_UNLCK")

    def restore_posix_lock(self) -> None:
        """Take again the lock that SQLite believes it holds. Unlike ours, that one does not keep
        this process's last connection from checkpointing and deleting the log."""
        self._control("F_SETLK", "F_RDLCK")

    def is_locked(self) -> bool:
        """By any connection, in any process."""
        return self._control("F_OFD_GETLK", "F_WRLCK") != fcntl.F_UNLCK

    def is_read_locked(self) -> bool:
        return self._control("F_OFD_GETLK", "F_WRLCK") == fcntl.F_RDLCK

    def _control(self, command: str, kind: str) -> int:
        request = _FLOCK.pack(getattr(fcntl, kind), os.SEEK_SET, *self._span, 0)
        with suppress(OSError):  # a file system without such locks is left with SQLite's own
            answer = fcntl.fcntl(self.descriptor, getattr(fcntl, command), request)
            return int(_FLOCK.unpack(answer)[0])
        return fcntl.F_UNLCK

    def give_back(self) -> None:
        self.unlock()
        _idle.append(self)
        for file in _idle.copy():
            has_log = any(os.path.exists(file.database + end) for end in ("-wal", "-journal"))
            if not (has_log and _is_at_its_name(file)):
                with suppress(ValueError):  # another thread took it
                    _idle.remove(file)
                    os.close(file.descriptor)


def borrow(name: str, database: str, span: tuple[int, int]) -> LockableFile:
    for file in _idle.copy():
        if file.name == name and _is_at_its_name(file):
            with suppress(ValueError):  # another thread took it
                _idle.remove(file)
                return file
    return LockableFile(name, database, span)


def _is_at_its_name(file: LockableFile) -> bool:
    try:
        return os.stat(file.name).st_ino == file.inode
    except OSError:
        return False


def after_fork_in_child() -> None:
    """An inherited descriptor shares its OFD locks with the parent."""
    while _idle:
        os.close(_idle.pop().descriptor)

"""A lock among processes, on a file beside the database. It is released if its holder dies."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

NAME_CHECK_SECONDS = 0.02

if sys.platform == "win32":
    import filelock

    class FileLock:
        def __init__(self, path: Path) -> None:
            self._lock = filelock.FileLock(path, thread_local=False)
            self.released_at = 0.0

        def acquire(self, blocking: bool) -> bool:
            if not self._lock.is_locked:
                with suppress(filelock.Timeout):
                    self._lock.acquire(blocking=blocking, poll_interval=0.002)
            return self._lock.is_locked

        def release(self) -> None:
            self.released_at = time.monotonic()
            self._lock.release(force=True)

        def holder(self) -> str:
            return "another process"

        def close(self) -> None:
            self._lock.release(force=True)

else:
    import fcntl

    class FileLock:
        """Acquiring it twice is the same as once, and so is releasing it."""

        def __init__(self, path: Path) -> None:
            self._path = str(path)
            self._descriptor: int | None = None
            self._inode = 0
            self._next_check = 0.0
            self._pid = b""
            self.released_at = 0.0

        def acquire(self, blocking: bool) -> bool:
            while True:
                descriptor = self._open() if self._descriptor is None else self._descriptor
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
                except BlockingIOError:
                    return False
                if time.monotonic() < self._next_check or self._is_at_its_name():
                    break
                self.close()  # the file was removed, and other writers will lock a new one
            if os.pread(descriptor, 10, 0) != self._pid:
                with suppress(OSError):  # a full disk is for the write itself to report
                    os.pwrite(descriptor, self._pid, 0)
            return True

        def _is_at_its_name(self) -> bool:
            """Between checks, SQLite's own lock still keeps writers apart."""
            self._next_check = time.monotonic() + NAME_CHECK_SECONDS
            with suppress(FileNotFoundError):
                return os.stat(self._path).st_ino == self._inode
            return False

        def _open(self) -> int:
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            self._inode, self._pid = os.fstat(descriptor).st_ino, b"%-10d" % os.getpid()
            if self._descriptor is None:
                self._descriptor = descriptor
            else:  # a signal handler's write has opened it meanwhile
                os.close(descriptor)
            return self._descriptor

        def release(self) -> None:
            if self._descriptor is not None:
                self.released_at = time.monotonic()
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

        def holder(self) -> str:
            with suppress(OSError):
                return f"process {Path(self._path).read_text().strip() or 'unknown'}"
            return "another process"

        def close(self, os_close: Callable[[int], None] = os.close) -> None:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os_close(descriptor)  # bound early, since `os` may be gone at exit

        __del__ = close  # stores on one file share it, so no one store's close() may end it

"""A lock among processes, on a file beside the database. It ends with its holder."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":
    import filelock

    class SideLock:
        def __init__(self, path: Path) -> None:
            self._lock = filelock.FileLock(path, thread_local=False)
            self.released_at = 0.0

        def acquire(self, blocking: bool) -> bool:
            with suppress(filelock.Timeout):
                self._lock.acquire(blocking=blocking, poll_interval=0.002)
            return self._lock.is_locked

        def release(self) -> None:
            self.released_at = time.monotonic()
            self._lock.release()

        def holder(self) -> str:
            return "another process"

        def close(self) -> None:
            self._lock.release(force=True)

else:
    import fcntl

    class SideLock:
        def __init__(self, path: Path) -> None:
            self._path = path
            self._descriptor: int | None = None
            self._signature = b""
            self.released_at = 0.0

        def acquire(self, blocking: bool) -> bool:
            if self._descriptor is None:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                self._signature = b"%-10d" % os.getpid()
            descriptor = self._descriptor
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            except BlockingIOError:
                return False
            if os.pread(descriptor, 10, 0) != self._signature:
                with suppress(OSError):  # a full disk is for the write itself to report
                    os.pwrite(descriptor, self._signature, 0)
            return True

        def release(self) -> None:
            if self._descriptor is not None:
                self.released_at = time.monotonic()
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

        def holder(self) -> str:
            return f"process {self._path.read_text().strip() or 'unknown'}"

        def close(self, os_close: Callable[[int], None] = os.close) -> None:
            descriptor, self._descriptor = self._descriptor, None
            if descriptor is not None:
                os_close(descriptor)  # bound early, since `os` may be gone at exit

        __del__ = close  # stores on one file share it, so no one store's close() may end it

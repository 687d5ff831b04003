"""Keeps the last answer to a slow query for as long as the store's file stays the same."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_SETTLE_SECONDS = 2
"""A file's time is coarse, and a commit shows a little after it is written."""
_MAX_AGE_SECONDS = 60


class _FileState(NamedTuple):
    modified: float
    size: int
    inode: int


def _states(path: Path) -> list[_FileState]:
    """Of the file and its log. Opening the file makes an empty log, which is no change."""
    found = []
    for each in (path.resolve(), Path(f"{path.resolve()}-wal")):
        with suppress(FileNotFoundError):
            if (status := each.stat()).st_size:
                found.append(_FileState(status.st_mtime, status.st_size, status.st_ino))
    return found


def seconds_unchanged(path: Path) -> float:
    return time.time() - max((each.modified for each in _states(path)), default=0)


class FileCache(Generic[T]):
    def __init__(self) -> None:
        self._kept: tuple[object, float, T] | None = None

    def get(self, path: Path, arguments: Hashable, query: Callable[[], T]) -> T:
        key, now, kept = (path, _states(path), arguments), time.monotonic(), self._kept
        if kept and kept[0] == key and now - kept[1] < _MAX_AGE_SECONDS:
            return kept[2]
        is_settled = seconds_unchanged(path) > _SETTLE_SECONDS
        answer = query()
        self._kept = (key, now, answer) if is_settled else None
        return answer

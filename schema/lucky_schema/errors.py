"""The errors and the warning that users see."""

import sys
import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from types import FrameType
from typing import Any

_OUR_PACKAGES = ("lucky_local", "lucky_sync", "lucky_schema", "contextlib")


class PersistenceError(Exception):
    """The base of every error that lucky-local raises."""


class InvalidInput(PersistenceError, ValueError):
    """A value cannot be stored or used. `field` names it."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFound(PersistenceError, LookupError):
    """A row or file that the call needs does not exist."""


class Conflict(PersistenceError):
    """The write contradicts what is stored. `fields` names the columns at odds."""

    def __init__(self, message: str, fields: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.fields = tuple(fields)


class AlreadyFinished(Conflict):
    """The invocation, node or run has ended, and cannot be entered or changed.

    `row` is the stored row, whose `status` says whether it completed.
    """

    def __init__(self, message: str, fields: Iterable[str] = (), row: Any = None) -> None:
        super().__init__(message, fields)
        self.row = row


class StorageError(PersistenceError):
    """The file cannot be read or written just now."""


class FileMoved(StorageError):
    """The file was removed, renamed or replaced under an open store, which cannot go on."""


class IncompatibleFile(StorageError):
    """The file belongs to another program, or to a newer release."""


class SyncError(PersistenceError):
    """A sync stopped. Whatever was not acknowledged is still pending."""


class Offline(SyncError):
    """The server cannot be reached or is busy. Trying later may work."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class SyncPaused(SyncError):
    """Sync cannot go on until someone acts. The message says how."""


class LuckyWarning(UserWarning):
    """The call went through, with something that its caller should know."""


warnings_muted = ContextVar("lucky_warnings_muted", default=False)
"""Set while a write runs a second time, since it has already given its warnings."""


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the library the cause lies."""
    if warnings_muted.get():
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LuckyWarning, stacklevel=level)

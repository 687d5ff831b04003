"""What both stores do to sync. supabase-py is slow to import, so it is loaded on first use."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.errors import InvalidInput, SyncError
from lucky_schema.kinds import FLOAT
from lucky_sync.reports import PullReport, SyncReport, VerifyReport

if TYPE_CHECKING:
    from lucky_sync.daemon.background import BackgroundSync


def sync(pull: bool, resend: bool) -> Callable[[AsyncDatabase], Awaitable[SyncReport]]:
    from lucky_sync import operations

    return lambda database: operations.sync(database, pull=pull, resend=resend)


def pull(**filters: str | None) -> Callable[[AsyncDatabase], Awaitable[PullReport]]:
    from lucky_sync import operations

    scopes = [(kind, value) for kind, value in filters.items() if value is not None]
    return lambda database: operations.pull(database, scopes)


def verify(repair: bool) -> Callable[[AsyncDatabase], Awaitable[VerifyReport]]:
    from lucky_sync import operations

    return lambda database: operations.verify(database, repair=repair)


def in_background(database: Database, flush_timeout: float) -> "BackgroundSync":
    from lucky_sync.daemon.background import BackgroundSync

    return BackgroundSync(database, flush_timeout)


def check_timeout(flush_timeout: float) -> None:
    if not 0 <= FLOAT.encode(flush_timeout, "flush_timeout")[1] <= 86400:
        raise InvalidInput("flush_timeout must be 0 to 86,400 seconds.", "flush_timeout")


def refuse_inside_transaction(database: Database) -> None:
    if database.is_callers_transaction():
        raise SyncError("Only committed rows can be synced. Call this after the transaction.")

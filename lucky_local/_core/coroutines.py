"""Running an operation that is a coroutine, such as a sync, from either store."""

from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import TypeVar

from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.engine.loop_thread import LoopThread
from lucky_schema.errors import PersistenceError, StorageError, keeping_call_site

T = TypeVar("T")
Work = Callable[[AsyncDatabase], Awaitable[T]]


def run_blocking(
    database: Database, work: Work[T], in_transaction: type[PersistenceError] = StorageError
) -> T:
    _refuse_inside_transaction(database, in_transaction)
    with keeping_call_site():
        return LoopThread(database, work, copy_context()).result()


async def run_awaited(
    database: AsyncDatabase, work: Work[T], in_transaction: type[PersistenceError] = StorageError
) -> T:
    _refuse_inside_transaction(database.blocking, in_transaction)
    with keeping_call_site():
        return await work(database)


def _refuse_inside_transaction(database: Database, error: type[PersistenceError]) -> None:
    if database.is_callers_transaction():
        raise error("This call works on committed rows only. Make it after the transaction.")

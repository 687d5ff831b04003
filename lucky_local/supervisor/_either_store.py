"""Runs the supervisor's logic, written once as coroutines, on a blocking or an async store.

On a blocking store nothing ever suspends, so no event loop is needed. That keeps a policy on its
caller's thread, and inside its caller's transaction.
"""

import inspect
from collections.abc import Awaitable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, cast

from lucky_local import AsyncStore, Store
from lucky_local._internal import database_of
from lucky_schema.engine.jobs import Job
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import refuse

if TYPE_CHECKING:
    import typing_extensions

    S = typing_extensions.TypeVar("S", bound=Store | AsyncStore, default=Store)
else:
    S = TypeVar("S")

T = TypeVar("T")

NEEDS_ASYNC_STORE = "is async, and the store is not. Open it with lucky_local.open_async()."


def check_store(store: object) -> None:
    if not isinstance(store, Store | AsyncStore):
        refuse("store", "what lucky_local.open() or `await lucky_local.open_async()` gives", store)


async def result_of(store: Store | AsyncStore, value: T | Awaitable[T]) -> T:
    """Await what a call returned, if it needs that. A blocking store refuses a coroutine."""
    if isinstance(store, AsyncStore) and inspect.isawaitable(value):
        return await value
    if inspect.iscoroutine(value):
        value.close()
        raise InvalidInput(f"{value.__qualname__}() {NEEDS_ASYNC_STORE}")
    return cast(T, value)


async def read(store: Store | AsyncStore, job: Job[T]) -> T:
    return await result_of(store, database_of(store).read(job))


async def write(store: Store | AsyncStore, job: Job[T]) -> T:
    return await result_of(store, database_of(store).write(job))


def run(store: Store | AsyncStore, logic: Coroutine[Any, Any, Any]) -> Any:
    """The result of `logic`, or on an async store `logic` itself, for the caller to await."""
    if isinstance(store, AsyncStore):
        return logic
    try:
        logic.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("Nothing suspends on a blocking store.")

"""Runs one piece of logic on either store.

The logic is a generator that yields the result of each call which might need awaiting, and is
sent the value: `row = yield database.read(job)`.
"""

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

from lucky_local._store.asynchronous import AsyncStore
from lucky_local._store.blocking import Store
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import refuse

if TYPE_CHECKING:
    import typing_extensions

    S = typing_extensions.TypeVar("S", bound=Store | AsyncStore, default=Store)
else:
    S = TypeVar("S")

T = TypeVar("T")
Steps = Generator[Any, Any, T]

NEEDS_ASYNC_STORE = "is async, and the store is not. Open it with lucky_local.open_async()."


def check_store(store: object) -> None:
    if not isinstance(store, Store | AsyncStore):
        refuse("store", "what lucky_local.open() or `await lucky_local.open_async()` gives", store)


def run(store: object, steps: Steps[Any]) -> Any:
    """The result of `steps`, or on an async store a coroutine that gives it."""
    return _awaited(steps) if isinstance(store, AsyncStore) else _blocking(steps)


def _blocking(steps: Steps[T]) -> T:
    try:
        value = next(steps)
        while True:
            if inspect.iscoroutine(value):
                value.close()
                value = steps.throw(InvalidInput(f"{value.__qualname__}() {NEEDS_ASYNC_STORE}"))
            else:
                value = steps.send(value)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def _awaited(steps: Steps[T]) -> T:
    try:
        value = next(steps)
        while True:
            try:
                result = await value if inspect.isawaitable(value) else value
            except BaseException as error:
                value = steps.throw(error)
            else:
                value = steps.send(result)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]

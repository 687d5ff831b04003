"""Lets an integration write what it holds before an invocation ends or a store closes."""

from collections.abc import Callable
from typing import TypeVar

from lucky_local._core.operation import ONE_CHANGE, Write, job_for
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import Indivisible

T = TypeVar("T")

last_writers: list[Callable[[Database, str], None]] = []
"""Each gets the database, with its transaction open, and the ID of the invocation, or of a node
that has none. None may raise."""

before_close: list[Callable[[Database], None]] = []
"""Each gets the database of a store that is about to push and close. None may raise."""


def flush_before_close(database: Database) -> None:
    for flush in tuple(before_close):
        flush(database)


def after_last_writes(database: Database, row_id: str, leave: Write[T]) -> Write[T]:
    finish = job_for(leave)
    db = yield ONE_CHANGE if type(finish) is Indivisible and not last_writers else None
    for write in tuple(last_writers):
        write(database, row_id)
    return finish(db)

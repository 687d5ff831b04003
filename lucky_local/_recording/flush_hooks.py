"""Lets an integration write what it holds for an invocation, before that sums its cost and ends."""

from collections.abc import Callable
from typing import TypeVar

from lucky_local._core.operation import Write, job_for
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database

T = TypeVar("T")

last_writers: list[Callable[[Database, str], None]] = []
"""Each gets the database, with its transaction open, and the invocation's ID. None may raise."""


def after_last_writes(
    database: Database | AsyncDatabase, wf_invocation_id: str, leave: Write[T]
) -> Write[T]:
    finish = job_for(leave)
    db = yield
    for write in tuple(last_writers):
        write(database if isinstance(database, Database) else database.blocking, wf_invocation_id)
    return finish(db)

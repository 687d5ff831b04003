"""The one implementation of each operation, which both stores share.

A read is a function whose first parameter is the connection.

A write is a generator with one `db = yield`. What comes before it runs in the caller, and checks
and copies the arguments. What comes after it runs inside the write transaction. So no lock is held
while JSON is encoded, and nothing that the caller does later can change what is stored.

A write whose only change is one `rows.create` or `rows.update`, and which cannot fail after it,
may say `db = yield ONE_CHANGE`. It then needs no savepoint to share a commit with other tasks.

Writes pass `locals()` as their first statement, since their keywords are the column names.
"""

from collections.abc import Generator
from functools import partial
from sqlite3 import Connection
from typing import Any, TypeVar

from lucky_schema.engine.jobs import Indivisible, Job

T = TypeVar("T")
Write = Generator[Any, Connection, T]
ONE_CHANGE = Indivisible


def job_for(operation: Write[T]) -> Job[T]:
    """Run the first half of a write now, and return the second."""
    return (next(operation) or partial)(_finish, operation)


def _finish(operation: Write[T], db: Connection) -> T:
    try:
        operation.send(db)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("A write yields once.")


def perform(operation: Write[T], db: Connection) -> T:
    """Run a whole write inside another's transaction."""
    return job_for(operation)(db)

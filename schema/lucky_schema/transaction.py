"""A transaction that spans several calls."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lucky_schema.database import Database, caller


class Transaction:
    """Belongs to the thread and task that made it. Inside another, it is a savepoint.

    Its steps may run on any thread, one at a time.
    """

    def __init__(self, database: Database, *, nested: bool) -> None:
        self.nested = nested
        self.is_open = False
        self._database = database
        self._owner = caller()
        self._savepoint = f"part_{id(self)}"
        self._abandoned = False
        self._opening = threading.Lock()

    def begin(self) -> None:
        database = self._database
        try:
            if self.nested:
                database.in_transaction().execute(f"SAVEPOINT {self._savepoint}")
            else:
                database.lock.acquire(self)
                database.lock.owner = database.transaction_owner = self._owner
                database.writer().execute("BEGIN IMMEDIATE")
        except BaseException as error:
            self._let_go()
            if isinstance(error, sqlite3.Error | OSError):
                raise database.translate(error) from error
            raise
        with self._opening:
            self.is_open = True
            if self._abandoned:
                self.rollback()

    def abandon(self) -> None:
        """Undo a `begin` that may still be waiting on another thread."""
        with self._opening:
            self._abandoned = True
            self.rollback()

    def commit(self) -> None:
        try:
            statement = f"RELEASE {self._savepoint}" if self.nested else "COMMIT"
            self._database.in_transaction().execute(statement)
        except sqlite3.Error as error:
            raise self._database.translate(error) from error
        self._let_go()

    def rollback(self) -> None:
        """Does nothing once the transaction has ended."""
        try:
            db = self._database.open_transaction() if self.is_open else None
            if db and self.nested:
                db.execute(f"ROLLBACK TO {self._savepoint}")
                db.execute(f"RELEASE {self._savepoint}")
            elif db:
                db.rollback()
        finally:
            self._let_go()

    def _let_go(self) -> None:
        self.is_open = False
        if not self.nested and self._database.transaction_owner is self._owner:
            self._database.transaction_owner = None
        self._database.lock.release(self)


def new_transaction(database: Database) -> Transaction:
    return Transaction(database, nested=database.joins_transaction())


@contextmanager
def transaction(database: Database) -> Iterator[None]:
    opened = new_transaction(database)
    try:
        opened.begin()
        yield
        opened.commit()
    finally:
        opened.rollback()

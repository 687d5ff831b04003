"""A transaction that spans several calls."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lucky_schema.engine.database import Database, caller
from lucky_schema.engine.deadlock_guard import Parent
from lucky_schema.engine.driver_errors import translate
from lucky_schema.engine.jobs import Job


class Transaction:
    """Belongs to the thread and task that made it. Inside another, it is a savepoint.

    Its steps may run on any thread, one at a time.
    """

    def __init__(self, database: Database, *, nested: bool) -> None:
        self.nested = nested
        self.is_open = False
        self.kept: list[Job[Any]] = []
        """Writes to make again if it is undone. Each must do nothing where it still stands."""
        self._database = database
        self._owner = caller()
        self._parent = Parent()
        self._savepoint = f"part_{id(self)}"
        self._abandoned = False
        self._committed = False
        self._changing = threading.RLock()

    def begin(self) -> None:
        database = self._database
        try:
            if self.nested:
                database.in_transaction().execute(f"SAVEPOINT {self._savepoint}")
            else:
                database.lock.acquire(self)
                database.writer().execute("BEGIN IMMEDIATE")
            with self._changing:
                self.is_open = True
                database.open_transactions.append(self)
                if self._abandoned:
                    self.rollback()
                elif not self.nested:
                    self._parent.idle.clear()
                    database.lock.parent = self._parent
                    database.lock.owner = database.transaction_owner = self._owner
        except BaseException as error:
            if not self.nested and database.lock.is_held_by(self):
                self.is_open = True  # Ctrl-C may have come just after BEGIN
            self.rollback()
            if isinstance(error, sqlite3.Error | OSError):
                raise translate(error, database.name) from error
            raise

    def abandon(self) -> None:
        """Undo a `begin` that may still be waiting on another thread."""
        with self._changing:
            self._abandoned = True
            if self.is_open:
                self.rollback()

    def commit(self) -> None:
        if self._committed:
            return
        database = self._database
        if not self.is_open:
            raise database.undone()
        try:
            db = database.in_transaction()
            if self.nested:
                db.execute(f"RELEASE {self._savepoint}")
            else:
                db.execute("COMMIT")
                database.log.after_commit(db)
        except sqlite3.Error as error:
            raise translate(error, database.name) from error
        self._let_go(committed=True)

    def rollback(self) -> None:
        """Does nothing once the transaction has ended."""
        try:
            db = self._database.open_transaction() if self.is_open else None
            if db and self.nested:
                db.execute(f"ROLLBACK TO {self._savepoint}")
                db.execute(f"RELEASE {self._savepoint}")
            elif db:
                db.rollback()
            if db and self.kept:
                # The exception that undid it matters more than a failure here.
                with suppress(sqlite3.Error):
                    self._write_kept(db)
        finally:
            self._let_go(committed=False)

    def _write_kept(self, db: sqlite3.Connection) -> None:
        try:
            db.execute("SAVEPOINT kept")
            for job in self.kept:
                job(db)
            db.execute("RELEASE kept")
        finally:
            if not self.nested:
                db.rollback()

    def disown(self) -> None:
        """The owner's later calls are no longer part of it."""
        database = self._database
        with self._changing:
            if database.transaction_owner is self._owner:
                database.lock.owner = database.transaction_owner = None

    def _let_go(self, committed: bool) -> None:
        """Those inside it end with it: a session's may outlive the block that it began in."""
        stack = self._database.open_transactions
        with self._changing:
            while self.is_open and self in stack:
                inner = stack.pop()
                inner.is_open, inner._committed = False, committed
            self.is_open = False
            self.disown()
            self._database.lock.release(self)
            self._parent.idle.set()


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

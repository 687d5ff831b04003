"""One SQLite file: its connections, and running a function in a read or a write."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal

from lucky_schema import migrate
from lucky_schema.engine import forks, wal
from lucky_schema.engine.driver_errors import translate
from lucky_schema.engine.jobs import Indivisible, Job, T, all_or_nothing
from lucky_schema.engine.readers import Readers
from lucky_schema.engine.write_lock import lock_for
from lucky_schema.errors import InvalidInput, NotFound, StorageError

Durability = Literal["full", "process"]
Caller = tuple[threading.Thread, object]
Outcome = tuple[Any, BaseException | None]

OLDEST_SQLITE = (3, 37)  # STRICT tables
_SYNCHRONOUS = {"full": "FULL", "process": "NORMAL"}


def caller() -> Caller:
    """The thread, and the task if there is one, that a transaction would belong to."""
    loop = asyncio._get_running_loop()
    return threading.current_thread(), loop and asyncio.current_task(loop)


def _is_caller(owner: Caller) -> bool:
    thread, task = caller()
    # Code outside any task may have started the loop that the caller runs on.
    return owner[0] is thread and owner[1] in (None, task)


class Database:
    """A file, or memory when `path` is None. Threads may share it."""

    def __init__(
        self, path: Path | None, *, durability: Durability = "full", create: bool = True
    ) -> None:
        if durability not in tuple(_SYNCHRONOUS):
            message = f"durability must be 'full' or 'process'; got {durability!r}."
            raise InvalidInput(message, "durability")
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise StorageError(
                f"This Python has SQLite {sqlite3.sqlite_version}; lucky-local needs 3.37 or newer."
            )
        self.path = Path(os.path.realpath(path)) if path else None
        self.lock = lock_for(self.path)
        self.name = self.lock.name
        self.closed = False
        self.transaction_owner: Caller | None = None
        self.open_transactions: list[Any] = []
        """The outermost first."""
        self.log = wal.Log(self.path)
        self._durability = durability
        self._writer: Connection | None = None
        self._readers = Readers()
        forks.track(self)
        try:
            self._prepare(create)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise translate(error, self.name) from error
            raise

    def _prepare(self, create: bool) -> None:
        if self.path:
            forks.check_usable(self.path)
            if self.path.is_dir():
                raise StorageError(f"{self.path} is a folder. Name a file inside it.")
            found = migrate.format_on_disk(self.path)
            if found == migrate.FORMAT:
                return
            if not (found or create):
                raise NotFound(f"There is no store at {self.path}. Name one with --db or LUCKY_DB.")
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self.write(lambda db: migrate.migrate(db, self.name))

    def write(self, job: Job[T]) -> T:
        """Run `job` in a commit of its own, or as an all-or-nothing part of the caller's."""
        if self.lock.owner and self.joins_transaction():
            return self.write_joined(job)
        return self.exclusively(job, "BEGIN IMMEDIATE")

    def write_each(self, jobs: Sequence[Job[Any]]) -> list[Outcome]:
        """Run jobs in one commit. Each fails alone, and an error that is raised is that of all."""
        return self.exclusively(partial(self._run_each, jobs), "BEGIN IMMEDIATE")

    def _run_each(self, jobs: Sequence[Job[Any]], db: Connection) -> list[Outcome]:
        if len(jobs) == 1:  # no savepoint: if it fails, so may the commit
            return [(jobs[0](db), None)]
        outcomes: list[Outcome] = []
        for job in jobs:
            if not db.in_transaction:
                raise self.undone()
            try:
                result = job(db) if type(job) is Indivisible else all_or_nothing(db, job)
                outcomes.append((result, None))
            except Exception as error:
                if not db.in_transaction:
                    raise
                failure = error
                if isinstance(error, sqlite3.Error):
                    failure = translate(error, self.name)
                    failure.__cause__ = error
                outcomes.append((None, failure))
        return outcomes

    def exclusively(self, job: Job[T], begin: str | None = None) -> T:
        """Run `job` on the writing connection under the lock; in a transaction if `begin`."""
        try:
            result: T = self.lock.holding(self._run, job, begin)
        except sqlite3.Error as error:
            raise translate(error, self.name) from error
        return result

    def _run(self, job: Job[T], begin: str | None) -> T:
        db = self._writer or self.writer()
        try:
            if not begin:
                return job(db)
            db.execute(begin)
            result = job(db)
            db.execute("COMMIT")
            self.log.after_commit(db)
            return result
        finally:
            if db.in_transaction:
                db.rollback()

    def write_joined(self, job: Job[T]) -> T:
        """Run `job` inside the open transaction, undoing only its own part if it fails."""
        try:
            return all_or_nothing(self.in_transaction(), job)
        except sqlite3.Error as error:
            raise translate(error, self.name) from error

    def read(self, job: Job[T]) -> T:
        """Run `job` on one snapshot. On a file it neither waits for a writer nor delays one."""
        owner = self.lock.owner
        # Only a read in memory can wait for a transaction, so only it can wait for itself.
        if owner and (self.is_callers_transaction() if self.path else self.joins_transaction()):
            return self.write_joined(job)
        return self.read_committed(job)

    def read_committed(self, job: Job[T]) -> T:
        if self.path is None:
            return self.exclusively(job, "BEGIN")
        try:
            with self._readers.lend(self._connect) as db:
                db.execute("BEGIN")
                return job(db)
        except sqlite3.Error as error:
            raise translate(error, self.name) from error

    def is_callers_transaction(self) -> bool:
        owner = self.transaction_owner
        return owner is not None and _is_caller(owner)

    def joins_transaction(self) -> bool:
        """Whether the caller has a transaction open. Refuses a wait that could never end."""
        if self.is_callers_transaction():
            return True
        owner = self.lock.owner
        if owner and owner[0] is threading.current_thread():
            raise self._endless_wait()
        if owner and (parent := self.lock.parent):
            parent.outlast()
        return False

    def refuse_to_wait_for_own_task(self) -> None:
        """Async code can wait for another task's transaction, but not for its own."""
        if (owner := self.lock.owner) and _is_caller(owner):
            raise self._endless_wait()

    def _endless_wait(self) -> StorageError:
        return StorageError(
            f"This call would wait for ever: another store or task in this thread has a "
            f"transaction open on {self.name}. Make the call after that transaction, or on its "
            "store. In async code, use open_async()."
        )

    def open_transaction(self) -> Connection | None:
        """The writing connection, unless its transaction has ended."""
        return self._writer if self._writer and self._writer.in_transaction else None

    def in_transaction(self) -> Connection:
        db = self._writer or self.writer()
        if not db.in_transaction:
            raise self.undone()
        return db

    def undone(self) -> StorageError:
        return StorageError(
            f"An earlier failure undid the transaction on {self.name}. Start it again."
        )

    def writer(self) -> Connection:
        """The writing connection. Hold the lock."""
        if self._writer is None:
            db = self._connect()
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"PRAGMA synchronous = {_SYNCHRONOUS[self._durability]}")
            db.execute("PRAGMA fullfsync = ON")  # a plain fsync on macOS stops at the disk's cache
            db.execute(f"PRAGMA journal_size_limit = {wal.BYTES_KEPT}")
            db.execute("PRAGMA foreign_keys = ON")
            self._writer = db
        return self._writer

    def _connect(self) -> Connection:
        if self.closed:
            raise StorageError(f"The store on {self.name} is closed. Open it again.")
        if self.path:
            forks.check_usable(self.path)
        return sqlite3.connect(
            self.path or ":memory:",
            timeout=wal.BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )

    def close(self) -> None:
        """Wait for a write under way, and undo a transaction that the caller left open."""
        self.closed = True
        owner = self.lock.owner
        must_wait = self._writer and not (owner and owner[0] is threading.current_thread())
        with self.lock.mutex if must_wait else nullcontext(), self._readers.changing:
            self._readers.close()
            self._close_writer()

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    def before_fork(self, writer_is_idle: bool) -> None:
        if self._readers.pause(forks.FORK_WAIT_SECONDS) and self.path and writer_is_idle:
            self._readers.close_idle()
            self._close_writer()

    def after_fork_in_parent(self) -> None:
        self._readers.resume()

    def after_fork_in_child(self) -> list[Connection]:
        """Start afresh, and give up whatever connections to a file crossed the fork."""
        inherited = self._readers.give_up()
        self.transaction_owner = None
        self.open_transactions.clear()
        self.lock.reset()
        if self.path and self._writer:
            inherited.append(self._writer)
            self._writer = None
        return inherited

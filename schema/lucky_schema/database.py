"""One SQLite file: its connections, and running a function in a read or a write."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, TypeVar

from lucky_schema import forks, migrate, wal
from lucky_schema.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    PersistenceError,
    StorageError,
)
from lucky_schema.writelock import lock_for

T = TypeVar("T")
Job = Callable[[Connection], T]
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
        self._idle_readers: list[Connection] = []
        self._busy_readers: set[Connection] = set()
        self._readers_changed = threading.Condition()
        forks.track(self)
        try:
            self._prepare(create)
        except BaseException as error:
            self.close()
            if isinstance(error, sqlite3.Error | OSError):
                raise self.translate(error) from error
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

        def run_all(db: Connection) -> list[Outcome]:
            if len(jobs) == 1:  # no savepoint: if it fails, so may the commit
                return [(jobs[0](db), None)]
            outcomes: list[Outcome] = []
            for job in jobs:
                try:
                    outcomes.append((self.write_joined(job), None))
                except Exception as error:
                    if not db.in_transaction:
                        raise
                    outcomes.append((None, error))
            return outcomes

        return self.exclusively(run_all, "BEGIN IMMEDIATE")

    def exclusively(self, job: Job[T], begin: str | None = None) -> T:
        """Run `job` on the writing connection under the lock; in a transaction if `begin`."""
        try:
            result: T = self.lock.holding(self._run, job, begin)
        except sqlite3.Error as error:
            raise self.translate(error) from error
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
        db = self.in_transaction()
        try:
            db.execute("SAVEPOINT job")
            try:
                result = job(db)
            except BaseException:
                if db.in_transaction:
                    db.execute("ROLLBACK TO job")
                raise
            finally:
                if db.in_transaction:
                    db.execute("RELEASE job")
        except sqlite3.Error as error:
            raise self.translate(error) from error
        return result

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
            with self._reader() as db:
                db.execute("BEGIN")
                return job(db)
        except sqlite3.Error as error:
            raise self.translate(error) from error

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

    @contextmanager
    def _reader(self) -> Iterator[Connection]:
        with self._readers_changed:
            if self._idle_readers:
                db = self._idle_readers.pop()
            else:
                db = self._connect()
                db.execute("PRAGMA query_only = ON")
            self._busy_readers.add(db)
        try:
            yield db
        finally:
            with self._readers_changed:
                if db in self._busy_readers:
                    db.rollback()
                    self._busy_readers.remove(db)
                    self._idle_readers.append(db)
                    if self.closed:
                        self._close_idle_readers()
                    self._readers_changed.notify_all()

    def translate(self, error: sqlite3.Error | OSError) -> PersistenceError:
        """Our error for one of the driver's."""
        code = getattr(error, "sqlite_errorname", "")
        if code in ("SQLITE_CONSTRAINT_TRIGGER", "SQLITE_CONSTRAINT_PRIMARYKEY"):
            return Conflict(str(error))
        if code == "SQLITE_CONSTRAINT_UNIQUE":
            return Conflict(f"Another row has these values. {error}.")
        if code == "SQLITE_CONSTRAINT_FOREIGNKEY":
            return NotFound("The write would leave a row that refers to one that does not exist.")
        if code.startswith("SQLITE_CONSTRAINT"):
            return InvalidInput(f"{error}.")
        advice = ""
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            advice = " The disk may be full. Nothing of this write was kept; try again with room."
        elif code.startswith("SQLITE_BUSY"):
            advice = " Another program, such as the sqlite3 shell, has a transaction open."
        elif code.startswith("SQLITE_CORRUPT"):
            advice = " Run `lucky doctor`."
        return StorageError(f"Cannot use {self.name}: {error}.{advice}")

    def close(self) -> None:
        """Wait for a write under way, and undo a transaction that the caller left open."""
        self.closed = True
        owner = self.lock.owner
        if self._writer and not (owner and owner[0] is threading.current_thread()):
            with self.lock.mutex, self._readers_changed:
                self._disconnect()
        else:  # a store that only read waits for nobody
            with self._readers_changed:
                self._disconnect()

    def _disconnect(self) -> None:
        self._close_idle_readers()
        if self._writer:
            self._writer.close()
            self._writer = None

    def _close_idle_readers(self) -> None:
        while self._idle_readers:
            self._idle_readers.pop().close()

    def before_fork(self, writer_is_idle: bool) -> None:
        self._readers_changed.acquire()
        idle = self._readers_changed.wait_for(lambda: not self._busy_readers, forks.PATIENCE)
        if self.path and idle and writer_is_idle:
            self._disconnect()

    def after_fork_in_parent(self) -> None:
        self._readers_changed.release()

    def after_fork_in_child(self) -> list[Connection]:
        """Start afresh, and give up whatever connections to a file crossed the fork."""
        self._readers_changed = threading.Condition()
        self.transaction_owner = None
        self.open_transactions.clear()
        self.lock.reset()
        if self.path is None:
            return []
        inherited = [*self._idle_readers, *self._busy_readers, *filter(None, [self._writer])]
        self._writer, self._idle_readers, self._busy_readers = None, [], set()
        return inherited

"""A Database for async code. Nothing waits on the event loop, and tasks share commits."""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from lucky_schema.database import Database, Job, T
from lucky_schema.errors import StorageError
from lucky_schema.transaction import Transaction
from lucky_schema.worker import Worker

MOST_SHARING_A_COMMIT = 512
CHILD_PATIENCE = 10.0
"""Seconds that a task started inside a transaction waits for that transaction to end."""

_Waiting = tuple[Job[Any], "asyncio.Future[Any]"]


class _Lane:
    """What one event loop uses. Each worker can wait without holding up the others."""

    def __init__(self) -> None:
        self.reads, self.commits, self.transactions = Worker(), Worker(), Worker()
        self.one_transaction = asyncio.Lock()
        self.waiting: list[_Waiting] = []
        self.committer: asyncio.Task[None] | None = None
        self.pid = os.getpid()


# New tasks inherit this, which tells those that were started inside a transaction.
_enclosing: contextvars.ContextVar["AsyncTransaction | None"] = contextvars.ContextVar(
    "lucky_transaction", default=None
)


class AsyncDatabase:
    def __init__(self, blocking: Database) -> None:
        self.blocking = blocking
        self._lanes: dict[asyncio.AbstractEventLoop, _Lane] = {}

    def lane(self) -> _Lane:
        loop = asyncio.get_running_loop()
        lane = self._lanes.get(loop)
        if lane is None or lane.pid != os.getpid():
            self._lanes = {k: v for k, v in list(self._lanes.items()) if not k.is_closed()}
            lane = self._lanes[loop] = _Lane()
        return lane

    async def write(self, job: Job[T], *, despite_cancellation: bool = False) -> T:
        """Returns once the job is committed, or is part of the caller's transaction.

        A cancelled write is wholly there or wholly absent; with `despite_cancellation`, there.
        """
        lane = self.lane()
        if self.blocking.is_callers_transaction():
            return await lane.transactions.run(self.blocking.write_joined, job)
        if _enclosing.get():
            await self.outlast_enclosing_transaction()
        loop = asyncio.get_running_loop()
        done: asyncio.Future[T] = loop.create_future()
        lane.waiting.append((job, done))
        if lane.committer is None or lane.committer.done():
            lane.committer = loop.create_task(self._commit(lane), context=contextvars.Context())
        return await (asyncio.shield(done) if despite_cancellation else done)

    async def _commit(self, lane: _Lane) -> None:
        while lane.waiting:
            batch = [w for w in lane.waiting[:MOST_SHARING_A_COMMIT] if not w[1].cancelled()]
            del lane.waiting[:MOST_SHARING_A_COMMIT]
            try:
                outcomes = await lane.commits.run(self.blocking.write_each, [w[0] for w in batch])
            except asyncio.CancelledError:
                for _, done in batch + lane.waiting:
                    done.cancel()
                raise
            except Exception as failure:
                outcomes = [(None, failure)] * len(batch)
            for (_, done), (result, error) in zip(batch, outcomes, strict=True):
                if done.cancelled():
                    continue
                if error is None:
                    done.set_result(result)
                else:
                    done.set_exception(error)

    async def read(self, job: Job[T]) -> T:
        lane = self.lane()
        if self.blocking.is_callers_transaction():
            return await lane.transactions.run(self.blocking.write_joined, job)
        if self.blocking.path is None:
            await self.outlast_enclosing_transaction()
        return await lane.reads.run(self.blocking.read_committed, job)

    async def outlast_enclosing_transaction(self) -> None:
        """A parent that awaits its children inside a transaction would wait for ever."""
        enclosing = _enclosing.get()
        if enclosing and enclosing.database.blocking.lock is self.blocking.lock:
            try:
                async with asyncio.timeout(CHILD_PATIENCE):
                    await enclosing.ended.wait()
            except TimeoutError:
                raise StorageError(
                    "This call waits for a transaction that seems to be waiting for it. A "
                    "transaction belongs to the task and store that opened it: await each call "
                    "directly, not through gather(), create_task() or wait_for()."
                ) from None

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        opened = AsyncTransaction(self)
        await opened.begin()
        try:
            yield
            await opened.commit()
        finally:
            await opened.rollback()

    async def close(self) -> None:
        """Finish the writes under way, and close the file."""
        lane = self.lane()
        if self.blocking.is_callers_transaction():
            self.blocking.close()
        else:
            if lane.committer:
                await asyncio.wait([lane.committer])
            await lane.commits.run(self.blocking.close)
        await self.stop_threads()

    async def stop_threads(self) -> None:
        lane = self.lane()
        stopping = [worker.stop() for worker in (lane.reads, lane.commits, lane.transactions)]
        await asyncio.gather(*filter(None, stopping))


class AsyncTransaction:
    """A Transaction whose steps run off the event loop."""

    def __init__(self, database: AsyncDatabase) -> None:
        self.database = database
        self.ended = asyncio.Event()
        self._lane = database.lane()
        nested = database.blocking.is_callers_transaction()
        self._steps = Transaction(database.blocking, nested=nested)
        self._has_turn = False

    async def begin(self) -> None:
        if not self._steps.nested:
            await self.database.outlast_enclosing_transaction()
            await self._lane.one_transaction.acquire()
            self._has_turn = True
        try:
            await self._lane.transactions.run(self._steps.begin)
        except BaseException:
            self._steps.abandon()
            self._end()
            raise
        if self._has_turn:
            _enclosing.set(self)

    async def commit(self) -> None:
        await self._lane.transactions.run(self._steps.commit)
        self._end()

    async def rollback(self) -> None:
        """Does nothing once the transaction has ended."""
        try:
            if self._steps.is_open:
                await self._lane.transactions.run(self._steps.rollback)
        finally:
            self._end()

    def _end(self) -> None:
        if self._has_turn:
            self._has_turn = False
            self._lane.one_transaction.release()
            self.ended.set()
            if _enclosing.get() is self:
                _enclosing.set(None)

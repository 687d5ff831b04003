"""The `invocation` and `node` blocks, which record times, links, cost and failure."""

import traceback
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from sqlite3 import Connection
from typing import Any, TypeVar, Unpack, cast

from lucky_local._core.operation import Write, job_for
from lucky_local._recording import block_writes, messages
from lucky_local._recording.block_columns import MessageColumns, NodeColumns
from lucky_local._recording.flush_hooks import after_last_writes
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import Job
from lucky_schema.errors import InvalidInput
from lucky_schema.tables import Message, NodeInvocation, WorkflowInvocation, WorkflowVersion

B = TypeVar("B", bound="Block")

_LONGEST_ERROR_TEXT = 20_000

current_block: "ContextVar[Block | None]" = ContextVar("lucky_block", default=None)
"""The innermost block that the caller is in, for integrations that attach to it."""


class Block:
    """What invocations and nodes share, on both stores."""

    # Slots, so that a misspelt result is an error and not a value that is silently dropped.
    __slots__ = ("_database", "_given", "extras", "output", "row", "usd_cost")
    _database: Any
    row: Any

    def __init__(self, database: Database | AsyncDatabase, given: dict[str, Any]) -> None:
        self._database = database
        self._given = given
        self.output: Any = None
        self.usd_cost: float | None = None
        self.extras: Any = None

    def _enter(self) -> Write[Any]:
        raise NotImplementedError

    def _leave(self, results: dict[str, Any], error: dict[str, str] | None) -> Write[Any]:
        raise NotImplementedError

    def _results(self) -> dict[str, Any]:
        raise NotImplementedError

    def _message_links(self) -> dict[str, Any]:
        """The columns that tie a message to this block."""
        raise NotImplementedError

    def _message(self, role: str, payload: Any, columns: MessageColumns) -> Job[Message]:
        given: dict[str, Any] = {**self._message_links(), **columns}
        return job_for(messages.save(role=role, payload=payload, **given))


class BaseInvocation(Block):
    """What `Invocation` and `AsyncInvocation` share."""

    __slots__ = ("actual_output", "feedback", "fitness")
    row: WorkflowInvocation

    def __init__(self, database: Database | AsyncDatabase, given: dict[str, Any]) -> None:
        super().__init__(database, given)
        self.fitness: Any = None
        self.actual_output: str | None = None
        self.feedback: str | None = None

    @property
    def wf_invocation_id(self) -> str:
        """The ID of the invocation's row."""
        return self.row.wf_invocation_id

    def _node_columns(self, node_id: str, columns: NodeColumns) -> dict[str, Any]:
        given = {**columns, "wf_invocation_id": self.wf_invocation_id, "node_id": node_id}
        outer = current_block.get()
        if isinstance(outer, BaseNode) and outer.row.wf_invocation_id == self.wf_invocation_id:
            given.setdefault("parent_node_invocation_id", outer.node_invocation_id)
        return given

    def _enter(self) -> Write[WorkflowInvocation]:
        return block_writes.enter(self._given)

    def _leave(self, results: dict[str, Any], error: dict[str, str] | None) -> Write[Any]:
        leave = block_writes.leave(self.wf_invocation_id, results, error)
        return after_last_writes(self._database, self.wf_invocation_id, leave)

    def _results(self) -> dict[str, Any]:
        names = ("usd_cost", "fitness", "actual_output", "feedback", "extras")
        return {"workflow_output": self.output} | {name: getattr(self, name) for name in names}

    def _message_links(self) -> dict[str, Any]:
        return {"wf_invocation_id": self.wf_invocation_id}


class BaseNode(Block):
    """What `Node` and `AsyncNode` share."""

    __slots__ = ("files", "metadata", "model", "summary")
    row: NodeInvocation

    def __init__(self, database: Database | AsyncDatabase, given: dict[str, Any]) -> None:
        super().__init__(database, given)
        self.summary: str | None = None
        self.model: str | None = None
        self.files: list[str] | None = None
        self.metadata: Any = None

    @property
    def node_invocation_id(self) -> str:
        """The ID of this attempt's row."""
        return self.row.node_invocation_id

    def _enter(self) -> Write[NodeInvocation]:
        return block_writes.enter_node(self._given)

    def _leave(self, results: dict[str, Any], error: dict[str, str] | None) -> Write[Any]:
        return block_writes.leave_node(self.node_invocation_id, results, error)

    def _results(self) -> dict[str, Any]:
        names = ("output", "usd_cost", "summary", "model", "files", "metadata", "extras")
        return {name: getattr(self, name) for name in names}

    def _message_links(self) -> dict[str, Any]:
        return {
            "wf_invocation_id": self.row.wf_invocation_id,
            "from_node_id": self.row.node_id,
            "origin_invocation_id": self.node_invocation_id,
        }


class Invocation(BaseInvocation):
    """An invocation under way, as `with store.invocation(...) as run` gives it.

    Set `output`, `fitness`, `actual_output`, `feedback`, `extras` or `usd_cost`, and they are
    stored when the block ends. Without a `usd_cost`, the cost is the sum of its nodes'. `row` is
    the stored row: as it began, and after the block as it ended.
    """

    __slots__ = ()
    _database: Database

    def node(self, node_id: str, **columns: Unpack[NodeColumns]) -> AbstractContextManager["Node"]:
        """Record one attempt of a node: `with run.node("solver") as node`.

        A node that is opened inside another is its child. Keywords are those of
        `store.nodes.create_node_invocation_start`.
        """
        return recording(Node(self._database, self._node_columns(node_id, columns)))

    def message(self, role: str, payload: Any, **columns: Unpack[MessageColumns]) -> Message:
        """Save a message of this invocation. Keywords are those of `store.messages.save`."""
        return self._database.write(self._message(role, payload, columns))


class Node(BaseNode):
    """One attempt of a node, as `with run.node(...) as node` gives it.

    Set `output`, `summary`, `model`, `files`, `metadata`, `extras` or `usd_cost`, and they are
    stored when the block ends. `row` is the stored row: as it began, and after the block as it
    ended.
    """

    __slots__ = ()
    _database: Database

    def message(self, role: str, payload: Any, **columns: Unpack[MessageColumns]) -> Message:
        """Save a message from this node. Keywords are those of `store.messages.save`."""
        return self._database.write(self._message(role, payload, columns))


class AsyncInvocation(BaseInvocation):
    """`Invocation` on the async store, as `async with store.invocation(...) as run` gives it."""

    __slots__ = ()
    _database: AsyncDatabase

    def node(
        self, node_id: str, **columns: Unpack[NodeColumns]
    ) -> AbstractAsyncContextManager["AsyncNode"]:
        """Record one attempt of a node: `async with run.node("solver") as node`.

        A node that is opened inside another is its child. Keywords are those of
        `store.nodes.create_node_invocation_start`.
        """
        return recording_async(AsyncNode(self._database, self._node_columns(node_id, columns)))

    async def message(self, role: str, payload: Any, **columns: Unpack[MessageColumns]) -> Message:
        """Save a message of this invocation. Keywords are those of `store.messages.save`."""
        return await self._database.write(self._message(role, payload, columns))


class AsyncNode(BaseNode):
    """`Node` on the async store, as `async with run.node(...) as node` gives it."""

    __slots__ = ()
    _database: AsyncDatabase

    async def message(self, role: str, payload: Any, **columns: Unpack[MessageColumns]) -> Message:
        """Save a message from this node. Keywords are those of `store.messages.save`."""
        return await self._database.write(self._message(role, payload, columns))


@contextmanager
def recording(block: B) -> Iterator[B]:
    write, outer = block._database.write, current_block.get()
    writes = _Writes(block)
    try:
        write(writes.enter())
        current_block.set(block)
        writes.in_body = True
        yield block
        block.row = write(writes.leave())
    except BaseException as failure:
        if writes.must_record(failure):
            with _noting_errors_on(failure):
                write(writes.fail(failure))
        raise
    finally:
        current_block.set(outer)


@asynccontextmanager
async def recording_async(block: B) -> AsyncIterator[B]:
    write, outer = block._database.write, current_block.get()
    writes = _Writes(block)
    try:
        await write(writes.enter())
        current_block.set(block)
        writes.in_body = True
        yield block
        block.row = await write(writes.leave())
    except BaseException as failure:
        if writes.must_record(failure):
            with _noting_errors_on(failure):
                await write(writes.fail(failure), despite_cancellation=True)
        raise
    finally:
        current_block.set(outer)


class _Writes:
    """The writes of one block. Ctrl-C or a cancellation during its first or last leaves open
    whether that was committed, so the write that records the failure looks."""

    def __init__(self, block: Block) -> None:
        self.in_body = False
        self._block = block

    def enter(self) -> Job[None]:
        job = job_for(self._block._enter())

        def enter(db: Connection) -> None:
            self._block.row = job(db)

        return enter

    def leave(self) -> Job[Any]:
        self.in_body = False
        return job_for(self._block._leave(self._block._results(), None))

    def must_record(self, failure: BaseException) -> bool:
        """Not a refusal to enter, such as AlreadyFinished: that row is another run's."""
        return hasattr(self._block, "row") or not isinstance(failure, Exception)

    def fail(self, failure: BaseException) -> Job[None]:
        block, error = self._block, _described(failure)
        # A first write that is still under way has not yet said which row it made.
        ready = self._failing(error) if hasattr(block, "row") else None

        def fail(db: Connection) -> None:
            if self.in_body or (hasattr(block, "row") and block_writes.is_running(db, block.row)):
                block.row = (ready or self._failing(error))(db)

        return fail

    def _failing(self, error: dict[str, str]) -> Job[Any]:
        """Keeps each result that can be stored: money spent still counts."""
        results = self._block._results()
        while True:
            try:
                return job_for(self._block._leave(results, error))
            except InvalidInput as refusal:
                del results[cast(str, refusal.field)]


def _described(failure: BaseException) -> dict[str, str]:
    told = traceback.TracebackException.from_exception(failure)
    return {
        "type": type(failure).__name__,
        "message": str(told)[:_LONGEST_ERROR_TEXT],
        "traceback": "".join(told.format())[-_LONGEST_ERROR_TEXT:],
    }


@contextmanager
def _noting_errors_on(failure: BaseException) -> Iterator[None]:
    """The user's exception goes on, even if it cannot be recorded."""
    try:
        yield
    except Exception as error:
        failure.add_note(f"lucky-local could not record this failure: {error}")


def invocation(
    database: Database,
    wf_invocation_id: str,
    version: WorkflowVersion | str,
    columns: Mapping[str, Any],
) -> AbstractContextManager[Invocation]:
    return recording(Invocation(database, _invocation_columns(wf_invocation_id, version, columns)))


def async_invocation(
    database: AsyncDatabase,
    wf_invocation_id: str,
    version: WorkflowVersion | str,
    columns: Mapping[str, Any],
) -> AbstractAsyncContextManager[AsyncInvocation]:
    given = _invocation_columns(wf_invocation_id, version, columns)
    return recording_async(AsyncInvocation(database, given))


def _invocation_columns(
    wf_invocation_id: str, version: WorkflowVersion | str, columns: Mapping[str, Any]
) -> dict[str, Any]:
    version_id = version.wf_version_id if isinstance(version, WorkflowVersion) else version
    return {**columns, "wf_invocation_id": wf_invocation_id, "wf_version_id": version_id}

"""The `invocation` and `node` blocks, which record times, links, cost and failure."""

import traceback
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from contextvars import ContextVar
from sqlite3 import Connection
from typing import Any, Generic, TypeVar, cast, overload

from lucky_local._core.operation import Write, job_for
from lucky_local._recording import block_writes, messages
from lucky_local._recording.flush_hooks import after_last_writes
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import Job
from lucky_schema.errors import InvalidInput
from lucky_schema.tables import Message, NodeInvocation, WorkflowInvocation, WorkflowVersion

D = TypeVar("D", bound=Database | AsyncDatabase)
B = TypeVar("B", bound="_Block[Any]")

_LONGEST_ERROR_TEXT = 20_000

current_block: "ContextVar[_Block[Any] | None]" = ContextVar("lucky_block", default=None)
"""The innermost block that the caller is in, for integrations that attach to it."""


class _Block(Generic[D]):
    # Slots, so that a misspelt result is an error and not a value that is silently dropped.
    __slots__ = ("_database", "_given", "extras", "output", "row", "usd_cost")
    row: Any

    def __init__(self, database: D, given: dict[str, Any]) -> None:
        self._database: D = database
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

    def _links(self) -> dict[str, Any]:
        """What a message or node that is made in this block says of it."""
        raise NotImplementedError

    @overload
    def message(self: "_Block[Database]", role: str, payload: Any, **columns: Any) -> Message: ...
    @overload
    def message(
        self: "_Block[AsyncDatabase]", role: str, payload: Any, **columns: Any
    ) -> Coroutine[Any, Any, Message]: ...
    def message(self, role: str, payload: Any, **columns: Any) -> Any:
        """Save a message. Further keywords are those of `messages.save`."""
        operation = messages.save(role=role, payload=payload, **self._links() | columns)
        return self._database.write(job_for(operation))


class Invocation(_Block[D]):
    """An invocation under way. What is set on it is stored when the block ends."""

    __slots__ = ("actual_output", "feedback", "fitness")
    row: WorkflowInvocation

    def __init__(self, database: D, given: dict[str, Any]) -> None:
        super().__init__(database, given)
        self.fitness: Any = None
        self.actual_output: str | None = None
        self.feedback: str | None = None

    @property
    def wf_invocation_id(self) -> str:
        return self.row.wf_invocation_id

    @overload
    def node(
        self: "Invocation[Database]", node_id: str, **columns: Any
    ) -> AbstractContextManager["Node[Database]"]: ...
    @overload
    def node(
        self: "Invocation[AsyncDatabase]", node_id: str, **columns: Any
    ) -> AbstractAsyncContextManager["Node[AsyncDatabase]"]: ...
    def node(self, node_id: str, **columns: Any) -> Any:
        """Record one attempt of a node. Keywords are those of `create_node_invocation_start`."""
        outer = current_block.get()
        if isinstance(outer, Node) and outer.row.wf_invocation_id == self.wf_invocation_id:
            columns.setdefault("parent_node_invocation_id", outer.node_invocation_id)
        node = Node(self._database, {**columns, **self._links(), "node_id": node_id})
        return recording(node) if isinstance(self._database, Database) else recording_async(node)

    def _enter(self) -> Write[WorkflowInvocation]:
        return block_writes.enter(self._given)

    def _leave(self, results: dict[str, Any], error: dict[str, str] | None) -> Write[Any]:
        leave = block_writes.leave(self.wf_invocation_id, results, error)
        return after_last_writes(self._database, self.wf_invocation_id, leave)

    def _results(self) -> dict[str, Any]:
        names = ("usd_cost", "fitness", "actual_output", "feedback", "extras")
        return {"workflow_output": self.output} | {name: getattr(self, name) for name in names}

    def _links(self) -> dict[str, Any]:
        return {"wf_invocation_id": self.wf_invocation_id}


class Node(_Block[D]):
    """One attempt of a node. What is set on it is stored when the block ends."""

    __slots__ = ("files", "metadata", "model", "summary")
    row: NodeInvocation

    def __init__(self, database: D, given: dict[str, Any]) -> None:
        super().__init__(database, given)
        self.summary: str | None = None
        self.model: str | None = None
        self.files: list[str] | None = None
        self.metadata: Any = None

    @property
    def node_invocation_id(self) -> str:
        return self.row.node_invocation_id

    def _enter(self) -> Write[NodeInvocation]:
        return block_writes.enter_node(self._given)

    def _leave(self, results: dict[str, Any], error: dict[str, str] | None) -> Write[Any]:
        return block_writes.leave_node(self.node_invocation_id, results, error)

    def _results(self) -> dict[str, Any]:
        names = ("output", "usd_cost", "summary", "model", "files", "metadata", "extras")
        return {name: getattr(self, name) for name in names}

    def _links(self) -> dict[str, Any]:
        return {
            "wf_invocation_id": self.row.wf_invocation_id,
            "from_node_id": self.row.node_id,
            "origin_invocation_id": self.node_invocation_id,
        }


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

    def __init__(self, block: _Block[Any]) -> None:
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
    database: D, wf_invocation_id: str, version: WorkflowVersion | str, columns: dict[str, Any]
) -> Invocation[D]:
    version_id = version.wf_version_id if isinstance(version, WorkflowVersion) else version
    ids = {"wf_invocation_id": wf_invocation_id, "wf_version_id": version_id}
    return Invocation(database, columns | ids)

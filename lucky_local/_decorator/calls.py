"""Starts and ends the block of each recorded call, and logs what goes wrong with that."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from types import FrameType
from typing import Any, Self
from weakref import WeakValueDictionary

from lucky_local._decorator import recorded_blocks
from lucky_local._decorator.arguments import Arguments
from lucky_local._decorator.recorded_blocks import log
from lucky_local._decorator.streams import Yielded
from lucky_local._decorator.versions import VersionChoice
from lucky_local._recording.block_lifecycle import AsyncRecording, Recording
from lucky_local._recording.blocks import Block
from lucky_local._recording.current_block import current_block
from lucky_local._store.asynchronous import AsyncStore
from lucky_local._store.blocking import Store
from lucky_local._store.default import default_store
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import new_id
from lucky_schema.jsonvalue import Checked
from lucky_schema.kinds import ID
from lucky_schema.tables import WorkflowVersion

_async_databases: WeakValueDictionary[Database, AsyncDatabase] = WeakValueDictionary()
"""Coroutines that record in one blocking store share its worker threads, and so its commits."""


class Recorder:
    """One decorated function, with its options checked."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        store: Store | AsyncStore | None,
        workflow_id: str | None,
        version: WorkflowVersion | str | Mapping[str, Any] | None,
        exclude: Collection[str] | bool,
    ) -> None:
        if not isinstance(store, Store | AsyncStore | None):
            raise InvalidInput(
                f"store must come from open() or await open_async(); got {type(store).__name__}.",
                "store",
            )
        self.name: str = ID.encode(_name_of(function) if name is None else name, "name")[1]
        self._database = store._database if store else None
        self._version = VersionChoice(self.name, workflow_id, version)
        self._arguments = Arguments(function, exclude)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Call":
        return Call(self, args, kwargs)

    def block(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_async: bool) -> Block:
        """A node of the block that the caller is in, or else a new invocation."""
        arguments = self._arguments.capture(args, kwargs, self.log_loss)
        outer = current_block()
        if outer is None or (self._database and not _is_same_file(self._database, outer._blocking)):
            return self._invocation(
                self._database or default_store()._database, arguments, is_async
            )
        metadata = arguments and Checked(f'{{"input":{arguments.text}}}', {"input": arguments.copy})
        given = outer._node_columns(self.name, {"metadata": metadata})
        kind = recorded_blocks.RecordedAsyncNode if is_async else recorded_blocks.RecordedNode
        node = kind(_for_caller(outer._database, is_async), given)
        node._name = self.name
        return node

    def stand_in(self, is_async: bool) -> Block:
        """A block in a store that nobody keeps, so that `current()` works in an unrecorded call."""
        return self._invocation(Database(None), None, is_async)

    def log_loss(self, message: str) -> None:
        log.warning("In a call of %s: %s", self.name, message)

    def _invocation(
        self, database: Database | AsyncDatabase, arguments: object, is_async: bool
    ) -> Block:
        kind = (
            recorded_blocks.RecordedAsyncInvocation
            if is_async
            else recorded_blocks.RecordedInvocation
        )
        given = {"wf_invocation_id": new_id("wfi"), "workflow_input": arguments}
        block = kind(_for_caller(database, is_async), given)
        block._name, block._version = self.name, self._version
        return block


class Call:
    """One call, for `with` or `async with`. Its wrapper makes `block` current and sets `result`."""

    def __init__(self, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.result: Any = None
        self._recorder = recorder
        self._new_block = partial(recorder.block, args, kwargs)

    def __enter__(self) -> Self:
        try:
            self._recording: Any = _Recording(self._new_block(False))
            self.block: Block = self._recording.__enter__()
        except Exception as error:
            self._log_failure(error)
            self._recording = _Recording(self._recorder.stand_in(False))
            self.block = self._recording.__enter__()
        return self

    async def __aenter__(self) -> Self:
        try:
            self._recording = _AsyncRecording(self._new_block(True))
            self.block = await self._recording.__aenter__()
        except Exception as error:
            self._log_failure(error)
            self._recording = _AsyncRecording(self._recorder.stand_in(True))
            self.block = await self._recording.__aenter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._take_result()
        self._recording.__exit__(*exception)

    async def __aexit__(self, *exception: Any) -> None:
        self._take_result()
        await self._recording.__aexit__(*exception)

    def _take_result(self) -> None:
        """An output that the function set on its block wins."""
        if self.block.output is None:
            result = self.result
            self.block.output = result.output() if isinstance(result, Yielded) else result

    def _log_failure(self, error: Exception) -> None:
        log.error("Could not record a call of %s: %s", self._recorder.name, error)


class _Logging:
    """Makes a block's context manager log its problems, and leave the scope to the wrapper."""

    __slots__ = ()
    block: Any
    _losses: list[str]

    def _enter_scope(self, entered_from: FrameType | None) -> None:
        pass

    def _warn_of_losses(self) -> None:
        while self._losses:
            log.warning("In a call of %s: %s", self.block._name, self._losses.pop(0))

    def _finish(self, exception: BaseException | None, trouble: Exception | None) -> None:
        self._warn_of_losses()
        if trouble:
            log.error("Could not record the end of a call of %s: %s", self.block._name, trouble)


class _Recording(_Logging, Recording[Block]):
    __slots__ = ()


class _AsyncRecording(_Logging, AsyncRecording[Block]):
    __slots__ = ()


def _name_of(function: Any) -> str:
    """Such as `answer` or `Agent.run`."""
    while isinstance(function, partial):
        function = function.func
    name: str = getattr(function, "__qualname__", type(function).__name__)
    return name.rpartition("<locals>.")[2]


def _for_caller(database: Database | AsyncDatabase, is_async: bool) -> Database | AsyncDatabase:
    """The same file, as a blocking function or a coroutine can write to it."""
    if isinstance(database, AsyncDatabase):
        return database if is_async else database.blocking
    return _async_databases.setdefault(database, AsyncDatabase(database)) if is_async else database


def _is_same_file(database: Database | AsyncDatabase, other: Database) -> bool:
    blocking = database.blocking if isinstance(database, AsyncDatabase) else database
    return blocking is other or (blocking.path is not None and blocking.path == other.path)

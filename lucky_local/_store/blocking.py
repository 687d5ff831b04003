"""The blocking store."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from lucky_local._domains.records import Records
from lucky_local._recording import blocks
from lucky_local._store.location import PathArgument, locate, open_database
from lucky_local._team import syncing
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database, Durability
from lucky_schema.engine.transaction import transaction
from lucky_schema.tables import WorkflowVersion
from lucky_sync.reports import PullReport, SyncReport, VerifyReport

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlmodel import Session

    from lucky_sync.daemon.background import BackgroundSync

T = TypeVar("T")


class Store(Records[Database]):
    """An open file. Threads may share it. Get one from `lucky_local.open()`."""

    _background: "BackgroundSync | None" = None

    def invocation(
        self, wf_invocation_id: str, version: WorkflowVersion | str, **columns: Any
    ) -> AbstractContextManager[blocks.Invocation[Database]]:
        """Record an invocation. Keywords are those of `create_workflow_invocation`."""
        return blocks.recording(
            blocks.invocation(self._database, wf_invocation_id, version, columns)
        )

    def transaction(self) -> AbstractContextManager[None]:
        """Make this thread's calls inside the block one commit."""
        return transaction(self._database)

    def session(self) -> AbstractContextManager["Session"]:
        """A SQLModel session. It joins an open transaction, and commits when its block ends."""
        from lucky_local._store.session import session

        return session(self._engine)

    def sync(self, *, pull: bool = False, resend: bool = False) -> SyncReport:
        """Push what is pending, and with `pull` bring teammates' rows too."""
        return self._run(syncing.sync(pull, resend))

    def pull(
        self,
        *,
        run_id: str | None = None,
        workflow_id: str | None = None,
        thread_id: str | None = None,
    ) -> PullReport:
        """Bring the server's rows: all of them, or those of a run, a workflow or a thread."""
        return self._run(syncing.pull(run=run_id, workflow=workflow_id, thread=thread_id))

    def verify(self, *, repair: bool = False) -> VerifyReport:
        """Compare content with the server, and with `repair` send again what it lacks."""
        return self._run(syncing.verify(repair))

    def _run(self, work: Callable[[AsyncDatabase], Awaitable[T]]) -> T:
        from lucky_sync.daemon.background import Errand

        syncing.refuse_inside_transaction(self._database)
        return Errand(self._database, work).result()

    @cached_property
    def _engine(self) -> "Engine":
        from lucky_local._store.session import engine_for

        return engine_for(self._database)

    def close(self) -> None:
        try:
            if self._background:
                self._background.stop()
        finally:
            self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def open(
    path: PathArgument = None,
    *,
    durability: Durability = "full",
    sync: bool = False,
    flush_timeout: float = 10.0,
) -> Store:
    """Open or create a store: at `path`, else LUCKY_DB, else `.lucky/lucky.db`.

    With `durability="process"`, a write survives a crash but perhaps not a power cut. With
    `sync=True`, rows are pushed in the background, and for up to `flush_timeout` seconds at close.
    """
    syncing.check_timeout(flush_timeout)
    store = Store(open_database(locate(path), durability))
    if sync:
        try:
            store._background = syncing.in_background(store._database, flush_timeout)
        except BaseException:
            store.close()
            raise
    return store

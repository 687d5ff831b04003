"""Spans that have ended and are not yet committed, and writing them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from sqlite3 import Connection

from opentelemetry.sdk.trace import ReadableSpan

from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._traces.model import Span
from lucky_local._traces.recorder import Recorder
from lucky_local.otel._convert import convert
from lucky_local.otel._origins import log, origin_of, store_key
from lucky_schema.engine import rows
from lucky_schema.engine.database import Database
from lucky_schema.errors import StorageError

MOST_WAITING = 20_000

_Key = tuple[int, int]


class Backlog:
    """Any thread may add. A span leaves only once it is committed, or its loss is logged."""

    def __init__(self, database: Database, recorder: Recorder) -> None:
        self._database = database
        self._store = store_key(database)
        self._recorder = recorder
        self.spans: dict[_Key, ReadableSpan] = {}

    def add(self, spans: Iterable[ReadableSpan]) -> bool:
        dropped = 0
        for span in spans:
            if _key(span) in self.spans or len(self.spans) < MOST_WAITING:
                self.spans[_key(span)] = span
            else:
                dropped += 1
        if dropped:
            log.error(
                "Dropped %d spans: %d are already waiting to be written to %s.",
                *(dropped, MOST_WAITING, self._database.name),
            )
        return not dropped

    def block_of(self, span: ReadableSpan) -> str | None:
        """The invocation of this store whose block the span started in."""
        origin = origin_of(span.context)
        return origin.wf_invocation_id if origin.store == self._store else None

    def write(self, on_turn: Callable[[], None]) -> bool:
        """Whether all were recorded. After a StorageError, the rest are still here."""
        groups: dict[str | int, list[ReadableSpan]] = {}
        for span in self.spans.copy().values():
            groups.setdefault(self.block_of(span) or span.context.trace_id, []).append(span)
        if not groups:
            return True
        with self._open() as database:
            failed = self._write_groups(database, list(groups.values()), on_turn)
            # One span that cannot be stored must not take its trace with it.
            singles = [[span] for spans, _ in failed for span in spans]
            lost = self._write_groups(database, singles, on_turn) if singles else []
        for [span], error in lost:
            log.error("Could not record span %r: %s", span.name, error, exc_info=error)
            del self.spans[_key(span)]
        return not lost

    def write_before_leaving(self, database: Database, wf_invocation_id: str) -> None:
        """They stay in the backlog too, since the block's transaction may yet be undone."""
        if store_key(database) != self._store:
            return
        try:
            waiting = self.spans.copy().values()
            if spans := [span for span in waiting if self.block_of(span) == wf_invocation_id]:
                database.write_joined(partial(self._record, spans))
        except Exception:
            log.exception("Could not record the spans of %r before it ended.", wf_invocation_id)

    @contextmanager
    def _open(self) -> Iterator[Database]:
        """A batch processor exports at exit, when a script has long closed its store."""
        if self._database.closed and self._database.path:
            with closing(Database(self._database.path, create=False)) as database:
                yield database
        else:
            yield self._database

    def _write_groups(
        self, database: Database, groups: list[list[ReadableSpan]], on_turn: Callable[[], None]
    ) -> list[tuple[list[ReadableSpan], BaseException]]:
        jobs = [partial(self._record, spans) for spans in groups]
        _, *outcomes = database.write_each([lambda _: on_turn(), *jobs])
        failed = []
        for spans, (_, error) in zip(groups, outcomes, strict=True):
            if isinstance(error, StorageError):
                raise error
            if error:
                failed.append((spans, error))
            else:
                for span in spans:
                    del self.spans[_key(span)]
        return failed

    def _record(self, group: list[ReadableSpan], db: Connection) -> None:
        spans = [convert(span) for span in group]
        block = self.block_of(group[0])
        if block and rows.exists(db, INVOCATIONS, block):
            origins = [origin_of(span.context) for span in group]
            parents = {
                span.node_invocation_id: origin.node_invocation_id
                for span, origin in zip(spans, origins, strict=True)
                if origin.is_outermost
            }
            self._recorder.attach(db, block, spans, parents)
            return
        # Where a transaction undid the block's invocation, its spans still happened.
        traces: dict[str, list[Span]] = {}
        for span in spans:
            traces.setdefault(span.trace_id, []).append(span)
        for trace in traces.values():
            self._recorder.record_trace(db, trace)


def _key(span: ReadableSpan) -> _Key:
    return span.context.trace_id, span.context.span_id

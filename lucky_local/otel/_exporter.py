"""The exporter."""

import atexit
from collections.abc import Sequence
from functools import cache, wraps

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from lucky_local import AsyncStore, Store
from lucky_local._internal import blocking_database
from lucky_local._recording import flush_hooks
from lucky_local._traces.naming import Naming
from lucky_local._traces.recorder import Recorder
from lucky_local.otel._backlog import Backlog
from lucky_local.otel._origins import log, watch_span_starts
from lucky_local.otel._writer import Writer
from lucky_schema.errors import InvalidInput
from lucky_schema.tables import WorkflowVersion

EXPORT_WAIT_SECONDS = 1.0
"""Seconds that an export waits for its turn at the file, before it lets the agent go on."""


class LuckySpanExporter(SpanExporter):
    """Records each trace as an invocation, and each span as a node invocation.

    `workflow_id` and `version` default to the service's name and version, and are created if they
    are new. A span that starts inside a `store.invocation(...)` block joins that invocation.
    Failures are logged to `lucky_local.otel`, and never raised.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        workflow_id: str | None = None,
        version: WorkflowVersion | str | None = None,
    ) -> None:
        if not isinstance(store, Store | AsyncStore):
            raise InvalidInput(
                f"store must come from open() or await open_async(); got {type(store).__name__}.",
                "store",
            )
        database = blocking_database(store)
        version_id = version.wf_version_id if isinstance(version, WorkflowVersion) else version
        naming = Naming(workflow_id, version_id)
        if workflow_id and version:
            database.read(naming.check)
        self._backlog = Backlog(database, Recorder(naming, log.warning))
        self._writer = Writer(database, self._backlog)
        watch_span_starts()
        _watch_batch_processors()
        flush_hooks.last_writers.append(self._backlog.write_before_leaving)
        atexit.register(self.force_flush)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Returns once they are committed, or are queued behind a transaction."""
        if self._writer.is_stopped:
            log.error("Dropped %d spans: the exporter has been shut down.", len(spans))
            return SpanExportResult.FAILURE
        try:
            all_taken = self._backlog.add(spans)
            if self._writer.write(EXPORT_WAIT_SECONDS) is not False and all_taken:
                return SpanExportResult.SUCCESS
        except Exception:
            log.exception("Could not record spans.")
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether every span that it was given is now committed."""
        return not self._backlog.spans or bool(self._writer.write(timeout_millis / 1000))

    def shutdown(self) -> None:
        """Write what is left. The store stays open."""
        if self._writer.is_stopped:
            return
        self.force_flush()
        self._writer.stop()
        atexit.unregister(self.force_flush)
        flush_hooks.last_writers.remove(self._backlog.write_before_leaving)
        if left := len(self._backlog.spans):
            log.error("The exporter was shut down with %d spans not recorded.", left)


@cache
def _watch_batch_processors() -> None:
    """A block sums its cost as it ends, when its spans would still be in the processor's queue."""
    on_end = BatchSpanProcessor.on_end

    @wraps(on_end)
    def sharing(processor: BatchSpanProcessor, span: ReadableSpan) -> None:
        exporter = processor.span_exporter
        if (
            isinstance(exporter, LuckySpanExporter)
            and not exporter._writer.is_stopped
            and exporter._backlog.block_of(span)
            and span.context.trace_flags.sampled
        ):
            exporter._backlog.add([span])
        on_end(processor, span)

    BatchSpanProcessor.on_end = sharing  # type: ignore[method-assign,assignment]

"""`LuckySpanExporter`, for a program that sets up its own tracer provider and processor."""

from collections.abc import Sequence
from functools import cache, wraps
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, Span
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from lucky_local import AsyncStore, Store, WorkflowVersion
from lucky_local.otel._backlog import Destination, check_store, log
from lucky_local.otel._origins import note_origin
from lucky_local.otel._writer import Writer

EXPORT_WAIT_SECONDS = 1.0
"""How long an export waits for another writer to free the file, before the agent goes on."""


class LuckySpanExporter(SpanExporter):
    """Records each trace as an invocation, and each span as a node invocation.

    `workflow_id` and `version` default to the service's name and version, and are created if they
    are new. A span that starts inside a `store.invocation(...)` block joins that invocation.
    Failures are logged to `lucky_local.otel`, and never raised. `instrument()` does all of the
    set-up in one call.
    """

    def __init__(
        self,
        store: Store | AsyncStore,
        *,
        workflow_id: str | None = None,
        version: WorkflowVersion | str | None = None,
    ) -> None:
        check_store(store)
        self._destination = Destination.of(store, workflow_id, version)
        self._writer = Writer()
        _wrap_span_start()
        _wrap_batch_processor()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Returns once they are committed, or are queued behind a transaction."""
        if self._writer.is_stopped:
            log.error("Dropped %d spans: the exporter has been shut down.", len(spans))
            return SpanExportResult.FAILURE
        try:
            all_added = self._writer.backlog.add(spans, self._destination)
            if self._writer.write(EXPORT_WAIT_SECONDS) is not False and all_added:
                return SpanExportResult.SUCCESS
        except Exception:
            log.exception("Could not record spans.")
        return SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether every span that it was given is now committed."""
        return self._writer.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        """Write what is left. The store stays open."""
        self._writer.shutdown()


@cache
def _wrap_span_start() -> None:
    """An exporter is not told its provider, so it cannot add a processor to see spans start."""
    original = Span.start

    @wraps(original)
    def start(span: Span, *args: Any, **kwargs: Any) -> None:
        try:
            note_origin(span)
        except Exception:
            log.exception("Could not note the invocation of span %r.", span.name)
        original(span, *args, **kwargs)

    Span.start = start  # type: ignore[method-assign,assignment]


@cache
def _wrap_batch_processor() -> None:
    """A block sums its cost as it ends, when its spans would still be in the processor's queue."""
    original = BatchSpanProcessor.on_end

    @wraps(original)
    def on_end(processor: BatchSpanProcessor, span: ReadableSpan) -> None:
        exporter = processor.span_exporter
        if (
            isinstance(exporter, LuckySpanExporter)
            and not exporter._writer.is_stopped
            and exporter._destination.block_of(span)
            and span.context.trace_flags.sampled
        ):
            exporter._writer.backlog.add([span], exporter._destination)
        original(processor, span)

    BatchSpanProcessor.on_end = on_end  # type: ignore[method-assign,assignment]

"""Adds GenAI log records to their spans, for instrumentations that send messages that way."""

import sys
import time
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from opentelemetry.sdk.trace import Span

from lucky_local._traces.logs import gen_ai_event
from lucky_local.otel._origins import origin_of

try:
    from opentelemetry.logs import get_logger_provider, set_logger_provider
    from opentelemetry.sdk.logs import LoggerProvider, LogRecordProcessor
except ImportError:  # their names before SDK 1.46
    from opentelemetry._logs import get_logger_provider, set_logger_provider
    from opentelemetry.sdk._logs import LoggerProvider, LogRecordProcessor


def collect_log_records(open_spans: Mapping[int, Span]) -> None:
    """Join the program's logger provider, or make one."""
    provider: Any = get_logger_provider()
    if not hasattr(provider, "add_log_record_processor"):
        set_logger_provider(provider := LoggerProvider())
    provider.add_log_record_processor(_Collector(open_spans))


def connect_events_api() -> None:
    """Older instrumentors send log records through the Events API, which needs a provider too."""
    api = sys.modules.get("opentelemetry._events")
    if api and isinstance(api.get_event_logger_provider(), api.ProxyEventLoggerProvider):
        sdk = import_module("opentelemetry.sdk._events")
        api.set_event_logger_provider(sdk.EventLoggerProvider())


class _Collector(LogRecordProcessor):
    def __init__(self, open_spans: Mapping[int, Span]) -> None:
        self._open_spans = open_spans

    def on_emit(self, log_record: Any) -> None:
        record = log_record.log_record
        if (span := self._open_spans.get(record.span_id)) is None:
            return
        event = gen_ai_event(
            getattr(record, "event_name", None) or "",
            record.timestamp or time.time_ns(),
            dict(record.attributes or {}),
            record.body,
        )
        if event:
            origin_of(span.context).log_events.append(event)

    emit = on_emit  # its name before SDK 1.35

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        pass

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True

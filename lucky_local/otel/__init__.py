"""Record an agent that emits OpenTelemetry spans. Start with `instrument()`."""

from lucky_local._core.extras import needs_extra as _needs_extra

with _needs_extra("otel", "lucky_local.otel"):
    from lucky_local.otel._exporter import LuckySpanExporter
    from lucky_local.otel._instrument import Instrumentation, instrument

__all__ = ["Instrumentation", "LuckySpanExporter", "instrument"]

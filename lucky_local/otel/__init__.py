"""Record an agent that emits OpenTelemetry spans. Start with `instrument()`."""

try:
    import opentelemetry.sdk.trace  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "lucky_local.otel needs the otel extra: pip install opentelemetry-sdk", name=error.name
    ) from error

from lucky_local.otel._exporter import LuckySpanExporter
from lucky_local.otel._instrument import Instrumentation, instrument

__all__ = ["Instrumentation", "LuckySpanExporter", "instrument"]

"""Record an agent that emits OpenTelemetry spans."""

try:
    import opentelemetry.sdk.trace  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "lucky_local.otel needs the otel extra: pip install opentelemetry-sdk", name=error.name
    ) from error

from lucky_local.otel._exporter import LuckySpanExporter

__all__ = ["LuckySpanExporter"]

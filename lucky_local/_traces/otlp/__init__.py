"""Decodes OTLP, OpenTelemetry's wire format, from request bodies and files."""

from lucky_local._traces.otlp.files import read_batches, read_spans

__all__ = ["read_batches", "read_spans"]

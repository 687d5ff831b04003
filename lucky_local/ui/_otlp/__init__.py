"""Receives traces and GenAI log records over OTLP/HTTP."""

from lucky_local.ui._otlp.receiver import PREFIX, Receiver

__all__ = ["PREFIX", "Receiver"]

"""One decoded OTLP message, and the rules that hold for both JSON and protobuf."""

from dataclasses import dataclass, field

from lucky_local._traces.logs import LogRecord
from lucky_local._traces.model import Event, Span, Status

MAX_BYTES = 64 * 1024 * 1024
"""The size limit of a request or a protobuf message. It is the one that OTLP recommends."""

KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
STATUSES: tuple[Status, ...] = ("unset", "ok", "error")

# From 1973 on. A count of seconds, milliseconds or microseconds stays below it.
VALID_TIMES = range(10**17, 2**64)
A_TIME = "a time in nanoseconds since 1970, which has 19 digits"

_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200


class Malformed(Exception):
    """The data is not valid OTLP. The message gives the path and the cause."""


@dataclass
class Batch:
    spans: list[Span] = field(default_factory=list)
    logs: list[LogRecord] = field(default_factory=list)
    invalid: list[str] = field(default_factory=list)
    """For each span or log record that could not be decoded, its path and the cause."""
    skipped_logs: int = 0
    """Valid log records that are not the GenAI events of a span."""

    def add_log(self, trace_id: str | None, span_id: str | None, event: Event | None) -> None:
        if trace_id and span_id and event:
            self.logs.append(LogRecord(trace_id, span_id, event))
        else:
            self.skipped_logs += 1


def has_remote_parent(flags: int, kind: str) -> bool:
    """Without the flags, only a span's kind says that another process called it."""
    return bool(flags & _IS_REMOTE) if flags & _HAS_IS_REMOTE else kind in ("server", "consumer")


def an_id(size: int) -> str:
    return f"an ID of {size} bytes that are not all zero"

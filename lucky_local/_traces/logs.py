"""Joins GenAI log records to their spans.

Some instrumentations send a call's messages as log records, which travel apart from its span.
A record that arrives after its span adds its messages at once. One that arrives first waits in a
local table, so that it survives a crash, and is stored with the span.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from sqlite3 import Connection

from lucky_local._traces.model import Attributes, Event, Span, log_event
from lucky_local._traces.recorder import Recorder

KEEP_SECONDS = 7 * 24 * 3600
"""How long a record waits for a span that may never come, as when it was not sampled."""

SpanKey = tuple[str, str]


@dataclass(frozen=True)
class LogRecord:
    trace_id: str
    span_id: str
    event: Event


def gen_ai_event(name: str, time: int, attributes: Attributes, body: object) -> Event | None:
    """A log record as a span event, or None if it is not about a GenAI call."""
    # Before OTLP had a field for an event's name, it was an attribute.
    name = name or str(attributes.get("event.name", ""))
    return log_event(name, time, attributes, body) if name.startswith("gen_ai.") else None


def record_logs(recorder: Recorder, records: Iterable[LogRecord], db: Connection) -> int:
    """Add each record to its span, or keep it until that arrives. Returns the new messages."""
    by_span: dict[SpanKey, list[Event]] = {}
    for record in records:
        by_span.setdefault((record.trace_id, record.span_id), []).append(record.event)
    now, messages = int(time.time()), 0
    db.execute("DELETE FROM lucky_pending_logs WHERE received_at < ?", (now - KEEP_SECONDS,))
    for key, events in by_span.items():
        if (added := recorder.add_events(db, *key, events)) is not None:
            messages += added
            continue
        # One row for each delivery. Two records in it may be equal, but a repeated delivery adds
        # nothing.
        text = json.dumps([(event.name, event.time, event.attributes) for event in events])
        db.execute(
            """INSERT INTO lucky_pending_logs (trace_id, span_id, digest, events, received_at)
            VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING""",
            (*key, blake2b(text.encode(), digest_size=16).digest(), text, now),
        )
    return messages


def take_pending(db: Connection, spans: list[Span]) -> dict[SpanKey, list[Event]]:
    """Remove and return the records that wait for these spans, in the order of their times."""
    pending: dict[SpanKey, list[Event]] = {}
    if not db.execute("SELECT 1 FROM lucky_pending_logs").fetchone():
        return pending
    for span in spans:
        key = (span.trace_id, span.span_id)
        deliveries = db.execute(
            "DELETE FROM lucky_pending_logs WHERE trace_id = ? AND span_id = ? "
            "RETURNING position, events",
            key,
        ).fetchall()
        events = [Event(*fields) for _, text in sorted(deliveries) for fields in json.loads(text)]
        if events:
            pending[key] = sorted(events, key=lambda event: event.time)
    return pending

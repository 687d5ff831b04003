"""Decodes spans and log records from OTLP's binary protobuf encoding."""

import base64
from collections.abc import Iterable
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1 import trace_pb2

from lucky_local._traces.logs import gen_ai_event
from lucky_local._traces.model import Attributes, Event, Span
from lucky_local._traces.otlp.batch import (
    A_TIME,
    KINDS,
    STATUSES,
    VALID_TIMES,
    Batch,
    Malformed,
    an_id,
    has_remote_parent,
)

# Each has the same encoding as its Export…ServiceRequest.
M = TypeVar("M", trace_pb2.TracesData, LogsData)

# A later version of OTLP may add to an enum.
_KINDS, _STATUSES = dict(enumerate(KINDS)), dict(enumerate(STATUSES))


def decode_traces(body: bytes) -> Batch:
    batch = Batch()
    for r, entry in enumerate(_parse(trace_pb2.TracesData, body).resource_spans):
        resource = _attributes(entry.resource.attributes)
        for g, group in enumerate(entry.scope_spans):
            scope = f"{group.scope.name} {group.scope.version}".strip()
            for s, span in enumerate(group.spans):
                try:
                    batch.spans.append(_span(span, resource, scope))
                except Malformed as fault:
                    batch.invalid.append(f"resourceSpans[{r}].scopeSpans[{g}].spans[{s}].{fault}")
    return batch


def decode_logs(body: bytes) -> Batch:
    batch = Batch()
    for entry in _parse(LogsData, body).resource_logs:
        for group in entry.scope_logs:
            for record in group.log_records:
                event = gen_ai_event(
                    record.event_name,
                    record.time_unix_nano or record.observed_time_unix_nano,
                    _attributes(record.attributes),
                    _value(record.body),
                )
                batch.add_log(_id(record.trace_id, 16), _id(record.span_id, 8), event)
    return batch


def _parse(message: type[M], body: bytes) -> M:
    try:
        return message.FromString(body)
    except DecodeError as error:
        raise Malformed(f"it is not OTLP protobuf, or was cut short. {error}.") from None


def _span(span: trace_pb2.Span, resource: Attributes, scope: str) -> Span:
    span_id, parent_id = _required_id(span.span_id, 8, "spanId"), None
    if any(span.parent_span_id):
        parent_id = _required_id(span.parent_span_id, 8, "parentSpanId")
    if parent_id == span_id:
        raise Malformed(f"parentSpanId is {span_id!r}, but must be another span's ID.")
    kind = _KINDS.get(span.kind, "unspecified")
    start, status = _time(span.start_time_unix_nano, "startTimeUnixNano"), span.status
    return Span(
        trace_id=_required_id(span.trace_id, 16, "traceId"),
        span_id=span_id,
        parent_span_id=parent_id,
        may_be_root=parent_id is None or has_remote_parent(span.flags, kind),
        name=span.name,
        kind=kind,
        start=start,
        end=_time(span.end_time_unix_nano, "endTimeUnixNano"),
        status=_STATUSES.get(status.code, "unset"),
        status_message=status.message,
        attributes=_attributes(span.attributes),
        dropped_attributes=span.dropped_attributes_count,
        events=[
            Event(
                event.name,
                _time(event.time_unix_nano or start, f"events[{e}].timeUnixNano"),
                _attributes(event.attributes),
            )
            for e, event in enumerate(span.events)
        ],
        links=[
            {
                "trace_id": _id(link.trace_id, 16),
                "span_id": _id(link.span_id, 8),
                "attributes": _attributes(link.attributes),
            }
            for link in span.links
        ],
        resource=resource,
        scope=scope,
    )


def _time(nanoseconds: int, field: str) -> int:
    if nanoseconds not in VALID_TIMES:
        raise Malformed(f"{field} is {nanoseconds or 'missing'}, but must be {A_TIME}.")
    return nanoseconds


def _id(given: bytes, size: int) -> str | None:
    return given.hex() if len(given) == size and any(given) else None


def _required_id(given: bytes, size: int, field: str) -> str:
    if found := _id(given, size):
        return found
    shown = repr(given[:30].hex()) if given else "missing"
    raise Malformed(f"{field} is {shown}, but must be {an_id(size)}.")


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    # Most values are text, which needs no look at the value's type.
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    """Protobuf itself refuses a message that is nested more than 100 levels deep."""
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case _:
            return kind and getattr(value, kind)

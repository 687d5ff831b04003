"""Decodes OTLP JSON, as the specification, protobuf libraries and back ends each write it."""

import base64
import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any, NoReturn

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

_HEX = re.compile("(?:0x)?([0-9a-f]+)")
_WHOLE = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE]\+?[0-9]{1,2})?")
_MAX_DEPTH = 60
_NOT_OTLP = (
    "has no resourceSpans, so it is not OTLP trace data. Save the trace as OTLP JSON, for "
    "example with the Collector's file exporter."
)


def decode_traces(body: bytes) -> Batch:
    """From the body of a request. As OTLP requires, unknown fields are ignored."""
    batch = Batch()
    _add_spans(batch, _parse(body).field("resourceSpans").items())
    return batch


def decode_logs(body: bytes) -> Batch:
    batch = Batch()
    _add_logs(batch, _parse(body))
    return batch


def decode_saved(value: Any) -> Batch:
    """From a document in a file, which may be in the shape that a back end gave it."""
    batch, document = Batch(), _Place(value)
    _add_spans(batch, _saved_entries(document))
    _add_logs(batch, document)
    return batch


class _Place:
    """A value that knows its path in the document. A missing field has the value None."""

    __slots__ = ("_outer", "_step", "value")

    def __init__(self, value: Any, outer: "_Place | None" = None, step: str | int = "") -> None:
        self.value, self._outer, self._step = value, outer, step

    def __str__(self) -> str:
        step = f"[{self._step}]" if isinstance(self._step, int) else f".{self._step}"
        return f"{self._outer}{step}".removeprefix(".") if self._outer else ""

    def fail(self, cause: str) -> NoReturn:
        raise Malformed(f"{str(self) or 'the value here'} {cause}")

    def refuse(self, wanted: str) -> NoReturn:
        got = "is missing" if self.value is None else f"is {self.value!r:.60}"
        self.fail(f"{got}, but must be {wanted}.")

    def field(self, *names: str) -> "_Place":
        """The first that is there, in camel or in snake case."""
        if self.value is not None and not isinstance(self.value, dict):
            self.refuse("an object")
        if members := self.value:
            for spelling in _spellings(names):
                if (member := members.get(spelling)) is not None:
                    return _Place(member, self, spelling)
        return _Place(None, self, names[0])

    def items(self) -> list["_Place"]:
        if self.value is not None and not isinstance(self.value, list):
            self.refuse("a list")
        return [_Place(item, self, index) for index, item in enumerate(self.value or ())]

    def text(self) -> str:
        if self.value is not None and not isinstance(self.value, str):
            self.refuse("text")
        return self.value or ""

    def integer(self) -> int:
        """Protobuf's JSON writes 64-bit numbers as text, and JavaScript with an exponent."""
        if self.value is None:
            return 0
        if _WHOLE.fullmatch(digits := str(self.value)) and (n := Decimal(digits)) == int(n):
            return int(n)
        self.refuse("a whole number")

    def choice(self, names: tuple[str, ...], prefix: str) -> int:
        """An enum, by number or by name."""
        name = str(self.value or 0).lower().removeprefix(prefix).removesuffix(".0")
        for number, known in enumerate(names):
            if name in (known, str(number)):
                return number
        self.refuse(f"one of {', '.join((prefix + name).upper() for name in names)}")


@cache
def _spellings(names: tuple[str, ...]) -> tuple[str, ...]:
    return (*names, *(re.sub("([A-Z])", r"_\1", name).lower() for name in names))


def _parse(body: bytes) -> _Place:
    try:
        return _Place(json.loads(body or b"{}"))
    except ValueError as error:
        raise Malformed(f"it is not valid JSON: {error}.") from None
    except RecursionError:
        raise Malformed("its JSON is nested too deeply.") from None


def _add_spans(batch: Batch, entries: list[_Place]) -> None:
    for entry in entries:
        resource = _attributes(entry.field("resource").field("attributes"))
        for group in _groups(entry).items():
            scope = group.field("scope", "instrumentationLibrary")
            name = f"{scope.field('name').text()} {scope.field('version').text()}".strip()
            for span in group.field("spans").items():
                try:
                    batch.spans.append(_span(span, resource, name))
                except Malformed as fault:
                    batch.invalid.append(str(fault))


def _add_logs(batch: Batch, document: _Place) -> None:
    for entry in document.field("resourceLogs").items():
        for group in entry.field("scopeLogs").items():
            for record in group.field("logRecords").items():
                try:
                    _add_log(batch, record)
                except Malformed as fault:
                    batch.invalid.append(str(fault))


def _add_log(batch: Batch, record: _Place) -> None:
    times = (record.field("timeUnixNano"), record.field("observedTimeUnixNano"))
    event = gen_ai_event(
        record.field("eventName").text(),
        next((time.integer() for time in times if time.integer() in VALID_TIMES), 0),
        _attributes(record.field("attributes")),
        _value(record.field("body"), 0),
    )
    batch.add_log(_id(record.field("traceId"), 16), _id(record.field("spanId"), 8), event)


def _groups(entry: _Place) -> _Place:
    """While OTLP was renaming this field, some writers gave both, the new one perhaps empty."""
    groups = entry.field("scopeSpans")
    return groups if groups.value else entry.field("instrumentationLibrarySpans")


def _saved_entries(document: _Place) -> list[_Place]:
    """The spans of each resource."""
    # Jaeger wraps a document in `result`, and Tempo in `trace`.
    if isinstance((inner := document.field("result", "trace")).value, dict):
        document = inner
    if (entries := document.field("resourceSpans", "batches")).value is not None:
        return entries.items()
    if _groups(document).value:
        return [document]
    # The Collector writes logs and metrics into the same file, and an empty batch as {}.
    if document.value == {} or document.field("resourceLogs", "resourceMetrics").value is not None:
        return []
    document.fail(_NOT_OTLP)


def _span(span: _Place, resource: Attributes, scope: str) -> Span:
    kind = KINDS[span.field("kind").choice(KINDS, "span_kind_")]
    span_id = _required_id(span.field("spanId", "spanID"), 8)
    parent = span.field("parentSpanId", "parentSpanID")
    if (parent_id := _id(parent, 8)) == span_id:
        parent.refuse("another span's ID")
    flags = span.field("flags").integer()
    start, status = _time(span.field("startTimeUnixNano")), span.field("status")
    return Span(
        trace_id=_required_id(span.field("traceId", "traceID"), 16),
        span_id=span_id,
        parent_span_id=parent_id,
        may_be_root=parent_id is None or has_remote_parent(flags, kind),
        name=span.field("name").text(),
        kind=kind,
        start=start,
        end=_time(span.field("endTimeUnixNano")),
        status=STATUSES[status.field("code").choice(STATUSES, "status_code_")],
        status_message=status.field("message").text(),
        attributes=_attributes(span.field("attributes")),
        dropped_attributes=span.field("droppedAttributesCount").integer(),
        events=[_event(event, start) for event in span.field("events").items()],
        links=[_link(link) for link in span.field("links").items()],
        resource=resource,
        scope=scope,
    )


def _event(event: _Place, span_start: int) -> Event:
    time = event.field("timeUnixNano")
    return Event(
        event.field("name").text(),
        _time(time) if time.integer() else span_start,
        _attributes(event.field("attributes")),
    )


def _link(link: _Place) -> dict[str, Any]:
    return {
        "trace_id": _id(link.field("traceId", "traceID"), 16),
        "span_id": _id(link.field("spanId", "spanID"), 8),
        "attributes": _attributes(link.field("attributes")),
    }


def _time(place: _Place) -> int:
    if (nanoseconds := place.integer()) not in VALID_TIMES:
        place.refuse(A_TIME)
    return nanoseconds


def _required_id(place: _Place, size: int) -> str:
    return _id(place, size) or place.refuse(an_id(size))


def _id(place: _Place, size: int) -> str | None:
    """Hex as OTLP says, or base64 as protobuf's own JSON has it. All zeros mean none."""
    if not (given := place.text()):
        return None
    # Some back ends drop leading zeros. With capitals, so short an ID is unpadded base64.
    if match := _HEX.fullmatch(given.lower() if len(given) % 16 == 0 else given):
        digits = match[1].zfill(size * 2)
    else:
        digits = ""
        with suppress(ValueError):
            padded = given + "=" * (-len(given) % 4)
            digits = base64.b64decode(padded, altchars="-_", validate=True).hex()
    if len(digits) != size * 2:
        place.refuse(f"{size} bytes in hex or base64")
    return digits if digits.strip("0") else None


def _attributes(place: _Place, depth: int = 0) -> Attributes:
    if isinstance(place.value, dict):  # a back end has unpacked them
        return place.value
    attributes = {}
    for pair in place.items():
        match pair.value:
            case {"key": str(key), "value": {"stringValue": str(text)}}:  # most are, so be quick
                attributes[key] = text
            case _:
                attributes[pair.field("key").text()] = _value(pair.field("value"), depth)
    return attributes


def _value(place: _Place, depth: int) -> Any:
    if not isinstance(place.value, dict) or not place.value:
        return None if place.value == {} else place.value
    if depth > _MAX_DEPTH:
        place.fail(f"is nested more than {_MAX_DEPTH} levels deep.")
    if (found := place.field("stringValue", "boolValue", "bytesValue")).value is not None:
        return found.value
    if (found := place.field("intValue")).value is not None:
        return found.integer()
    if (found := place.field("doubleValue")).value is not None:
        try:
            return float(found.value)
        except (TypeError, ValueError, OverflowError):
            found.refuse("a number")
    if (found := place.field("arrayValue")).value is not None:
        return [_value(item, depth + 1) for item in found.field("values").items()]
    if (found := place.field("kvlistValue")).value is not None:
        return _attributes(found.field("values"), depth + 1)
    return place.value

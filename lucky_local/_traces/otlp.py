"""Spans from OTLP JSON, as the specification, protobuf libraries and back ends each write it."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any, NoReturn

from lucky_local._readers import json_stream
from lucky_local._readers.text import FilePath, open_text
from lucky_local._traces.model import Attributes, Event, Span, Status
from lucky_schema.errors import InvalidInput

_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
_STATUSES: tuple[Status, ...] = ("unset", "ok", "error")
_KNOWS_IF_REMOTE, _IS_REMOTE = 0x100, 0x200
_HEX = re.compile("(?:0x)?([0-9a-f]+)")
_WHOLE = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE]\+?[0-9]{1,2})?")
_EARLIEST = 10**17  # in 1973; a count of seconds, milliseconds or microseconds stays below it
_DEEPEST_VALUE = 60
_NOT_OTLP = (
    "has no resourceSpans, so it is not OTLP trace data. Save the trace as OTLP JSON, for "
    "example with the Collector's file exporter."
)


def read_spans(path: FilePath) -> Iterator[Span]:
    """From one document, a list of them, or one a line."""
    is_empty = True
    with open_text(path, advice="It must be OTLP JSON: not protobuf, and not compressed.") as text:
        for line, document in json_stream.entries(text):
            try:
                for span in _spans(_Place(document)):
                    is_empty = False
                    yield span
            except _Malformed as fault:
                raise text.fault(line, str(fault)) from None
    if is_empty:
        raise InvalidInput(f"{path} holds no spans.", "path")


class _Malformed(Exception):
    pass


class _Place:
    """A value that knows its path in the document. A missing field has the value None."""

    __slots__ = ("_outer", "_step", "value")

    def __init__(self, value: Any, outer: "_Place | None" = None, step: str | int = "") -> None:
        self.value, self._outer, self._step = value, outer, step

    def __str__(self) -> str:
        step = f"[{self._step}]" if isinstance(self._step, int) else f".{self._step}"
        return f"{self._outer}{step}".removeprefix(".") if self._outer else ""

    def fail(self, cause: str) -> NoReturn:
        raise _Malformed(f"{str(self) or 'the value here'} {cause}")

    def refuse(self, wanted: str) -> NoReturn:
        got = "is missing" if self.value is None else f"is {self.value!r:.60}"
        self.fail(f"{got}, but must be {wanted}.")

    def field(self, *names: str) -> "_Place":
        """The first that is there, in camel or in snake case."""
        if not isinstance(self.value, dict | None):
            self.refuse("an object")
        members = self.value or {}
        for spelling in _spellings(names):
            if members.get(spelling) is not None:
                return _Place(members[spelling], self, spelling)
        return _Place(None, self, names[0])

    def items(self) -> list["_Place"]:
        if not isinstance(self.value, list | None):
            self.refuse("a list")
        return [_Place(item, self, index) for index, item in enumerate(self.value or ())]

    def text(self) -> str:
        if not isinstance(self.value, str | None):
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


def _spans(document: _Place) -> Iterator[Span]:
    for batch in _batches(document):
        resource = _attributes(batch.field("resource").field("attributes"))
        for group in _groups(batch).items():
            scope = group.field("scope", "instrumentationLibrary")
            name = f"{scope.field('name').text()} {scope.field('version').text()}".strip()
            for span in group.field("spans").items():
                yield _span(span, resource, name)


def _groups(batch: _Place) -> _Place:
    """While the name was changing, some writers gave both, the new one perhaps empty."""
    groups = batch.field("scopeSpans")
    return groups if groups.value else batch.field("instrumentationLibrarySpans")


def _batches(document: _Place) -> list[_Place]:
    # Jaeger wraps a document in `result`, and Tempo in `trace`.
    if isinstance((inner := document.field("result", "trace")).value, dict):
        document = inner
    if (batches := document.field("resourceSpans", "batches")).value is not None:
        return batches.items()
    if _groups(document).value:
        return [document]
    # The Collector writes logs and metrics into the same file, and an empty batch as {}.
    if document.value == {} or document.field("resourceLogs", "resourceMetrics").value is not None:
        return []
    document.fail(_NOT_OTLP)


def _span(span: _Place, resource: Attributes, scope: str) -> Span:
    kind = _KINDS[span.field("kind").choice(_KINDS, "span_kind_")]
    span_id = _required_id(span.field("spanId", "spanID"), 8)
    parent = span.field("parentSpanId", "parentSpanID")
    if (parent_id := _id(parent, 8)) == span_id:
        parent.refuse("another span's ID")
    flags = span.field("flags").integer()
    # Without the flags, only a span's kind says that another process called it.
    is_remote = flags & _IS_REMOTE if flags & _KNOWS_IF_REMOTE else kind in ("server", "consumer")
    start, status = _time(span.field("startTimeUnixNano")), span.field("status")
    return Span(
        trace_id=_required_id(span.field("traceId", "traceID"), 16),
        span_id=span_id,
        parent_span_id=parent_id,
        may_be_root=parent_id is None or bool(is_remote),
        name=span.field("name").text(),
        kind=kind,
        start=start,
        end=_time(span.field("endTimeUnixNano")),
        status=_STATUSES[status.field("code").choice(_STATUSES, "status_code_")],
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
    if not _EARLIEST <= (nanoseconds := place.integer()) < 2**64:
        place.refuse("a time in nanoseconds since 1970, which has 19 digits")
    return nanoseconds


def _required_id(place: _Place, size: int) -> str:
    return _id(place, size) or place.refuse(f"an ID of {size} bytes that are not all zero")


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
    return {p.field("key").text(): _value(p.field("value"), depth) for p in place.items()}


def _value(place: _Place, depth: int) -> Any:
    if not isinstance(place.value, dict) or not place.value:
        return None if place.value == {} else place.value
    if depth > _DEEPEST_VALUE:
        place.fail(f"is nested more than {_DEEPEST_VALUE} levels deep.")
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

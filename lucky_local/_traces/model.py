"""A span, wherever it came from, and the IDs of its rows.

Files and servers hold these IDs, so their derivation must never change.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal
from uuid import UUID

from lucky_schema.ids import derived_id

Attributes = dict[str, Any]
Status = Literal["unset", "ok", "error"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Event:
    name: str
    time: int
    attributes: Attributes


@dataclass(frozen=True)
class Span:
    """IDs are lower-case hex, and times are nanoseconds since 1970."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    may_be_root: bool
    """It has no parent, or one in another process that may never be recorded here."""
    name: str
    kind: str
    start: int
    end: int
    status: Status
    status_message: str
    attributes: Attributes
    dropped_attributes: int
    events: list[Event]
    links: list[dict[str, Any]]
    resource: Attributes
    scope: str

    @cached_property
    def node_invocation_id(self) -> str:
        return derived_id("span", self.trace_id, self.span_id)

    @cached_property
    def parent_node_invocation_id(self) -> str | None:
        return self.parent_span_id and derived_id("span", self.trace_id, self.parent_span_id)

    @property
    def wf_invocation_id(self) -> str:
        return str(UUID(self.trace_id))

    def __str__(self) -> str:
        return f"span {self.name[:60]!r} ({self.span_id}) of trace {self.trace_id}"


def moment(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def children_first(spans: list[Span]) -> list[Span]:
    """In the order in which they ended, and each after its children whatever the clocks say."""
    by_end = sorted(spans, key=lambda span: (span.end, -span.start, span.trace_id, span.span_id))
    children: dict[tuple[str, str | None], list[Span]] = {}
    for span in reversed(by_end):
        children.setdefault((span.trace_id, span.parent_span_id), []).append(span)
    ordered: list[Span] = []
    seen: set[tuple[str, str]] = set()
    stack = [(span, False) for span in reversed(by_end)]
    while stack:
        span, children_done = stack.pop()
        if children_done:
            ordered.append(span)
        elif (key := (span.trace_id, span.span_id)) not in seen:
            seen.add(key)
            stack += [(span, True), *((child, False) for child in children.get(key, ()))]
    return ordered


def root_of(spans: list[Span]) -> Span | None:
    """The span of one trace whose end is the end of the invocation."""
    present = {span.span_id for span in spans}
    tops = [span for span in spans if span.may_be_root and span.parent_span_id not in present]
    return max(tops, key=lambda s: (s.parent_span_id is None, s.end, s.span_id), default=None)

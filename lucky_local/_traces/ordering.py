"""Puts the spans of a batch in the order in which they are written."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import pairwise

from lucky_local._traces.prepared import PreparedSpan

_Links = Mapping[str, list[PreparedSpan]]


def in_causal_order(spans: list[PreparedSpan]) -> list[PreparedSpan]:
    """In the order in which they ended, and each after its children whatever the clocks say.

    Where times are equal, a span comes after those whose results it uses. What that leaves open
    stays in the order in which the spans arrived.
    """
    if len(spans) == 1:
        return spans
    by_time = sorted(spans, key=_times)
    children = _children(by_time)
    ordered = _each_after(by_time, children)
    if not any(_times(one) == _times(other) for one, other in pairwise(by_time)):
        return ordered

    leaves = [span for span in by_time if span.id not in children]
    rank = {span.id: place for place, span in enumerate(_each_after(leaves, _causes(leaves)))}
    for span in ordered:
        if span.id in children:
            rank[span.id] = max(rank.get(child.id, 0) for child in children[span.id])
    by_time.sort(key=lambda span: (_times(span), rank[span.id]))
    return _each_after(by_time, _children(by_time))


def _times(span: PreparedSpan) -> tuple[int, int]:
    return span.span.end, span.span.start


def _children(spans: list[PreparedSpan]) -> _Links:
    children: dict[str, list[PreparedSpan]] = {}
    for span in spans:
        if span.parent_id:
            children.setdefault(span.parent_id, []).append(span)
    return children


def _each_after(spans: list[PreparedSpan], earlier: _Links) -> list[PreparedSpan]:
    """`spans` in their order, except that those in `earlier[span.id]` move before that span."""
    ordered, seen = [], set()
    stack = [(span, False) for span in reversed(spans)]
    while stack:
        span, is_ready = stack.pop()
        if is_ready:
            ordered.append(span)
        elif span.id not in seen:
            seen.add(span.id)
            stack.append((span, True))
            if span.id in earlier:
                stack += [(other, False) for other in reversed(earlier[span.id])]
    return ordered


def _causes(spans: list[PreparedSpan]) -> _Links:
    """For each span, those with the same times whose results it uses."""
    producers: dict[Hashable, PreparedSpan] = {}
    for span in spans:
        for result in _produced(span):
            producers.setdefault((_times(span), result), span)
    return {
        span.id: [
            producers[key] for used in _used(span) if (key := (_times(span), used)) in producers
        ]
        for span in spans
    }


def _produced(span: PreparedSpan) -> Iterator[Hashable]:
    for message in span.outputs:
        yield message.content_id, message.occurrence
        yield from _call_ids(message.payload.get("tool_calls", ()))
    if call_id := span.content.tool_call_id:
        yield "result", call_id


def _used(span: PreparedSpan) -> Iterator[Hashable]:
    for message in span.inputs:
        yield message.content_id, message.occurrence
        yield from _call_ids(message.payload.get("tool_calls", ()))
        if "tool_call_id" in message.payload:
            yield "result", str(message.payload["tool_call_id"])
    if call_id := span.content.tool_call_id:
        yield "call", call_id


def _call_ids(calls: Iterable[object]) -> list[tuple[str, str]]:
    return [("call", str(call["id"])) for call in calls if isinstance(call, dict) and "id" in call]

"""Where each node of an invocation lies on its time axis, in percent."""

from datetime import UTC, datetime
from typing import NamedTuple

from lucky_local import NodeInvocation, Trace, TraceNode, WorkflowInvocation

_THINNEST = 0.8


class Span(NamedTuple):
    step: TraceNode
    left: float
    width: float


class Timeline(NamedTuple):
    spans: list[Span]
    start: datetime
    seconds: float


def timeline(trace: Trace) -> Timeline:
    is_running, present = trace.invocation.status == "running", datetime.now(UTC)

    def end_of(row: WorkflowInvocation | NodeInvocation) -> datetime:
        open_end = present if is_running and row.status == "running" else row.start_time
        return max(row.end_time or open_end, row.start_time)

    rows: list[WorkflowInvocation | NodeInvocation] = [step.node for step in trace.nodes]
    rows.append(trace.invocation)
    start = min(row.start_time for row in rows)
    seconds = (max(map(end_of, rows)) - start).total_seconds()

    def percent(moment: datetime) -> float:
        return 100 * (moment - start).total_seconds() / (seconds or 1)

    spans = []
    for step in trace.nodes:
        left = min(percent(step.node.start_time), 100 - _THINNEST)
        width = max(percent(end_of(step.node)) - left, _THINNEST)
        spans.append(Span(step, round(left, 2), round(width, 2)))
    return Timeline(spans, start, seconds)

"""Spans built by hand, with exact times, and given straight to the recorder."""

import json
from functools import partial

from lucky_local._internal import blocking_database
from lucky_local._traces.group import write_groups
from lucky_local._traces.model import Span
from lucky_local._traces.naming import Naming
from lucky_local._traces.recorder import Recorder
from tests.otel.spans import START, real


def span(number, parent=None, attributes=None, *, at=(1, 2), trace=1, name=None, **fields):
    """`at` is its start and end in seconds."""
    start, end = (START + round(seconds * 1e9) for seconds in at)
    defaults = {"status": "unset", "dropped_attributes": 0, "events": [], "scope": "app"}
    return Span(
        trace_id=f"{trace:032x}",
        span_id=f"{number:016x}",
        parent_span_id=parent and f"{parent:016x}",
        may_be_root=parent is None,
        name=name or f"step {number}",
        kind="internal",
        start=start,
        end=end,
        status_message="",
        attributes=attributes or {},
        links=[],
        resource={"service.name": "shop"},
        **defaults | fields,
    )


def root(attributes=None, **fields):
    return span(1, None, attributes, at=(0, 9), name="agent", **fields)


def record(store, *batches):
    """Returns the warnings."""
    warnings = []
    recorder = Recorder(Naming(), warnings.append)
    for batch in batches:
        blocking_database(real(store)).write(partial(write_groups, groups=recorder.prepare(batch)))
    return warnings


def together(spans):
    return [spans]


def one_by_one(spans):
    return [[each] for each in spans]


def only_trace(store):
    [invocation] = store.list_invocations()
    return store.trace(invocation.wf_invocation_id)


def message(role, *parts):
    parts = [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]
    return {"role": role, "parts": parts}


def call(call_id, city="Oslo"):
    return {"type": "tool_call", "id": call_id, "name": "weather", "arguments": {"city": city}}


def result(call_id, text):
    return {"type": "tool_call_response", "id": call_id, "response": text}


def exchange(inputs, *outputs):
    return {
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps(outputs),
    }

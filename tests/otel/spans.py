"""Spans for tests, as OTLP JSON and from the SDK."""

import base64
import json
import re
from contextlib import contextmanager
from uuid import UUID

from google.protobuf import json_format
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from lucky_local.otel import LuckySpanExporter

TRACE = "0af7651916cd43dd8448eb211c80319c"
INVOCATION = str(UUID(TRACE))
START = 1_750_000_000 * 10**9


def batched(exporter):
    """Exports only when it is flushed, so that no test depends on its timer."""
    return BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000)


PROCESSORS = [SimpleSpanProcessor, batched]


def real(store):
    """The store itself, where the fixture has wrapped an async one."""
    return getattr(store, "_target", store)


def provider_for(processor, resource=None):
    provider = TracerProvider(resource=Resource(resource or {"service.name": "shop"}))
    provider.add_span_processor(processor)
    return provider


@contextmanager
def tracing(store, processor=SimpleSpanProcessor, resource=None, **naming):
    """A tracer whose spans are all recorded once the block has ended."""
    provider = provider_for(processor(LuckySpanExporter(real(store), **naming)), resource)
    try:
        yield provider.get_tracer("tests", "1.0")
    finally:
        provider.shutdown()


def captured(run):
    """The spans of `run(tracer)`, in the order in which they ended."""
    memory = InMemorySpanExporter()
    run(provider_for(SimpleSpanProcessor(memory)).get_tracer("tests"))
    return list(memory.get_finished_spans())


def export(store, *batches):
    exporter = LuckySpanExporter(real(store))
    results = [exporter.export(batch) for batch in batches]
    exporter.shutdown()
    return results


def leaf(tracer, name, attributes=None):
    tracer.start_span(name, attributes=attributes).end()


def chat(inputs, output):
    """OpenInference attributes for `(role, text)` pairs and an answer."""
    attributes = {}
    for side, messages in (("input", inputs), ("output", [("assistant", output)])):
        for place, (role, text) in enumerate(messages):
            attributes[f"llm.{side}_messages.{place}.message.role"] = role
            attributes[f"llm.{side}_messages.{place}.message.content"] = text
    return attributes


def nodes_of(store, wf_invocation_id=None):
    return {node.node_id: node for node in store.nodes.list_invocations(wf_invocation_id)}


def said(store):
    [invocation] = store.list_invocations()
    return [(m.role, m.payload) for m in store.messages.history(invocation.wf_invocation_id)]


def pairs(attributes):
    kinds = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
    return [
        {"key": key, "value": {kinds[type(value)]: str(value) if type(value) is int else value}}
        for key, value in attributes.items()
    ]


def otlp_span(number, parent=None, name=None, attributes=None, **fields):
    """The higher its number, the later it starts and the sooner it ends."""
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name or f"step {number}",
        "kind": 1,
        "startTimeUnixNano": str(START + number * 1000),
        "endTimeUnixNano": str(START + 10**9 - number * 1000),
        "attributes": pairs(attributes or {}),
        "status": {},
    } | fields


def document(*spans):
    resource = {"attributes": pairs({"service.name": "shop"})}
    scoped = {"scope": {"name": "tests"}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def save(path, value):
    path.write_text(value if isinstance(value, str) else json.dumps(value), encoding="utf-8")
    return path


def any_value(value):
    if isinstance(value, dict):
        members = [{"key": key, "value": any_value(item)} for key, item in value.items()]
        return {"kvlistValue": {"values": members}}
    return pairs({"": value})[0]["value"]


def log_record(span_number, name, body, tick):
    return {
        "traceId": TRACE,
        "spanId": f"{span_number:016x}",
        "timeUnixNano": str(START + 10**6 * tick),
        "eventName": name,
        "body": any_value(body),
    }


def log_document(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(records)}]}]}


def protobuf(otlp_json):
    """The same document in the binary encoding."""

    def in_base64(match):
        return match[1] + base64.b64encode(bytes.fromhex(match[2])).decode()

    text = re.sub(r'(Id": ")([0-9a-f]+)', in_base64, json.dumps(otlp_json))
    message = LogsData() if "resourceLogs" in otlp_json else TracesData()
    return json_format.Parse(text, message).SerializeToString()

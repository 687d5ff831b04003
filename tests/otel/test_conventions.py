"""Messages, models, tokens and cost in each convention."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace.export import SpanExportResult

import lucky_local
from tests.otel.spans import captured, chat, export, leaf, nodes_of, said, tracing

CALL = {"id": "c1", "name": "stock", "arguments": {"item": "tea"}}
CONVERSATION = [
    ("system", {"text": "Be brief."}),
    ("user", {"text": "Any tea?"}),
    ("assistant", {"tool_calls": [CALL]}),
    ("tool", {"text": "3 tins", "tool_call_id": "c1"}),
    ("assistant", {"text": "Yes."}),
]
ARGUMENTS = json.dumps(CALL["arguments"])
OPENAI_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "stock", "arguments": ARGUMENTS},
}
OPENAI = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Any tea?"}]},
    {"role": "assistant", "content": None, "tool_calls": [OPENAI_CALL]},
    {"role": "tool", "content": "3 tins", "tool_call_id": "c1"},
]
GEN_AI = {
    "gen_ai.system_instructions": [{"type": "text", "content": "Be brief."}],
    "gen_ai.input.messages": [
        {"role": "user", "parts": [{"type": "text", "content": "Any tea?"}]},
        {"role": "assistant", "parts": [{"type": "tool_call", **CALL}]},
        {
            "role": "tool",
            "parts": [{"type": "tool_call_response", "id": "c1", "response": "3 tins"}],
        },
    ],
    "gen_ai.output.messages": [
        {"role": "assistant", "parts": [{"type": "text", "content": "Yes."}]}
    ],
}
GEN_AI_TEXT = {name: json.dumps(value) for name, value in GEN_AI.items()}
OPENINFERENCE = {
    f"llm.{name}": value
    for name, value in {
        "input_messages.0.message.role": "system",
        "input_messages.0.message.content": "Be brief.",
        "input_messages.1.message.role": "human",
        "input_messages.1.message.contents.0.message_content.type": "text",
        "input_messages.1.message.contents.0.message_content.text": "Any tea?",
        "input_messages.10.message.role": "tool",
        "input_messages.10.message.content": "3 tins",
        "input_messages.10.message.tool_call_id": "c1",
        "input_messages.2.message.role": "assistant",
        "input_messages.2.message.tool_calls.0.tool_call.id": "c1",
        "input_messages.2.message.tool_calls.0.tool_call.function.name": "stock",
        "input_messages.2.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
        "output_messages.0.message.role": "model",
        "output_messages.0.message.content": "Yes.",
    }.items()
}
INDEXED = {
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": "Be brief.",
    "gen_ai.prompt.1.content": "Any tea?",
    "gen_ai.prompt.2.role": "assistant",
    "gen_ai.prompt.2.tool_calls.0.id": "c1",
    "gen_ai.prompt.2.tool_calls.0.name": "stock",
    "gen_ai.prompt.2.tool_calls.0.arguments": ARGUMENTS,
    "gen_ai.prompt.3.role": "tool",
    "gen_ai.prompt.3.content": "3 tins",
    "gen_ai.prompt.3.tool_call_id": "c1",
    "gen_ai.completion.0.content": "Yes.",
}
EVENTS = [
    ("gen_ai.system.message", {"content": "Be brief.", "gen_ai.system": "openai"}),
    ("gen_ai.user.message", {"gen_ai.event.content": '{"content": "Any tea?"}'}),
    ("gen_ai.assistant.message", {"tool_calls": json.dumps([OPENAI_CALL])}),
    ("gen_ai.tool.message", {"content": "3 tins", "id": "c1"}),
    ("gen_ai.choice", {"gen_ai.event.content": '{"message": {"content": "Yes."}}'}),
]
CONTENT_EVENTS = [
    ("gen_ai.content.prompt", {"gen_ai.prompt": json.dumps(OPENAI)}),
    ("gen_ai.content.completion", {"gen_ai.completion": "Yes."}),
]


def record(store, attributes, events=()):
    with tracing(store) as tracer, tracer.start_as_current_span("call") as span:
        span.set_attributes(attributes)
        for event in events:
            span.add_event(*event)
    return nodes_of(store)["call"]


@pytest.mark.parametrize(
    ("attributes", "events"),
    [
        pytest.param(OPENINFERENCE, [], id="openinference"),
        pytest.param(GEN_AI_TEXT, [], id="gen_ai as JSON text"),
        pytest.param(GEN_AI, [], id="gen_ai structured"),
        pytest.param(
            {}, [("gen_ai.client.inference.operation.details", GEN_AI_TEXT)], id="details"
        ),
        pytest.param(INDEXED, [], id="indexed"),
        pytest.param({}, EVENTS, id="message events"),
        pytest.param({}, CONTENT_EVENTS, id="content events"),
    ],
)
def test_each_convention_gives_the_same_messages(file_store, attributes, events):
    node = record(file_store, attributes | {"gen_ai.prompt.name": "clerk"}, events)
    assert said(file_store) == CONVERSATION
    assert node.output == {"text": "Yes."}
    assert node.metadata_["attributes"] == {"gen_ai.prompt.name": "clerk"}
    assert "events" not in node.metadata_


def test_a_span_in_two_conventions_is_counted_once(file_store):
    both = {"llm.token_count.prompt": 5, "gen_ai.usage.input_tokens": 5}
    node = record(file_store, OPENINFERENCE | INDEXED | both)
    assert said(file_store) == CONVERSATION
    assert node.metadata_["usage"] == {"input_tokens": 5}


@pytest.mark.parametrize(
    "attributes",
    [
        {"llm.prompts": ["42"], "llm.choices.0.completion.text": "43"},
        {"llm.prompts.0.prompt.text": "42", "llm.choices.0.completion.text": "43"},
        {"gen_ai.prompt": "42", "gen_ai.completion": "43"},
    ],
)
def test_a_plain_prompt_and_its_completion_are_messages(file_store, attributes):
    record(file_store, attributes)
    assert said(file_store) == [("user", {"text": "42"}), ("assistant", {"text": "43"})]


def test_images_and_unknown_roles_are_kept(file_store):
    image = {"type": "uri", "modality": "image", "uri": "https://example.com/a.png"}
    message = {"role": "critic", "parts": [{"type": "text", "content": "Look."}, image]}
    record(file_store, {"gen_ai.input.messages": json.dumps([message])})
    assert said(file_store) == [("user", {"text": "Look.", "parts": [image], "role": "critic"})]


@pytest.mark.parametrize(
    ("attributes", "cost"),
    [
        ({"llm.cost.total": 0.75, "llm.cost.prompt": 0.5, "llm.cost.completion": 0.25}, 0.75),
        ({"llm.cost.prompt": 0.5, "llm.cost.completion": 0.25}, 0.75),
        ({"gen_ai.usage.cost": "0.75"}, 0.75),
        ({"gen_ai.usage.input_cost": 0.5, "gen_ai.usage.output_cost": 0.25}, 0.75),
        ({"llm.cost.total": -1.0}, 0),
        ({"llm.model_name": "gpt-4o", "llm.token_count.prompt": 1000}, 0.0025),
    ],
)
def test_cost_is_what_was_reported_or_else_an_estimate(file_store, attributes, cost):
    assert record(file_store, attributes).usd_cost == cost


@pytest.mark.parametrize(
    "names",
    [
        ("llm.model_name", "llm.token_count.prompt", "llm.token_count.completion"),
        ("gen_ai.response.model", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
        ("gen_ai.request.model", "gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ],
)
def test_the_model_that_answered_and_its_tokens(file_store, names):
    reported = dict(zip(names, ("m-2025", 7, 0), strict=True))
    node = record(file_store, {"gen_ai.request.model": "m"} | reported)
    assert (node.model, node.metadata_["usage"]) == (
        "m-2025",
        {"input_tokens": 7, "output_tokens": 0},
    )


def figures(cost, tokens):
    return {"llm.cost.total": cost, "llm.token_count.prompt": tokens}


def with_totals(tracer):
    with tracer.start_as_current_span("agent", attributes=figures(0.3, 35)):
        with (
            tracer.start_as_current_span("plain"),
            tracer.start_as_current_span("framework", attributes=figures(0.1, 10)),
        ):
            leaf(tracer, "client", figures(0.1, 10))
        leaf(tracer, "second", figures(0.2, 20))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_span_counts_only_what_the_spans_inside_it_do_not(file_store, size):
    spans = captured(with_totals)
    export(file_store, *(spans[at : at + size] for at in range(0, len(spans), size)))
    nodes = nodes_of(file_store)
    del nodes["plain"]
    assert {k: (n.usd_cost, n.metadata_["usage"]["input_tokens"]) for k, n in nodes.items()} == {
        "agent": (0, 5),
        "framework": (0, 0),
        "client": (0.1, 10),
        "second": (0.2, 20),
    }
    assert nodes["agent"].metadata_["attributes"] == figures(0.3, 35)
    assert file_store.list_invocations()[0].usd_cost == pytest.approx(0.3)


def test_totals_that_are_delivered_first_are_not_counted_again(file_store):
    export(file_store, *([span] for span in captured(with_totals)[::-1]))
    assert file_store.nodes.total_cost() == 0.3


def test_one_call_traced_twice_answers_once_but_two_calls_answer_twice(file_store):
    call = chat([("user", "Toss a coin.")], "Heads")
    with tracing(file_store) as tracer, tracer.start_as_current_span("root"):
        with tracer.start_as_current_span("framework", attributes=call):
            leaf(tracer, "client", call)
        leaf(tracer, "again", call)
    assert [payload["text"] for _, payload in said(file_store)] == ["Toss a coin.", *["Heads"] * 2]


def test_what_is_said_twice_in_a_conversation_is_stored_twice(file_store):
    with tracing(file_store) as tracer, tracer.start_as_current_span("root"):
        leaf(tracer, "one", chat([("user", "Go on")], "Ok"))
        leaf(tracer, "two", chat([("user", "Go on"), ("assistant", "Ok"), ("user", "Go on")], "Ok"))
    assert [payload["text"] for _, payload in said(file_store)] == ["Go on", "Ok"] * 2


WORDS = st.sampled_from(
    [
        *("0", "1", "message", "role", "content", "contents", "parts", "type", "text"),
        *("tool_calls", "tool_call", "tool_call_response", "function", "function_call_name"),
    ]
)
VALUES = st.recursive(
    st.none() | st.floats() | st.integers(-5, 5) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=10,
)
KEYS = st.builds(
    lambda first, rest: ".".join([first, *rest]),
    st.sampled_from([*GEN_AI, "llm.input_messages.0", "gen_ai.prompt", "llm.prompts", "message"]),
    st.lists(WORDS, max_size=3),
)


@given(st.dictionaries(KEYS, VALUES | VALUES.map(json.dumps), max_size=6))
def test_attributes_of_any_shape_are_recorded(attributes):
    def run(tracer):
        with tracer.start_as_current_span("call", attributes=attributes) as span:
            span.add_event("gen_ai.choice", attributes)

    with lucky_local.open(":memory:") as store:
        assert export(store, captured(run)) == [SpanExportResult.SUCCESS]
        assert list(nodes_of(store)) == ["call"]

"""Messages, inputs, outputs, order and outcomes, from spans as real programs send them."""

import json
from itertools import permutations
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import lucky_local
from lucky_local._internal import blocking_database
from lucky_local._traces.model import log_event
from lucky_local._traces.naming import Naming
from lucky_local._traces.recorder import Recorder
from lucky_local.otel import LuckySpanExporter
from lucky_schema.ids import derived_id
from tests.otel.recording import (
    call,
    exchange,
    message,
    one_by_one,
    only_trace,
    record,
    result,
    root,
    span,
    together,
)
from tests.otel.spans import nodes_of, provider_for, said

QUESTION, ANSWER = message("user", "Weather?"), message("assistant", "Snow, and fog.")
OSLO, LIMA = call("c1"), call("c2", "Lima")
SNOW, FOG = message("tool", result("c1", "snow")), message("tool", result("c2", "fog"))


def last_first(spans):
    return one_by_one(spans[::-1])


def asked(*parts):
    return message("assistant", *parts)


def call_ids(store):
    return sorted(c["id"] for _, payload in said(store) for c in payload.get("tool_calls", ()))


@pytest.mark.parametrize("deliver", [together, one_by_one, last_first])
@pytest.mark.parametrize(
    ("answer", "history"),
    [
        ([asked(OSLO, LIMA)], [asked(OSLO), asked(LIMA), SNOW, FOG]),
        ([asked(OSLO, LIMA)], [asked(OSLO), SNOW, asked(LIMA), FOG]),
        ([asked("Wait.", OSLO, LIMA)], [asked("Wait."), asked(OSLO), asked(LIMA), SNOW, FOG]),
        ([asked(OSLO), asked(LIMA)], [asked(OSLO, LIMA), SNOW, FOG]),
        ([asked(OSLO, LIMA)], [asked(OSLO, LIMA), message("user", *SNOW["parts"], *FOG["parts"])]),
    ],
    ids=["split", "interleaved", "with text", "joined", "results in one message"],
)
def test_parallel_calls_are_stored_once_in_whatever_shape(file_store, deliver, answer, history):
    first = span(2, 1, exchange([QUESTION], *answer))
    second = span(3, 1, exchange([QUESTION, *history], ANSWER), at=(3, 4))
    record(file_store, *deliver([first, second, root()]))
    assert call_ids(file_store) == ["c1", "c2"]
    texts = [payload["text"] for _, payload in said(file_store) if "text" in payload]
    assert len(texts) == len(set(texts))
    if deliver is not last_first:
        roles = [role for role, _ in said(file_store)]
        assert roles == ["user", "assistant", "tool", "tool", "assistant"]
        assert len(nodes_of(file_store)["step 3"].metadata_["input_messages"]) == 4


def test_a_call_that_is_made_again_with_the_same_id_is_stored_again(file_store):
    turn = [asked(OSLO), SNOW]
    spans = [
        span(2 + n, 1, exchange([QUESTION, *turn * n], last), at=(n, n + 0.5))
        for n, last in enumerate((asked(OSLO), asked(OSLO), ANSWER))
    ]
    record(file_store, spans)
    assert [role for role, _ in said(file_store)] == [
        "user",
        *["assistant", "tool"] * 2,
        "assistant",
    ]


@pytest.mark.parametrize("text", ["plain", 'é "quoted"\\\n\x00\x1f\x7f\u2028 😀'])
def test_ids_are_derived_as_in_version_0_1_so_that_its_spans_never_double(file_store, text):
    chat = root(exchange([message("user", text)], asked(text)))
    record(file_store, [chat])
    trace = only_trace(file_store)
    [step] = trace.nodes
    assert step.node.node_invocation_id == derived_id("span", chat.trace_id, chat.span_id)
    contents = [derived_id(role, {"text": text}) for role in ("user", "assistant")]
    assert [each.msg_id for each in step.messages] == [
        derived_id("message", chat.wf_invocation_id, content, 1) for content in contents
    ]


def test_a_tool_result_is_stored_once_though_only_one_span_gives_its_name(file_store):
    snow = {"role": "tool", "content": "snow", "tool_call_id": "c1"}
    client = span(3, 2, exchange([snow], ANSWER))
    record(file_store, [client], [span(2, 1, exchange([snow | {"name": "weather"}], ANSWER))])
    assert [role for role, _ in said(file_store)] == ["tool", "assistant"]


@pytest.mark.parametrize("key", ["function_call", "tool_calls.0"])
def test_a_tool_call_in_a_second_convention_is_kept(file_store, key):
    second = {
        f"gen_ai.completion.0.{key}.name": "weather",
        f"gen_ai.completion.0.{key}.arguments": '{"city": "Oslo"}',
    }
    record(file_store, [root(exchange([QUESTION], asked("Let me look.")) | second)])
    calls = [{"name": "weather", "arguments": {"city": "Oslo"}}]
    assert said(file_store)[1] == ("assistant", {"text": "Let me look.", "tool_calls": calls})


def test_text_that_is_given_both_whole_and_in_parts_is_read_once(file_store):
    prefix = "llm.output_messages.0.message.content"
    record(file_store, [root({prefix: "Yes.", f"{prefix}s.0.message_content.text": "Yes."})])
    assert said(file_store) == [("assistant", {"text": "Yes."})]


def test_vercels_messages_and_tools_are_read(file_store):
    tool = {"toolCallId": "c1", "toolName": "weather"}
    question = {"role": "user", "content": [{"type": "text", "text": "Weather?"}]}
    history = [
        question,
        {
            "role": "assistant",
            "content": [{"type": "tool-call", **tool, "input": {"city": "Oslo"}}],
        },
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", **tool, "output": {"type": "text", "value": "snow"}}
            ],
        },
    ]
    first = {
        "ai.prompt.messages": json.dumps([question]),
        "ai.response.toolCalls": json.dumps([tool | {"input": '{"city":"Oslo"}'}]),
    }
    second = {"ai.prompt.messages": json.dumps(history), "ai.response.text": "Snow."}
    outer = {"ai.prompt": '{"prompt": "Weather?"}', "ai.response.text": "Snow."}
    record(file_store, [span(2, 1, first), span(3, 1, second, at=(3, 4)), root(outer)])
    assert said(file_store) == [
        ("user", {"text": "Weather?"}),
        (
            "assistant",
            {"tool_calls": [{"id": "c1", "name": "weather", "arguments": OSLO["arguments"]}]},
        ),
        ("tool", {"text": "snow", "tool_call_id": "c1"}),
        ("assistant", {"text": "Snow."}),
    ]
    assert file_store.list_invocations()[0].workflow_input == {"prompt": "Weather?"}


@pytest.mark.parametrize("deliver", [together, one_by_one])
@pytest.mark.parametrize(
    ("attributes", "given", "made"),
    [
        ({}, {"text": "Weather?"}, {"text": "Snow, and fog."}),
        ({"traceloop.entity.input": '{"a": 1}', "traceloop.entity.output": '"4"'}, {"a": 1}, "4"),
        ({"final_result": "4"}, {"text": "Weather?"}, "4"),
        ({"final_result": '{"sum": 4}'}, {"text": "Weather?"}, {"sum": 4}),
    ],
)
def test_an_invocations_input_and_output(file_store, deliver, attributes, given, made):
    earlier = [message("system", "Be brief."), message("user", "Hi"), asked("Hello")]
    first = span(2, 1, exchange([*earlier, QUESTION], asked("Where?")))
    second = span(3, 1, exchange([message("user", "Oslo")], ANSWER), at=(3, 4))
    record(file_store, *deliver([first, second, root(attributes)]))
    [invocation] = file_store.list_invocations()
    assert (invocation.workflow_input, invocation.workflow_output) == (given, made)


def test_spans_with_equal_times_are_ordered_by_cause_however_they_arrive():
    spans = [
        span(9, 1, exchange([QUESTION], asked(OSLO)), name="ask"),
        span(2, 1, {"gen_ai.tool.call.id": "c1"}, name="tool"),
        span(5, 4, exchange([QUESTION, asked(OSLO), SNOW], ANSWER), name="answer"),
        span(4, 1, name="turn"),
    ]
    for order in permutations(spans):
        with lucky_local.open(":memory:") as store:
            record(store, [*order, root()])
            names = [step.node.node_id for step in only_trace(store).nodes]
            assert names == ["agent", "ask", "tool", "turn", "answer"]
            assert [role for role, _ in said(store)] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.parametrize("deliver", [together, one_by_one])
def test_unrelated_spans_with_equal_times_keep_their_order_in_a_copy(file_store, deliver, tmp_path):
    names = list("abcabdefgh")
    record(file_store, *deliver([span(99 - n, 1, name=name) for n, name in enumerate(names)]))
    file_store.files.export_jsonl(tmp_path / "all.jsonl")
    with lucky_local.open(":memory:") as copy:
        copy.files.import_jsonl(tmp_path / "all.jsonl")
        for store in (file_store, copy):
            assert [step.node.node_id for step in only_trace(store).nodes] == names


def test_only_a_repeat_after_a_failure_is_called_a_retry(file_store, command):
    def tool(number, call_id, at, **fields):
        return span(number, 1, {"gen_ai.tool.call.id": call_id}, at=at, name="tool", **fields)

    def turn(number, at):
        return span(number, 1, {"gen_ai.request.model": "m"}, at=at, name="chat")

    spans = [
        turn(2, (0, 1)),
        tool(3, "fails", (1, 2), status="error"),
        tool(4, "beside it", (1.5, 3)),
        tool(5, "from the same answer", (3, 4)),
        turn(6, (4, 5)),
        tool(7, "again", (5, 6)),
        tool(8, "once more", (6, 7)),
    ]
    record(file_store, [*spans, root()])
    trace = only_trace(file_store)
    assert [place for place, step in enumerate(trace.nodes, 1) if step.retry] == [7]
    printed = command("show", trace.invocation.wf_invocation_id).out
    assert (printed.count("retry"), printed.count("attempt")) == (1, 2)


def test_dropped_attributes_are_announced_once_and_shown(file_store, command):
    spans = [span(number, 1, dropped_attributes=40) for number in (2, 3)]
    [warning] = record(file_store, [*spans, root()])
    assert "dropped 40 attributes" in warning
    printed = command("show", file_store.list_invocations()[0].wf_invocation_id).out
    assert printed.count("[40 attributes dropped]") == 2
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in printed


def test_log_records_after_their_span_add_their_messages_once(file_store):
    def event(name, body):
        return log_event(f"gen_ai.{name}", 1, {"gen_ai.system": "openai"}, body)

    def add(*events):
        recorder = Recorder(Naming(), print)
        return blocking_database(file_store).write(
            lambda db: recorder.add_events(db, chat.trace_id, chat.span_id, list(events))
        )

    chat = root()
    history = [event(f"{role}.message", {"content": "Ok"}) for role in ("assistant", "user")]
    choice = event("choice", {"index": 0, "message": {"role": "assistant", "content": "Ok"}})
    assert add(choice) is None
    record(file_store, [chat])
    assert [add(*history), add(choice), add(*history, choice), add(choice)] == [2, 1, 0, 0]


def test_a_span_that_cannot_be_read_fails_its_own_trace_alone():
    broken = span(1, None, {"gen_ai.request.model": 10**5000})
    bad, good = Recorder(Naming(), print).prepare([broken, root(trace=2)])
    with lucky_local.open(":memory:") as store:
        assert blocking_database(store).write(good).nodes == 1
        with pytest.raises(ValueError, match="digits"):
            blocking_database(store).write(bad)


class State(TypedDict):
    text: str


def graph_of(checkpointer=None, **nodes):
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node)
    return graph.add_edge(START, next(iter(nodes))).compile(checkpointer)


@pytest.fixture
def traced_graphs(file_store):
    provider = provider_for(SimpleSpanProcessor(LuckySpanExporter(file_store)))
    LangChainInstrumentor().instrument(tracer_provider=provider)
    yield
    LangChainInstrumentor().uninstrument()
    provider.shutdown()


@pytest.mark.usefixtures("traced_graphs")
def test_a_graph_that_pauses_has_not_failed_and_its_thread_is_one_conversation(file_store):
    graph = graph_of(InMemorySaver(), approve=lambda state: {"text": interrupt("May I?")})
    config = {"configurable": {"thread_id": "chat-1"}}
    assert "__interrupt__" in graph.invoke({"text": ""}, config)
    assert graph.invoke(Command(resume="yes"), config) == {"text": "yes"}
    assert {(n.status, n.error) for n in file_store.nodes.list_invocations()} == {
        ("completed", None)
    }
    turns = file_store.list_invocations(conversation_id="chat-1")
    assert [turn.status for turn in turns] == ["completed"] * 2


@pytest.mark.usefixtures("traced_graphs")
def test_a_hand_off_to_the_parent_graph_is_no_failure_but_an_error_is(file_store):
    inner = graph_of(hand_off=lambda state: Command(graph=Command.PARENT, goto="boss"))
    with pytest.raises(ZeroDivisionError):
        graph_of(team=inner, boss=lambda state: 1 / 0).invoke({"text": ""})
    nodes = nodes_of(file_store)
    assert [nodes[name].status for name in ("hand_off", "team", "boss")] == [
        *("completed", "completed", "failed")
    ]


@pytest.mark.parametrize("name", ["GraphInterrupt", "langgraph.errors.ParentCommand"])
def test_control_flow_that_an_instrumentor_reports_as_an_error(file_store, name):
    record(file_store, [root({"error.type": name}, status="error")])
    trace = only_trace(file_store)
    for row in (trace.invocation, trace.nodes[0].node):
        assert (row.status, row.extras) == ("completed", {"control_flow": name.split(".")[-1]})

"""Real frameworks under `instrument()`: what is stored equals what the model server saw."""

import os
import subprocess
import sys
from dataclasses import asdict
from types import SimpleNamespace

import pytest

import lucky_local
from tests.model_server import ModelServer, ToolCall
from tests.otel import frameworks

# OpenAI's prices for gpt-4o-mini, in dollars per token.
INPUT, CACHED, OUTPUT = 0.15e-6, 0.075e-6, 0.6e-6
each_framework = pytest.mark.parametrize("name", frameworks.FRAMEWORKS)


def script(messages):
    if len(messages) > 2:
        return "We have both."
    return [ToolCall("count_stock", {"item": item}) for item in ("tea", "rice")]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """One process for all, since importing the frameworks takes most of the time."""
    folder = tmp_path_factory.mktemp("frameworks")
    own = ("LUCKY_", "OTEL_", "LANG", "OPENAI_", "SUPABASE_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it downloads prices
    with ModelServer(script, caching=True) as server:
        done = subprocess.run(
            [sys.executable, frameworks.__file__],
            cwd=folder,
            env=env | server.environment | {"LUCKY_DB": "default.db"},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    with (
        lucky_local.open(folder / "default.db") as default,
        lucky_local.open(folder / "blocks.db") as blocks,
    ):
        yield SimpleNamespace(calls=server.calls, err=done.stderr, default=default, blocks=blocks)


def assert_recorded(store, invocation, calls):
    seen = [*calls[-1].messages, calls[-1].answer]
    assert [
        (
            message.role,
            message.payload.get("text", ""),
            message.payload.get("tool_calls", []),
            message.payload.get("tool_call_id"),
        )
        for message in store.messages.history(invocation.wf_invocation_id)
    ] == [(m.role, m.text, [asdict(call) for call in m.tool_calls], m.tool_call_id) for m in seen]

    nodes = store.nodes.list_invocations(invocation.wf_invocation_id)
    stored = [node.metadata_.get("usage", {}) for node in nodes]
    tokens = {
        "input_tokens": sum(call.input_tokens for call in calls),
        "cache_read_tokens": sum(call.cached_tokens for call in calls),
        "output_tokens": sum(call.output_tokens for call in calls),
    }
    assert {name: sum(usage.get(name, 0) for usage in stored) for name in tokens} == tokens
    given, cached, answered = tokens.values()
    cost = (given - cached) * INPUT + cached * CACHED + answered * OUTPUT
    assert (invocation.status, invocation.usd_cost) == ("completed", pytest.approx(cost))
    assert "unknown" not in [node.cost_status for node in nodes]
    assert sum(node.parent_node_invocation_id is None for node in nodes) == 1


def calls_about(ran, question):
    return [call for call in ran.calls if call.messages[1].text == question]


def invocation_about(store, question):
    [found] = [
        invocation
        for invocation in store.list_invocations(workflow_id="frameworks")
        for message in store.messages.history(invocation.wf_invocation_id)
        if message.payload.get("text") == question
    ]
    return found


@each_framework
def test_a_run_becomes_one_invocation(ran, name):
    invocation = invocation_about(ran.default, f"{name} alone?")
    assert_recorded(ran.default, invocation, calls_about(ran, f"{name} alone?"))
    assert f"{name} alone?" in str(invocation.workflow_input)
    assert "We have both." in str(invocation.workflow_output)


@each_framework
def test_a_run_in_a_thread_pool_joins_the_block_around_it(ran, name):
    invocation = ran.blocks.load_workflow_invocation(name)
    assert_recorded(ran.blocks, invocation, calls_about(ran, f"{name} in a block?"))


def test_a_chat_past_the_sdks_attribute_limit_is_whole(ran):
    assert_recorded(ran.default, invocation_about(ran.default, "long?"), calls_about(ran, "long?"))


def test_nothing_else_is_recorded_and_it_says_what_is_on(ran):
    assert len(ran.default.list_invocations()) == len(frameworks.FRAMEWORKS) + 1
    assert len(ran.blocks.list_invocations()) == len(frameworks.FRAMEWORKS)
    first, *others = ran.err.splitlines()
    assert first.startswith("lucky-local: recording ")
    assert "langchain, openai, openai_agents, pydantic_ai" in first
    assert [line for line in others if "to record more" not in line] == []

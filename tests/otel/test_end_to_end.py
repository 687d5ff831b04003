"""A real LangGraph agent, instrumented by OpenInference, and syncing what was recorded."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from openinference.instrumentation.langchain import LangChainInstrumentor

import lucky_local
from lucky_local.langgraph import LuckySaver
from lucky_local.otel import LuckySpanExporter
from tests.otel.spans import batched, document, leaf, otlp_span, provider_for, save, tracing
from tests.otel.test_import import WHOLE, load

EXAMPLE = Path(__file__).parents[2] / "examples" / "otel_agent.py"
CALL = {"id": "call_1", "name": "count_stock", "arguments": {"item": "tea"}}


@pytest.fixture
def instrumented():
    """Gives the example's agent and the provider that traces it into a store."""
    example, providers = runpy.run_path(str(EXAMPLE)), []

    def instrument(store):
        providers.append(provider_for(batched(LuckySpanExporter(store))))
        LangChainInstrumentor().instrument(tracer_provider=providers[0])
        return example["build_agent"](LuckySaver(store)), providers[0]

    yield instrument
    LangChainInstrumentor().uninstrument()
    providers[0].shutdown()


def turn(question, thread_id):
    return {"messages": [("user", question)]}, {"configurable": {"thread_id": thread_id}}


def test_an_agent_is_recorded_checkpointed_and_synced(server, accounts, laptop, instrumented):
    mine = laptop(accounts[0].settings() | server.settings())
    theirs = laptop(accounts[1].settings() | server.settings())
    agent, provider = instrumented(mine.store)
    agent.invoke(*turn("How much tea?", "visit"))
    provider.force_flush()

    [invocation] = mine.store.list_invocations(workflow_id="shop")
    nodes = mine.store.nodes.list_invocations(invocation.wf_invocation_id)
    history = mine.store.messages.history(invocation.wf_invocation_id)
    assert invocation.status == "completed"
    names = {node.node_invocation_id: node.node_id for node in nodes}
    assert {(node.node_id, names.get(node.parent_node_invocation_id)) for node in nodes} >= {
        ("LangGraph", None),
        ("clerk", "LangGraph"),
        ("ScriptedModel", "clerk"),
        ("count_stock", "tools"),
    }
    assert [node.model for node in nodes if node.model] == ["scripted"] * 2
    assert [(m.role, m.payload.get("text") or m.payload["tool_calls"]) for m in history] == [
        ("user", "How much tea?"),
        ("assistant", [CALL]),
        ("tool", "3"),
        ("assistant", "We have 3."),
    ]

    mine.sync()
    status = mine.store.sync_status()
    assert (status.pending, status.set_aside, status.checkpoints_unsent) == (0, 0, 0)
    theirs.pull()
    theirs.pull(thread_id="visit")
    assert theirs.store.list_invocations() == [invocation]
    assert theirs.store.nodes.list_invocations(invocation.wf_invocation_id) == nodes
    assert theirs.store.messages.history(invocation.wf_invocation_id) == history
    checkpoint = LuckySaver(theirs.store).get({"configurable": {"thread_id": "visit"}})
    assert checkpoint["channel_values"]["messages"][-1].content == "We have 3."


async def test_an_async_agents_turns_in_one_block_are_one_conversation(instrumented):
    async with lucky_local.open_async("lab.db") as store:
        agent, provider = instrumented(store)
        await store.ensure_workflow_exists("qa")
        version = await store.create_workflow_version(workflow_id="qa", dsl={}, commit_message="v")
        async with store.invocation("case", version):
            for item in ("tea", "rice"):
                await agent.ainvoke(*turn(f"How much {item}?", "visit"))
        provider.force_flush()
        assert len(await store.list_invocations()) == 1
        roles = [message.role for message in await store.messages.history("case")]
        assert roles == ["user", "assistant", "tool", "assistant"] * 2


def test_two_laptops_share_a_services_versions_and_a_file_that_both_imported(
    mine, theirs, tmp_path
):
    path = save(tmp_path / "t.json", WHOLE)
    for each in (mine, theirs):
        resource = {"service.name": "shop", "service.version": "1", "host.name": each.path.name}
        for naming in ({}, {"version": "v1"}):
            with tracing(each.store, resource=resource, **naming) as tracer:
                leaf(tracer, "step")
        load(each.store, path)
        each.sync()
        status = each.store.sync_status()
        assert (status.pending, status.set_aside, status.waiting) == (0, 0, 0)
    mine.pull()
    assert (len(mine.store.list_versions()), len(mine.store.list_invocations())) == (3, 5)


def test_a_root_that_comes_after_a_sync_finishes_the_servers_copy(mine, theirs, tmp_path):
    for span in (otlp_span(2, 1, attributes={"llm.cost.total": 0.5}), otlp_span(1)):
        load(mine.store, save(tmp_path / "t.json", document(span)))
        mine.sync()
    theirs.pull()
    [invocation] = theirs.store.list_invocations()
    assert (invocation.status, invocation.usd_cost) == ("completed", 0.5)
    assert mine.store.list_invocations() == [invocation]


def test_the_example_runs():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True)
    assert done.stdout.splitlines()[:2] == ["We have 3.", "We have 12."]
    assert done.stderr.startswith("lucky-local: recording ")
    assert all(line.startswith("lucky-local: ") for line in done.stderr.splitlines())
    with lucky_local.open() as store:
        scored, plain = store.list_invocations(workflow_id="shop")
        assert (scored.score, plain.status) == (1, "completed")
        assert len(store.messages.history(scored.wf_invocation_id)) == 4

"""Spans that start inside a `store.invocation(...)` block."""

import asyncio
import contextvars
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace

import lucky_local
from tests.otel.spans import PROCESSORS, batched, captured, chat, leaf, nodes_of, tracing

either_processor = pytest.mark.parametrize("processor", PROCESSORS)
VERSION = {"workflow_id": "qa", "wf_version_id": "v1", "dsl": {}, "commit_message": "first"}


@pytest.fixture
def lab(file_store):
    file_store.ensure_workflow_exists("qa")
    file_store.create_workflow_version(**VERSION)
    return file_store


@either_processor
def test_they_join_its_invocation_under_the_node_that_is_open(lab, processor):
    with tracing(lab, processor) as tracer, lab.invocation("case", "v1") as run:
        leaf(tracer, "first", chat([("user", "Hi")], "Hello"))
        with run.node("solver"), tracer.start_as_current_span("outer"):
            leaf(tracer, "inner")
        run.output, run.fitness = "mine", 1
    [invocation], nodes = lab.list_invocations(), nodes_of(lab, "case")
    assert (invocation.workflow_output, invocation.score) == ("mine", 1)
    assert nodes["first"].parent_node_invocation_id is None
    assert nodes["outer"].parent_node_invocation_id == nodes["solver"].node_invocation_id
    assert nodes["inner"].parent_node_invocation_id == nodes["outer"].node_invocation_id
    assert len(lab.messages.history("case")) == 2
    assert len(lab.list_versions()) == 1


@either_processor
def test_one_trace_round_many_blocks_gives_each_its_own_spans(lab, processor):
    with tracing(lab, processor) as tracer, tracer.start_as_current_span("suite"):
        for case in ("a", "b"):
            with lab.invocation(case, "v1"):
                leaf(tracer, f"call {case}", chat([("user", "Hi")], "Hello"))
    for case in ("a", "b"):
        [node] = lab.nodes.list_invocations(case)
        assert (node.node_id, node.parent_node_invocation_id) == (f"call {case}", None)
        assert len(lab.messages.history(case)) == 2
    assert len(lab.list_invocations(workflow_id="shop")) == 1


@either_processor
def test_concurrent_threads_each_get_their_own_spans_and_cost(lab, processor):
    together = threading.Barrier(4)

    def work(number):
        with lab.invocation(f"case {number}", "v1"), tracer.start_as_current_span("agent"):
            together.wait()
            leaf(tracer, f"call {number}", {"llm.cost.total": number + 0.5})
            together.wait()

    with tracing(lab, processor) as tracer, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for number in range(4):
        assert set(nodes_of(lab, f"case {number}")) == {"agent", f"call {number}"}
        assert lab.load_workflow_invocation(f"case {number}").usd_cost == number + 0.5


@either_processor
@pytest.mark.parametrize("path", ["lab.db", ":memory:"])
async def test_concurrent_tasks_each_get_their_own_spans_and_cost(path, processor):
    together = asyncio.Barrier(4)

    async def work(number):
        async with store.invocation(f"case {number}", "v1"):
            await together.wait()
            leaf(tracer, f"call {number}", {"llm.cost.total": number + 0.5})
            await together.wait()

    async with lucky_local.open_async(path) as store:
        await store.ensure_workflow_exists("qa")
        await store.create_workflow_version(**VERSION)
        with tracing(store, processor) as tracer:
            await asyncio.gather(*map(work, range(4)))
        for number in range(4):
            [node] = await store.nodes.list_invocations(f"case {number}")
            invocation = await store.load_workflow_invocation(f"case {number}")
            assert (node.node_id, invocation.usd_cost) == (f"call {number}", number + 0.5)


@either_processor
def test_the_cost_of_a_failed_block_inside_a_transaction_includes_them(lab, processor):
    def fail():
        with lab.invocation("case", "v1") as run:
            with run.node("own") as node:
                node.usd_cost = 1
            leaf(tracer, "call", {"llm.cost.total": 0.5})
            raise KeyError("k")

    with tracing(lab, processor) as tracer, lab.transaction(), pytest.raises(KeyError):
        fail()
    assert lab.load_workflow_invocation("case").usd_cost == lab.nodes.total_cost("case") == 1.5


@either_processor
def test_spans_of_an_invocation_that_was_undone_become_their_own(lab, processor):
    def undone():
        with lab.transaction():
            with lab.invocation("case", "v1"):
                leaf(tracer, "call")
            raise KeyError("k")

    with tracing(lab, processor) as tracer, pytest.raises(KeyError):
        undone()
    [invocation] = lab.list_invocations(workflow_id="shop")
    assert list(nodes_of(lab, invocation.wf_invocation_id)) == ["call"]


def test_a_child_in_a_bare_thread_follows_its_parent(lab):
    with tracing(lab, batched) as tracer, lab.invocation("case", "v1"):
        parent = tracer.start_span("parent")
        inside = trace.set_span_in_context(parent)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: tracer.start_span("child", inside).end()).result()
        parent.end()
    assert set(nodes_of(lab, "case")) == {"parent", "child"}


def test_only_the_start_counts_and_a_finished_block_takes_no_new_trace(lab):
    with tracing(lab) as tracer:
        early = tracer.start_span("early")
        with lab.invocation("case", "v1"):
            early.end()
            slow, outliving = tracer.start_span("slow"), contextvars.copy_context()
        slow.end()
        outliving.run(leaf, tracer, "afterwards")
    assert list(nodes_of(lab, "case")) == ["slow"]
    assert len(lab.list_invocations(workflow_id="shop")) == 2


def test_a_block_of_another_file_is_ignored_and_one_of_the_same_file_is_not(lab):
    with (
        lucky_local.open("other.db") as other,
        lucky_local.open("lab.db") as same,
        tracing(other) as elsewhere,
        tracing(same) as here,
        lab.invocation("case", "v1"),
    ):
        leaf(elsewhere, "elsewhere")
        leaf(here, "here")
        assert len(other.list_invocations(workflow_id="shop")) == 1
    assert list(nodes_of(lab, "case")) == ["here"]


def test_other_exporters_get_the_spans_unchanged_and_theirs_are_not_taken(lab):
    with tracing(lab, batched), lab.invocation("case", "v1"):
        [span] = captured(lambda tracer: leaf(tracer, "theirs"))
    assert (span.parent, dict(span.attributes), len(span.context.trace_state)) == (None, {}, 0)
    assert pickle.loads(pickle.dumps(span.context)) == span.context
    assert nodes_of(lab) == {}

"""Blocks in generators, in LangGraph graphs, and around the closing of their store."""

import asyncio
import contextvars
import gc
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

import lucky_local
from lucky_local._recording.current_block import current_block
from lucky_schema.interruptions import was_interrupted
from tests.engine.test_reentry import interrupted
from tests.otel.spans import leaf, tracing
from tests.store_fixtures import start
from tests.support import said, say


def parents(store, wf_invocation_id="x"):
    nodes = store.nodes.list_invocations(wf_invocation_id)
    names = {node.node_invocation_id: node.node_id for node in nodes}
    return sorted((node.node_id, names.get(node.parent_node_invocation_id)) for node in nodes)


def stream(run, name):
    with run.node(name) as node:
        for node.output in "ab":
            with run.node(f"{name} {node.output}"):
                pass
            yield node.output


async def async_stream(run, name):
    async def child(letter):
        async with run.node(f"{name} {letter}"):
            pass

    async with run.node(name) as node:
        for node.output in "ab":
            await asyncio.create_task(child(node.output))
            yield node.output


STREAMS = [
    *[("between", None)] * 2,
    *[("left", None), ("left a", "left"), ("left b", "left")],
    *[("right", None), ("right a", "right"), ("right b", "right")],
]


def test_a_generator_that_is_left_early_completes_with_what_it_had(on_file):
    def answer():
        with on_file.invocation("x", "v1", extras={"seed": 1}) as run:
            run.output = "so far"
            yield from stream(run, "left")

    for _ in answer():
        break
    row, node = on_file.load_workflow_invocation("x"), on_file.nodes.list_invocations("x")[0]
    assert (row.status, row.workflow_output) == ("completed", "so far")
    assert row.extras == {"seed": 1, "stopped_early": True}
    assert (node.status, node.output, node.extras) == ("completed", "a", {"stopped_early": True})


def test_an_async_generator_that_is_dropped_just_before_its_store_closes_does_too(on_file):
    async def answer(store):
        async with store.invocation("x", "v1") as run, run.node("solver") as node:
            node.output = "so far"
            yield

    async def main():
        async with lucky_local.open_async("lab.db") as store:
            async for _ in answer(store):
                break
        return on_file.load_workflow_invocation("x"), *on_file.nodes.list_invocations("x")

    for row in asyncio.run(main()):
        assert (row.status, row.extras) == ("completed", {"stopped_early": True})


def test_generators_that_are_read_in_turn_keep_their_own_nodes(on_file):
    with on_file.invocation("x", "v1") as run:
        for _ in zip(stream(run, "left"), stream(run, "right"), strict=True):
            assert current_block() is run
            with run.node("between"):
                pass
    assert parents(on_file) == STREAMS
    assert current_block() is None


async def test_async_generators_do_too_and_so_do_the_tasks_that_each_side_starts(astore, on_file):
    async def between():
        async with run.node("between"):
            pass

    async with astore.invocation("x", "v1") as run:
        right = async_stream(run, "right")
        async for _ in async_stream(run, "left"):
            await anext(right)
            await asyncio.create_task(between())
        await right.aclose()
    assert parents(on_file) == STREAMS


async def test_a_task_that_feeds_a_generator_stays_in_its_block_between_steps(astore):
    asked, seen = asyncio.Event(), asyncio.Queue()

    async def produce():
        seen.put_nowait(current_block())
        await asked.wait()
        seen.put_nowait(current_block())

    async def relay():
        async with astore.invocation("x", "v1"):
            task = asyncio.create_task(produce())
            yield await seen.get()
            await task

    async for first in relay():
        asked.set()
        assert await seen.get() is first
        assert (first.wf_invocation_id, current_block()) == ("x", None)


@pytest.mark.parametrize("copies_context", [True, False])
def test_spans_follow_generators_that_are_stepped_in_turn_from_other_threads(
    on_file, copies_context
):
    def answer(name, cost):
        with on_file.invocation(name, "v1"):
            for _ in range(2):
                leaf(tracer, "call", {"llm.cost.total": cost})
                yield

    def step(generator):
        next(generator, None)
        assert current_block() is None

    with tracing(on_file) as tracer, ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as two:
        streams = answer("cheap", 0.5), answer("costly", 5)
        for pool in (one, two, one):
            for generator in streams:
                wrapper = [contextvars.copy_context().run] if copies_context else []
                pool.submit(*wrapper, step, generator).result()
    assert [on_file.load_workflow_invocation(name).usd_cost for name in ("cheap", "costly")] == [
        1,
        10,
    ]


def test_the_thread_that_took_a_generators_first_step_is_not_in_its_later_ones(on_file):
    def answer():
        with on_file.invocation("x", "v1"):
            yield
            yield first.submit(current_block).result()

    with ThreadPoolExecutor(1) as first:
        generator = answer()
        first.submit(next, generator).result()
        assert list(generator) == [None]


async def test_a_context_manager_made_of_a_generator_holds_its_block_for_its_user(on_file, astore):
    @contextmanager
    def case():
        with ExitStack() as stack:
            yield stack.enter_context(on_file.invocation("x", "v1"))

    @asynccontextmanager
    async def async_case():
        async with astore.invocation("y", "v1") as run:
            yield run

    def answer():
        with case() as run:
            yield run, current_block()

    for run, inside in answer():
        assert (inside, current_block()) == (run, None)
    async with async_case() as run:
        assert current_block() is run


@pytest.fixture
def fixtures_run(on_file):
    with on_file.invocation("x", "v1") as run:
        yield run


def test_a_pytest_fixture_holds_its_block_for_the_test(fixtures_run):
    assert current_block() is fixtures_run


class State(TypedDict, total=False):
    answer: str


def test_a_langgraph_pause_or_handoff_is_no_failure(on_file):
    def ask(state):
        with run.node("ask"):
            return {"answer": interrupt("Go on?")}

    def hand_off(state):
        with run.node("hand off"):
            inner.invoke({})

    inner = StateGraph(State).add_node("go", lambda _: Command(graph=Command.PARENT, goto="ask"))
    inner = inner.add_edge(START, "go").compile()
    graph = StateGraph(State).add_node(hand_off).add_node(ask).add_edge(START, "hand_off")
    graph, config = graph.compile(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    with on_file.invocation("x", "v1") as run:
        graph.invoke({}, config)
        assert graph.invoke(Command(resume="yes"), config) == {"answer": "yes"}
    assert [(n.node_id, n.status, n.extras) for n in on_file.nodes.list_invocations("x")] == [
        ("hand off", "completed", {"control_flow": "ParentCommand"}),
        ("ask", "completed", {"control_flow": "GraphInterrupt"}),
        ("ask", "completed", None),
    ]


@pytest.mark.posix_only("sends signals")
def test_ctrl_c_around_a_gather_ends_every_running_case_before_the_store_closes(on_file):
    async def case(store, name, slots, inside):
        async with slots, store.invocation(name, "v1") as run, run.node("solver"):
            try:
                if await inside.wait() == 0:
                    os.kill(os.getpid(), signal.SIGINT)
                await asyncio.Future()
            finally:
                await run.message("control", "stopping")

    async def main():
        slots, inside = asyncio.Semaphore(8), asyncio.Barrier(8)
        async with lucky_local.open_async("lab.db") as store:
            await asyncio.gather(*(case(store, f"x{n}", slots, inside) for n in range(40)))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            asyncio.run(main())
    finally:
        signal.signal(signal.SIGINT, before)
    rows = on_file.list_invocations(status="failed") + on_file.nodes.list_invocations()
    assert [was_interrupted(row) for row in rows] == [True] * 16
    assert all(on_file.messages.history(row.wf_invocation_id) for row in rows)


def test_cases_that_outlive_the_store_because_another_raised_are_ended_too(on_file):
    async def case(store, number, inside):
        async with store.invocation(f"x{number}", "v1"):
            await inside.wait()
            await asyncio.sleep(3600 * number)
            raise KeyError

    async def main():
        inside = asyncio.Barrier(3)
        async with lucky_local.open_async("lab.db") as store:
            await asyncio.gather(*(case(store, number, inside) for number in range(3)))

    with pytest.raises(KeyError):
        asyncio.run(main())
    assert len(on_file.list_invocations(status="failed")) == 3


def test_a_thread_that_finishes_after_the_store_closed_keeps_its_answer(on_file):
    inside, closed = threading.Event(), threading.Event()

    def work():
        with store.invocation("x", "v1") as run:
            inside.set()
            closed.wait()
            run.output = "42"

    with ThreadPoolExecutor(1) as pool:
        with lucky_local.open("lab.db") as store:
            done = pool.submit(work)
            inside.wait()
        closed.set()
        done.result()
    assert on_file.load_workflow_invocation("x").workflow_output == "42"


def test_a_coroutine_that_is_discarded_with_its_loop_is_interrupted(on_file):
    async def work():
        store = await lucky_local.open_async("lab.db")
        async with store.invocation("x", "v1"):
            loop.stop()
            await asyncio.Future()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(work())
    loop.run_forever()
    loop.close()
    del task
    gc.collect()
    assert was_interrupted(on_file.load_workflow_invocation("x"))


def test_a_finalizer_and_a_signal_handler_may_write_at_any_line_of_a_blocks_writes(lucky_store):
    store = start(lucky_store)

    def held(name):
        with store.invocation(name, "v1"):
            yield

    def main(name):
        with store.invocation(name, "v1") as run, run.node("solver") as node:
            node.message("user", "main")

    def handler(generator):
        generator.close()
        say(store)

    for at in itertools.count(step=7):
        next(generator := held(f"held {at}"))
        if not interrupted(partial(main, f"main {at}"), partial(handler, generator), at):
            break
        assert store.load_workflow_invocation(f"held {at}").extras == {"stopped_early": True}
        assert store.load_workflow_invocation(f"main {at}").status == "completed"
        assert [node.status for node in store.nodes.list_invocations(f"main {at}")] == ["completed"]
        assert (said(store, f"main {at}"), len(said(store))) == (["main"], at // 7 + 1)
    generator.close()
    assert at > 100

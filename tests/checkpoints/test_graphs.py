"""Real graphs on the saver."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import lucky_local
from lucky_local.langgraph import LuckySaver
from tests.checkpoints.graphs import Log, approval, chat, delta_graph, say, thread

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", ["lab.db", ":memory:"])
async def test_either_store_serves_invoke_and_ainvoke(path):
    async with lucky_local.open_async(path) as awaited:
        with lucky_local.open(path) as blocking:
            for name, store in (("a", awaited), ("b", blocking)):
                saver = LuckySaver(store)
                await chat(saver).ainvoke({"messages": ["one"]}, thread(name))
                assert say(saver, "two", name) == ["one", "two"]


async def test_tasks_and_threads_share_a_saver():
    async with lucky_local.open_async("lab.db") as store:
        saver = LuckySaver(store)
        names = [f"thread {n} " * 20 for n in range(8)]
        await asyncio.gather(*(chat(saver).ainvoke({"messages": [n]}, thread(n)) for n in names))
        with ThreadPoolExecutor(4) as pool:
            said = list(pool.map(lambda name: say(saver, "again", name), names))
    assert said == [[name, "again"] for name in names]


def test_an_interrupted_graph_resumes_in_a_new_process(saver):
    assert approval(saver).invoke({"log": []}, thread())["__interrupt__"][0].value == "Send it?"
    script = """if True:
        import sys, lucky_local
        from langgraph.types import Command
        from lucky_local.langgraph import LuckySaver
        from tests.checkpoints.graphs import approval, thread
        approval(LuckySaver(lucky_local.open(sys.argv[1]))).invoke(Command(resume="yes"), thread())
    """
    subprocess.run([sys.executable, "-c", script, Path("lab.db").resolve()], cwd=ROOT, check=True)
    state = approval(saver).get_state(thread())
    assert (state.values["log"], state.next) == (["drafted " * 100, "yes"], ())


def nested(saver):
    def fan_out(state):
        return [Send("inner", {"log": [letter * 400]}) for letter in "xyz"]

    inner = StateGraph(Log).add_node("ask", lambda state: {"log": [interrupt(state["log"][0][0])]})
    graph = StateGraph(Log).add_node("inner", inner.add_edge(START, "ask").compile())
    return graph.add_conditional_edges(START, fan_out).compile(saver)


def story(graph):
    """A thread's history without its random IDs. A parent is given by its place."""
    states = list(graph.get_state_history(thread()))
    ids = [state.config["configurable"]["checkpoint_id"] for state in states]
    return [
        (
            state.values,
            state.next,
            state.metadata["step"],
            state.metadata.get("source"),
            [(task.name, task.result) for task in state.tasks],
            state.parent_config and ids.index(state.parent_config["configurable"]["checkpoint_id"]),
        )
        for state in states
    ]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_parallel_subgraphs_with_interrupts_go_as_on_langgraphs_own_saver(saver, durability):
    def play(graph):
        asked = graph.invoke({"log": []}, thread(), durability=durability)["__interrupt__"]
        inside = [t.state.values for t in graph.get_state(thread(), subgraphs=True).tasks]
        for question in sorted(asked, key=lambda question: question.value):
            answer = Command(resume={question.id: question.value.upper()})
            last = graph.invoke(answer, thread(), durability=durability)
        return inside, last, story(graph)

    ours = play(nested(saver))
    assert ours == play(nested(InMemorySaver()))
    assert ours[1]["log"][1::2] == ["X", "Y", "Z"]


@pytest.mark.parametrize("snapshot_every", [3, 1000])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_forks_of_delta_channels_replay_in_order(saver, snapshot_every, durability):
    def play(graph):
        for turn in range(3):
            graph.invoke({"log": [turn]}, thread(), durability=durability)
        past = [state for state in graph.get_state_history(thread()) if not state.next][1]
        fork = graph.update_state(past.config, {"log": ["fork"]}, as_node="a")
        return graph.invoke({"log": ["on"]}, fork, durability=durability), story(graph)

    ours = play(delta_graph(saver, snapshot_every))
    assert ours == play(delta_graph(InMemorySaver(), snapshot_every))
    nodes = [name * 300 for name in "abcde"]
    assert ours[0]["log"] == [0, *nodes, 1, *nodes, "fork", "on", *nodes]


def test_edited_and_removed_messages_leave_the_past_as_it_was(saver, file_store):
    for word in ("one ", "two ", "three "):
        say(saver, word * 200)
    graph = chat(saver)
    before = graph.get_state(thread())
    first, second, third, *rest = before.values["messages"]
    edited = HumanMessage("edited", id=third.id)
    graph.update_state(thread(), {"messages": [RemoveMessage(first.id), edited]})
    graph = chat(LuckySaver(file_store))
    assert graph.get_state(thread()).values["messages"] == [second, edited, *rest]
    assert graph.get_state(before.config).values == before.values


def test_a_task_that_fails_and_later_succeeds_shows_no_error(saver):
    failures = [RuntimeError("down")]

    def flaky(state):
        if failures:
            raise failures.pop()
        return {"log": ["up"]}

    graph = StateGraph(Log).add_node(flaky).add_edge(START, "flaky").compile(saver)
    with pytest.raises(RuntimeError):
        graph.invoke({"log": []}, thread())
    assert "down" in graph.get_state(thread()).tasks[0].error
    assert graph.invoke(None, thread()) == {"log": ["up"]}
    tasks = [task for state in graph.get_state_history(thread()) for task in state.tasks]
    assert [(t.error, t.result) for t in tasks if t.name == "flaky"] == [(None, {"log": ["up"]})]


def test_a_finished_task_is_not_run_again_after_two_interrupts(saver):
    calls = []

    @task
    def charge():
        calls.append(1)
        return "charged"

    @entrypoint(checkpointer=saver)
    def order(_):
        return [charge().result(), interrupt("first"), interrupt("second")]

    order.invoke(1, thread())
    order.invoke(Command(resume="a"), thread())
    assert order.invoke(Command(resume="b"), thread()) == ["charged", "a", "b"]
    assert calls == [1]


def test_the_example_continues_its_conversation(tmp_path):
    command = [sys.executable, ROOT / "examples" / "langgraph_chat.py"]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    assert "Send this reply?" in runs[0].stdout
    assert "Sent: " in runs[1].stdout

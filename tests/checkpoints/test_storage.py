"""Storage grows with what changed, and every version comes back as it was put."""

import random
from typing import TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph

import lucky_local
from lucky_local.langgraph import LuckySaver, _translate
from lucky_schema.checkpoints import blobs
from tests.checkpoints.graphs import Log, column, put, thread, values_at


def text(seed, size=1000):
    return random.Random(seed).randbytes(size // 2).hex()


def stored(store):
    sql = "SELECT total(length(data) + length(pieces) + length(sources)) FROM checkpoint_blobs"
    return column(store, sql)[0]


@pytest.fixture
def memory():
    with lucky_local.open(":memory:") as store:
        yield store


CHANGES = {
    "append": lambda items, n: [*items, text(n)],
    "prepend": lambda items, n: [text(n), *items],
    "slide": lambda items, n: [*items[1:], text(n)],
    "edit": lambda items, n: [text(n) if at == n * 7 % 50 else it for at, it in enumerate(items)],
    "rotate": lambda items, n: items[20:] + items[:20],
    "alike": lambda items, n: [*items, "x" * 1000],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", [list, "".join, lambda items: {"nested": {"items": items}}])
def test_a_step_costs_about_what_it_changed(memory, change, shape):
    saver, config, items = LuckySaver(memory), thread(), [text(f"old {n}") for n in range(50)]
    document, versions = text("document", 100_000), []
    for step in range(40):
        items = CHANGES[change](items, step)
        config = put(saver, config, value=shape(items), document=document)
        versions.append((config, {"value": shape(items), "document": document}))
    assert stored(memory) < 100_000 + 50_000 + 40 * 1300
    assert [(config, values_at(LuckySaver(memory), config)) for config, _ in versions] == versions


def test_a_reducers_write_and_the_list_that_it_joins_share_their_bytes(memory):
    graph = StateGraph(Log).add_node("add", lambda state: {"log": [text(len(state["log"]))]})
    graph = graph.add_edge(START, "add").compile(LuckySaver(memory))
    for _ in range(30):
        graph.invoke({"log": []}, thread(), durability="sync")
    assert stored(memory) < 30 * 1200


def test_a_subgraph_that_is_handed_the_whole_state_does_not_store_it_again(memory):
    class State(TypedDict):
        log: list
        document: str

    inner = StateGraph(State).add_node("add", lambda s: {"log": [*s["log"], text(len(s["log"]))]})
    graph = StateGraph(State).add_node("inner", inner.add_edge(START, "add").compile())
    graph = graph.add_edge(START, "inner").compile(LuckySaver(memory))
    start = {"log": [text(f"old {n}") for n in range(50)], "document": text("document", 100_000)}
    for turn in range(10):
        graph.invoke({} if turn else start, thread(), durability="sync")
    assert len(graph.get_state(thread()).values["log"]) == 60
    assert stored(memory) < 250_000  # a copy for each turn would be 1,500,000


def test_a_long_thread_is_read_from_few_rows(memory, monkeypatch):
    monkeypatch.setattr(blobs, "SPAN", 4)
    saver, config, items, read = LuckySaver(memory), thread(), [], []
    for step in range(150):
        config = put(saver, config, items=(items := [*items, text(step)]))
    memory._database.writer().set_trace_callback(read.append)
    assert values_at(LuckySaver(memory), config) == {"items": items}
    assert sum("checkpoint_blobs" in sql for sql in read) < 12


def test_a_value_changed_in_place_is_saved_without_a_new_version(memory):
    saver, items = LuckySaver(memory), [{"text": text(1)}]
    first = put(saver, thread(), items=items)
    items[0]["text"] = text(2)
    checkpoint = saver.get(first) | {"id": "z", "channel_values": {"items": items}}
    second = saver.put(first, checkpoint, {}, {})
    assert values_at(saver, first) == {"items": [{"text": text(1)}]}
    assert values_at(saver, second) == {"items": items}


def test_a_value_past_the_limit_is_refused_by_name(memory, monkeypatch):
    monkeypatch.setattr(_translate, "MAX_VALUE_BYTES", 5000)
    with pytest.raises(lucky_local.InvalidInput, match="'video' takes 5,001 bytes"):
        put(LuckySaver(memory), thread(), video=bytes(5001))
    assert memory.threads.list() == []


EDITS = st.tuples(*[st.integers(0, 4000)] * 3, st.integers(0, 3), st.integers(0, 2))


@given(st.lists(EDITS, min_size=1, max_size=25))
def test_any_edits_on_any_branches_come_back_exactly(edits):
    with lucky_local.open(":memory:") as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(blobs, "SPAN", 3)
        patch.setattr(blobs, "CHUNK_BYTES", 700)
        saver, versions = LuckySaver(store), [(thread(), b"")]
        for at, cut, size, kind, back in edits:
            parent, old = versions[max(0, len(versions) - 1 - back)]
            new = [random.Random(size).randbytes(size), bytes(size), old[size:][:900], b""][kind]
            value = old[:at] + new + old[at + cut // 4 :]
            if parent != thread():
                saver.put_writes(parent, [("value", new)], str(len(versions)))
            versions.append((put(saver, parent, value=value), value))
        for config, value in versions[1:]:
            assert values_at(LuckySaver(store), config) == {"value": value}
        saver.prune(["t"])
        assert values_at(LuckySaver(store), thread()) == {"value": value}

"""Small graphs, and putting checkpoints without one."""

import operator
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


def put(saver, config, metadata=None, **values):
    versions = dict.fromkeys(values, 1)
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}
    return saver.put(config, checkpoint, metadata or {}, versions)


def values_at(saver, config):
    return saver.get_tuple(config).checkpoint["channel_values"]


def column(store, sql, *parameters):
    return store._database.read(lambda db: [row[0] for row in db.execute(sql, parameters)])


def chat(saver):
    def reply(state):
        return {"messages": [("ai", f"You said: {state['messages'][-1].content}")]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(saver)


def say(saver, text, name="t"):
    state = chat(saver).invoke({"messages": [("user", text)]}, thread(name))
    return [message.content for message in state["messages"][::2]]


class Log(TypedDict):
    log: Annotated[list, operator.add]


def approval(saver):
    def draft(state):
        return {"log": ["drafted " * 100]}

    def ask(state):
        return {"log": [interrupt("Send it?")]}

    return StateGraph(Log).add_sequence([draft, ask]).add_edge(START, "draft").compile(saver)


def _extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


def delta_graph(saver, snapshot_every=1000):
    """Five parallel nodes write to a delta channel, whose order shows how they were replayed."""
    channel = DeltaChannel(_extend, snapshot_frequency=snapshot_every)
    graph = StateGraph(TypedDict("Deltas", {"log": Annotated[list, channel]}))
    for name in "abcde":
        graph.add_node(name, lambda state, name=name: {"log": [name * 300]}).add_edge(START, name)
    return graph.compile(saver)

"""A chat that waits for approval. Run it twice: the second process resumes where the first stopped.

It needs `pip install '.[langgraph]' langgraph`, and no model or account.
"""

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

import lucky_local
from lucky_local.langgraph import LuckySaver


def draft(state: MessagesState) -> MessagesState:
    """Call your model here."""
    turn = len(state["messages"]) // 2 + 1
    return {"messages": [AIMessage(f"Reply {turn}: your order ships tomorrow.")]}


def approve(state: MessagesState) -> None:
    interrupt(f"Send this reply? {state['messages'][-1].content}")


with lucky_local.open() as store:
    builder = StateGraph(MessagesState).add_sequence([draft, approve]).add_edge(START, "draft")
    graph = builder.compile(checkpointer=LuckySaver(store))
    thread = store.threads.create(id="support-chat", user_id="customer-1")
    config = {"configurable": {"thread_id": thread.id}}

    if graph.get_state(config).interrupts:
        state = graph.invoke(Command(resume="yes"), config)
        print(f"Sent: {state['messages'][-1].content}")
    else:
        state = graph.invoke({"messages": [("user", "Where is my order?")]}, config)
        print(state["__interrupt__"][0].value)
        print("Run this again to approve it.")
    print(f"See its checkpoints with: lucky threads {thread.id}")

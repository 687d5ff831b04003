"""A program with one shop assistant in each of several real frameworks, and the one line.

It runs each assistant alone, and then inside a block. Every run asks a question of its own, by
which a test can tell their calls and invocations apart.
"""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import lucky_local.otel

INSTRUCTIONS = "You run a shop."
MODEL = "gpt-4o-mini"
LOOP = asyncio.new_event_loop()  # one for all, since the frameworks keep their connections


def count_stock(item: str) -> str:
    """How many of an item the shop has."""
    return f"{len(item)} packs"


def with_openai_client(question):
    from openai import OpenAI
    from opentelemetry import trace

    client = OpenAI()
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}]
    with trace.get_tracer("shop").start_as_current_span("assistant"):
        asking = client.chat.completions.create(model=MODEL, messages=messages).choices[0].message
        messages.append(asking.model_dump(exclude_none=True))
        for call in asking.tool_calls:
            result = count_stock(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        chunks = client.chat.completions.create(
            model=MODEL, messages=messages, stream=True, stream_options={"include_usage": True}
        )
        return "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)


def _graph():
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model=MODEL, stream_usage=True).bind_tools([count_stock])
    graph = StateGraph(MessagesState)
    graph.add_node("clerk", (lambda state: state["messages"]) | model | (lambda m: {"messages": m}))
    graph.add_node("tools", ToolNode([count_stock]))
    graph.add_edge(START, "clerk")
    graph.add_conditional_edges("clerk", tools_condition)
    graph.add_edge("tools", "clerk")
    return graph.compile()


def with_langgraph(question):
    state = _graph().invoke({"messages": [("system", INSTRUCTIONS), ("user", question)]})
    return state["messages"][-1].content


def with_langgraph_streaming(question):
    async def stream():
        start = {"messages": [("system", INSTRUCTIONS), ("user", question)]}
        chunks = _graph().astream(start, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])

    return LOOP.run_until_complete(stream())


def with_langchain_model(question):
    from langchain_openai import ChatOpenAI

    chat = [("system", INSTRUCTIONS), ("user", question), ("ai", "Of what?"), ("user", "Both")]
    return LOOP.run_until_complete(ChatOpenAI(model=MODEL).ainvoke(chat)).content


def with_pydantic_ai(question, api="openai-chat"):
    from pydantic_ai import Agent

    agent = Agent(f"{api}:{MODEL}", instructions=INSTRUCTIONS, tools=[count_stock])
    return LOOP.run_until_complete(agent.run(question)).output


def with_pydantic_ai_responses(question):
    return with_pydantic_ai(question, "openai-responses")


def with_openai_agents(question, api="responses"):
    from agents import Agent, Runner, function_tool, set_default_openai_api

    set_default_openai_api(api)
    tools = [function_tool(count_stock)]
    agent = Agent(name="clerk", instructions=INSTRUCTIONS, model=MODEL, tools=tools)
    return LOOP.run_until_complete(Runner.run(agent, question)).final_output


def with_openai_agents_chat(question):
    return with_openai_agents(question, "chat_completions")


FRAMEWORKS = {name[5:]: run for name, run in list(globals().items()) if name.startswith("with_")}


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        print(f"Refused to contact {arguments[0]}", file=sys.stderr)
        raise OSError("This program contacts only loopback.")


def sdk_methods():
    from opentelemetry.sdk.trace import Span, Tracer, TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    return [dict(vars(each)) for each in (Span, Tracer, TracerProvider, BatchSpanProcessor)]


def main():
    import agents

    sys.addaudithook(refuse_other_hosts)
    agents.set_trace_processors([])  # the default one uploads traces to OpenAI
    unpatched = sdk_methods()

    lucky_local.otel.instrument()

    assert sdk_methods() == unpatched
    with lucky_local.open("blocks.db") as store, ThreadPoolExecutor(1) as pool:
        version = store.version("shop", {})
        for name, ask in FRAMEWORKS.items():
            with store.invocation(name, version) as run:
                run.output = pool.submit(ask, f"{name} in a block?").result()
    for name, ask in FRAMEWORKS.items():
        ask(f"{name} alone?")
    ask_after_a_long_chat()


def ask_after_a_long_chat():
    """One call, with no span around it, and with far more than 128 attributes."""
    from openai import OpenAI

    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": "long?"}]
    for turn in range(100):
        messages.append({"role": "assistant", "content": f"Answer {turn}"})
        messages.append({"role": "user", "content": f"Question {turn}"})
    OpenAI().chat.completions.create(model=MODEL, messages=messages)


if __name__ == "__main__":
    main()

"""One saver's side of the checkpoints benchmark. The peer's Python has no lucky-local."""

import json
import operator
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph

CONFIG: Any = {"configurable": {"thread_id": "chat"}, "recursion_limit": 10_000}


class State(TypedDict):
    messages: Annotated[list[Any], operator.add]
    document: str


@contextmanager
def savers(name: str, path: Path) -> Iterator[Callable[[], Any]]:
    """Both commit at synchronous=FULL in WAL mode, which is each one's default."""
    if name == "lucky":
        import lucky_local
        from lucky_local.langgraph import LuckySaver

        with lucky_local.open(path) as store:
            yield lambda: LuckySaver(store)
    else:
        from langgraph.checkpoint.sqlite import SqliteSaver

        with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
            yield lambda: SqliteSaver(connection)


def chat(saver: Any, kind: str, steps: int) -> None:
    """Each step adds 1 KB of random text."""
    text = random.Random(0)

    def reply(state: State) -> dict[str, Any]:
        content = text.randbytes(512).hex()
        if kind == "dicts":
            return {"messages": [{"role": "assistant", "content": content}]}
        return {"messages": [AIMessage(content, id=f"message-{len(state['messages'])}")]}

    graph = StateGraph(State).add_node(reply).add_edge(START, "reply")
    graph.add_conditional_edges("reply", lambda s: END if len(s["messages"]) == steps else "reply")
    start: State = {"messages": [], "document": text.randbytes(51_200).hex()}
    graph.compile(saver).invoke(start, CONFIG, durability="sync")


def milliseconds_to_load(saver: Any, steps: int) -> float:
    """Processor time, since the file is in the system's cache and nothing is waited for."""
    saver.get_tuple({"configurable": {"thread_id": "none"}})  # the peer makes its tables here
    start = time.process_time()
    latest = saver.get_tuple(CONFIG)
    taken = time.process_time() - start
    assert len(latest.checkpoint["channel_values"]["messages"]) == steps
    return taken * 1000


def main(name: str, folder: Path, kind: str, task: str, steps: int) -> dict[str, Any]:
    with savers(name, folder / "chat.db") as new_saver:
        saver, start = new_saver(), time.perf_counter()
        chat(saver, kind, steps)
        result: dict[str, Any] = {"seconds": time.perf_counter() - start}
        if task == "load":
            result["new"] = [milliseconds_to_load(new_saver(), steps) for _ in range(30)]
            result["same"] = [milliseconds_to_load(saver, steps) for _ in range(30)]
    return result | {"megabytes": sum(file.stat().st_size for file in folder.iterdir()) / 1e6}


if __name__ == "__main__":
    name, folder, kind, task, steps = sys.argv[1:]
    print(json.dumps(main(name, Path(folder), kind, task, int(steps))))

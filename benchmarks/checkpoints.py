"""LuckySaver against LangGraph's SqliteSaver, on a chat beside one large constant value."""

import sys
from collections.abc import Iterator
from importlib.metadata import version
from statistics import median
from typing import Any

from benchmarks.harness import HERE, Comparison, peer_python, run_for_json, scratch

PEER = "LangGraph's SqliteSaver"


def measure(quick: bool) -> Iterator[Comparison]:
    pins = [f"{name}=={version(name)}" for name in ("langgraph", "langgraph-checkpoint")]
    pythons = {
        "lucky": sys.executable,
        "sqlite": peer_python("langgraph-sqlite", "langgraph-checkpoint-sqlite", *pins),
    }

    def both(rounds: int, *arguments: object) -> list[list[Any]]:
        results: list[list[Any]] = [[], []]
        for _ in range(rounds):
            for taken, (saver, python) in zip(results, pythons.items(), strict=True):
                with scratch() as folder:
                    script = HERE / "checkpoints_chat.py"
                    taken.append(run_for_json(python, "-P", script, saver, folder, *arguments))
        return results

    def samples(results: list[list[Any]], name: str) -> list[list[float]]:
        return [[result[name] for result in taken] for taken in results]

    for kind, messages in (("objects", "LangChain messages"), ("dicts", "plain dicts")):
        chat = both(1 if quick else 9, kind, "chat", 200)
        name = f"200-step chat of {messages}"
        sizes, times = samples(chat, "megabytes"), samples(chat, "seconds")
        yield Comparison(f"{name}: file size", PEER, "MB", *sizes, at_most=1 / 30)
        yield Comparison(f"{name}: time to run", PEER, "s", *times, at_most=1)

        steps = 500 if quick else 2000
        loads = both(1, kind, "load", steps)
        for saver, how in (("new", "by a new saver"), ("same", "again")):
            ours, theirs = (_thirds(taken[0][saver]) for taken in loads)
            name = f"Latest state after {steps:,} steps of {messages}, loaded {how}"
            yield Comparison(name, PEER, "ms of CPU", ours, theirs, at_most=2)


def _thirds(times: list[float]) -> list[float]:
    return [median(times[start::3]) for start in range(3)]

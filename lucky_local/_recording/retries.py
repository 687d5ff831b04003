"""Tells a retry from a node that merely runs again, such as an agent's second turn."""

from bisect import bisect_left
from datetime import datetime
from typing import Any

from lucky_schema.tables import NodeInvocation

_TOOL_INPUTS = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool.id", "input.value")


def find(nodes: list[NodeInvocation]) -> dict[str, str]:
    """The ID of each retry among an invocation's nodes, with that of the failure it repeats.

    A retry has the name of a failed node and starts after that has ended, so a call that ran
    beside it is none. Each failure is retried at most once. `nodes` are in order of their start.
    """
    found: dict[str, str] = {}
    failures: dict[str, list[NodeInvocation]] = {}
    answer_times = sorted(node.end_time for node in nodes if node.model and node.end_time)
    for node in nodes:
        waiting = failures.setdefault(node.node_id, [])
        # The latest first, and only a few: a thousand parallel calls may all fail.
        for failure in reversed(waiting[-20:]):
            if _repeats(node, failure, answer_times):
                found[node.node_invocation_id] = failure.node_invocation_id
                waiting[:] = [each for each in waiting if each is not failure]
                break
        if node.status == "failed":
            waiting.append(node)
    return found


def _repeats(node: NodeInvocation, failure: NodeInvocation, answer_times: list[datetime]) -> bool:
    failed_at = failure.end_time or failure.start_time
    if failed_at > node.start_time:
        return False
    if _tool_input(node) == _tool_input(failure):
        return True
    # The calls of one answer may run in turn. A changed call is a retry if a model saw the failure.
    next_answer = bisect_left(answer_times, failed_at)
    return next_answer < len(answer_times) and answer_times[next_answer] <= node.start_time


def _tool_input(node: NodeInvocation) -> Any:
    """What tells one call of a tool from another, where a span says."""
    attributes = node.metadata_.get("attributes") if isinstance(node.metadata_, dict) else None
    if node.model or not isinstance(attributes, dict):
        return None
    return next((attributes[name] for name in _TOOL_INPUTS if name in attributes), None)

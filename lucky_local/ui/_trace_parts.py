"""Picks out of a trace its messages, and the node that made it fail."""

from typing import Any

from lucky_local import Message, NodeInvocation, Trace
from lucky_local.ui._queries import payloads


def all_messages(trace: Trace) -> list[Message]:
    said = [*trace.messages, *(message for step in trace.nodes for message in step.messages)]
    return sorted(said, key=lambda message: (message.seq, message.seq_repeat))


def messages_of(node: NodeInvocation, messages: list[Message]) -> list[Message]:
    """Those that one run of a node sent, and those that it was given."""
    given = set(map(str, payloads.metadata(node, "input_messages", list)))
    return [
        each
        for each in messages
        if node.node_invocation_id in (each.origin_invocation_id, each.target_invocation_id)
        or each.msg_id in given
    ]


def failing_node(trace: Trace) -> NodeInvocation | None:
    """Where a failed invocation's error began, or else the last node to fail without a retry."""
    if trace.invocation.status not in ("failed", "rolled_back"):
        return None
    failed = [step.node for step in trace.nodes if step.node.status == "failed"]
    final = [step.node for step in trace.nodes if step.node.status == "failed" and not step.retried]
    suspects = [node for node in final if same_error(node.error, trace.error)] or final or failed
    parents = {node.parent_node_invocation_id for node in suspects}
    innermost = [node for node in suspects if node.node_invocation_id not in parents] or suspects
    return max(reversed(innermost), key=lambda node: node.end_time or node.start_time, default=None)


def same_error(one: Any, other: Any) -> bool:
    """An exception's traceback grows as it is passed up, so that is not compared."""
    if isinstance(one, dict) and isinstance(other, dict) and "message" in one:
        return all(one.get(key) == other.get(key) for key in ("type", "message"))
    return bool(one == other)

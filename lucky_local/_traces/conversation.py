"""A span's chat as messages.

Each call to a model repeats the conversation so far. So a message's ID comes from its invocation,
its content, and how often its call has had that content before, and a repeat adds nothing.
"""

from collections import Counter
from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import perform
from lucky_local._recording import messages
from lucky_local._recording.messages import MESSAGES
from lucky_local._traces.conventions import Reading
from lucky_local._traces.sanitize import MIB, Fitter
from lucky_schema.engine import rows
from lucky_schema.ids import derived_id
from lucky_schema.kinds import stamp
from lucky_schema.tables import NodeInvocation

_ORIGIN = """SELECT CASE WHEN from_node_id IS NOT NULL THEN origin_invocation_id END, created_at
    FROM "Message" WHERE msg_id = ?"""
_PARENT = 'SELECT parent_node_invocation_id FROM "NodeInvocation" WHERE node_invocation_id = ?'


class Conversation:
    def __init__(self, wf_invocation_id: str, reading: Reading, fitter: Fitter) -> None:
        times: Counter[str] = Counter()
        drafts: list[dict[str, Any]] = []
        for message in (*reading.inputs, *reading.outputs):
            payload = fitter.fit(message.payload, 15 * MIB)
            content = derived_id(message.role, _essence(message.role, payload))
            times[content] += 1
            drafts.append(
                {
                    "msg_id": derived_id("message", wf_invocation_id, content, times[content]),
                    "wf_invocation_id": wf_invocation_id,
                    "role": message.role,
                    "payload": payload,
                }
            )
        self._inputs, self._outputs = drafts[: len(reading.inputs)], drafts[len(reading.inputs) :]
        self.input_ids = [draft["msg_id"] for draft in self._inputs]

    def write(self, db: Connection, node: NodeInvocation) -> int:
        """Returns how many messages were new."""
        this, new = node.node_invocation_id, []
        heard = {"to_node_id": node.node_id, "target_invocation_id": this}
        for draft in self._inputs:
            if not rows.exists(db, MESSAGES, draft["msg_id"]):
                new.append(draft | heard | {"created_at": node.start_time})
        for draft in self._outputs:
            if stored := db.execute(_ORIGIN, (draft["msg_id"],)).fetchone():
                if _is_same_answer(db, node, *stored):
                    continue
                draft = draft | {"msg_id": derived_id(draft["msg_id"], this)}
            new.append(draft | {"from_node_id": node.node_id, "created_at": node.end_time})
        for draft in new:
            perform(messages.save(**draft, origin_invocation_id=this), db)
        return len(new)


def _essence(role: str, payload: Any) -> Any:
    """An answer comes back as history without such things as its reasoning and finish reason."""
    if role == "assistant" and isinstance(payload, dict):
        for names in (("text", "tool_calls"), ("parts",)):
            if essence := {name: payload[name] for name in names if name in payload}:
                return essence
    return payload


def _is_same_answer(db: Connection, node: NodeInvocation, origin: str | None, time: str) -> bool:
    """Whether a stored message is this node's answer, and not another call's that reads alike."""
    if origin is None:  # the history of a later call, which was delivered first
        return time >= stamp(node.end_time or node.start_time)
    # A framework and the client library inside it may both trace one call.
    this = node.node_invocation_id
    return this in _ancestors(db, origin) or origin in _ancestors(db, this)


def _ancestors(db: Connection, node: str) -> Iterator[str]:
    seen = set()
    while (row := db.execute(_PARENT, (node,)).fetchone()) and (node := row[0]) not in seen:
        seen.add(node)
        yield node

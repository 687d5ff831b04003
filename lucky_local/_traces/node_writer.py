"""Inserts prepared spans as node invocations, with their messages."""

from collections import Counter
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from lucky_local._recording.nodes import NODES
from lucky_local._traces.duplicates import find_stored_twin
from lucky_local._traces.message_writer import Caller, MessageWriter
from lucky_local._traces.prepared import PreparedSpan
from lucky_local._traces.usage import UsageCounter
from lucky_schema.catalog import check_size
from lucky_schema.engine import rows

_LAST_ATTEMPT = """SELECT coalesce(max(attempt_no), 0) FROM "NodeInvocation"
    WHERE wf_invocation_id = ? AND node_id = ?"""
_NODE_VERSIONS = """SELECT node_id, node_version_id FROM "NodeVersion"
    WHERE wf_version_id = ? ORDER BY version"""
_STARTED_TOGETHER = """SELECT count(*) FROM "NodeInvocation"
    WHERE start_time = ?1 AND +wf_invocation_id = ?3 AND parent_node_invocation_id IS ?2"""


@dataclass
class Added:
    nodes: int = 0
    messages: int = 0
    usd_cost: float = 0.0


class NodeWriter:
    """Writes spans into one invocation, or into none. A new invocation needs no lookups."""

    def __init__(
        self, db: Connection, invocation_id: str | None, version_id: str, *, is_new: bool = False
    ) -> None:
        self._db, self._invocation_id, self._version_id = db, invocation_id, version_id
        self._is_new = is_new
        self._node_versions = dict(db.execute(_NODE_VERSIONS, (version_id,)))
        self._usage = UsageCounter()
        self._messages = MessageWriter(db, invocation_id or "", is_new=is_new)
        self._attempts: Counter[str] = Counter()
        self._started_together: Counter[tuple[str, str | None]] = Counter()

    def write(self, spans: list[PreparedSpan], parents: dict[str, str | None]) -> Added:
        """`spans` come children first. `parents` has those that differ from a span's own."""
        if not self._is_new and any(span.call.usage or span.call.is_call for span in spans):
            since = min(span.start for span in spans)
            self._usage.load(self._db, self._invocation_id, self._version_id, since)
        cost = sum(self._insert(span, parents.get(span.id, span.parent_id)) for span in spans)
        return Added(len(spans), self._messages.flush(), cost)

    def _insert(self, span: PreparedSpan, parent: str | None) -> float:
        twin = find_stored_twin(self._db, span)
        share = self._usage.count(span, parent, twin and twin.usage)
        metadata: dict[str, Any] = {"usage": share.tokens} if share.tokens else {}
        if twin:
            metadata["same_call_as"] = twin.node_invocation_id
            if twin.wf_invocation_id != self._invocation_id:
                self._usage.include(span.id, twin.usage)
        if span.inputs or span.outputs:
            twin_id = twin and twin.node_invocation_id
            node = Caller(span.id, span.node_id, parent, span.start, span.end, twin_id)
            if input_ids := self._messages.add_inputs(node, span.inputs):
                metadata["input_messages"] = input_ids
            self._messages.add_outputs(node, span.outputs)
        if order := self._next_order(span.start, parent):
            metadata["order"] = order
        record = span.columns | {
            "wf_invocation_id": self._invocation_id,
            "wf_version_id": self._version_id,
            "node_version_id": self._node_versions.get(span.node_id),
            "parent_node_invocation_id": parent,
            "attempt_no": self._next_attempt(span.node_id),
            "usd_cost": share.usd_cost,
            "cost_status": share.cost_status,
            "metadata": span.metadata_json(metadata),
        }
        check_size(record)
        rows.insert(self._db, NODES, record)
        return share.usd_cost

    def _next_attempt(self, node_id: str) -> int:
        if self._invocation_id is None:
            return 1
        if not self._is_new and node_id not in self._attempts:
            last = self._db.execute(_LAST_ATTEMPT, (self._invocation_id, node_id))
            self._attempts[node_id] = last.fetchone()[0]
        self._attempts[node_id] += 1
        return self._attempts[node_id]

    def _next_order(self, start: str, parent: str | None) -> int:
        """How many stored siblings have the same start time. It orders them in every copy."""
        key = (start, parent)
        if not self._is_new and key not in self._started_together:
            stored = self._db.execute(_STARTED_TOGETHER, (*key, self._invocation_id))
            self._started_together[key] = stored.fetchone()[0]
        self._started_together[key] += 1
        return self._started_together[key] - 1

"""Writes the spans of one trace or block, and keeps a trace's invocation up to date."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from sqlite3 import Connection
from typing import NamedTuple

from lucky_local._core.formatting import dropped_notice
from lucky_local._recording import nodes
from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._recording.workflows import VERSIONS
from lucky_local._traces.message_writer import question_and_answer
from lucky_local._traces.model import Event, Span
from lucky_local._traces.naming import Naming
from lucky_local._traces.node_writer import Added, NodeWriter
from lucky_local._traces.ordering import in_causal_order
from lucky_local._traces.prepared import MessageCache, PreparedSpan
from lucky_schema import jsonvalue
from lucky_schema.catalog import Record, check_size
from lucky_schema.engine import rows
from lucky_schema.kinds import JSON
from lucky_schema.tables.workflows import FINISHED

_STORED_IDS = """SELECT node_invocation_id FROM "NodeInvocation"
    WHERE node_invocation_id IN (SELECT value FROM json_each(?))"""


class InBlock(NamedTuple):
    """Where a span that started inside a block belongs."""

    wf_invocation_id: str | None
    parent_node_invocation_id: str | None
    wf_version_id: str | None = None
    """Needed only with no invocation, as for the calls of a scorer."""


@dataclass
class Batch:
    """What the groups of one `prepare` share."""

    naming: Naming
    notify: Callable[[str], None]
    messages: MessageCache = field(default_factory=dict)
    version_ids: dict[tuple[str, str], str] = field(default_factory=dict)
    has_warned_of_dropped: bool = False


class Group:
    """The spans of a batch that go into one invocation. It is a job, and may be run again."""

    def __init__(self, batch: Batch, block: InBlock | None) -> None:
        self._batch, self._block = batch, block
        self.members: dict[str, PreparedSpan] = {}
        self._block_parents: dict[str, str | None] = {}
        self._unreadable: list[tuple[Span, Exception]] = []

    @property
    def spans(self) -> list[Span]:
        return [each.span for each in self.members.values()] + [s for s, _ in self._unreadable]

    def add(self, span: Span, block: InBlock | None) -> None:
        try:
            self.members[span.node_invocation_id] = self._prepare(span)
        except Exception as error:  # raised by the write, where it fails this group alone
            self._unreadable.append((span, error))
        if block:
            self._block_parents[span.node_invocation_id] = block.parent_node_invocation_id

    def is_only(self, span: PreparedSpan) -> bool:
        """Whether the span is a whole trace."""
        return span.parent_id is None and self.members.keys() == {span.id} and not self._unreadable

    def adopt(self, span: PreparedSpan, parent: PreparedSpan) -> None:
        span.parent_id = parent.id
        self.members[span.id] = span

    def with_events(self, events: Mapping[tuple[str, str], list[Event]]) -> "Group":
        """A copy whose spans, by trace and span ID, have these events too."""
        copy = Group(self._batch, self._block)
        copy.members, copy._block_parents = dict(self.members), self._block_parents
        copy._unreadable = self._unreadable
        for old in self.members.values():
            if more := events.get((old.span.trace_id, old.span.span_id)):
                new = self._prepare(replace(old.span, events=[*old.span.events, *more]))
                new.parent_id = old.parent_id
                new.cost_is_reported_elsewhere = old.cost_is_reported_elsewhere
                new.usage_is_reported_elsewhere = old.usage_is_reported_elsewhere
                copy.members[old.id] = new
        return copy

    def _prepare(self, span: Span) -> PreparedSpan:
        # A message needs an invocation.
        chat_in_node = self._block is not None and self._block.wf_invocation_id is None
        return PreparedSpan(span, self._batch.messages, chat_in_node=chat_in_node)

    def __call__(self, db: Connection) -> Added:
        if self._unreadable:
            raise self._unreadable[0][1]
        stored = {key for (key,) in db.execute(_STORED_IDS, (json.dumps(list(self.members)),))}
        if len(stored) == len(self.members):
            return Added()
        spans = in_causal_order(list(self.members.values()))
        spans = [span for span in spans if span.id not in stored]
        added = self._write_in_block(db, self._block, spans) if self._block else None
        if added is None:
            added = self._write_traces(db, spans)
        self._warn_of_losses(spans)
        return added

    def _write_in_block(
        self, db: Connection, block: InBlock, spans: list[PreparedSpan]
    ) -> Added | None:
        """The block starts and ends its invocation. Returns None if a transaction undid that."""
        if block.wf_invocation_id is None:
            return NodeWriter(db, None, block.wf_version_id or "").write(spans, self._block_parents)
        if (invocation := rows.fetch(db, INVOCATIONS, block.wf_invocation_id)) is None:
            return None
        writer = NodeWriter(db, block.wf_invocation_id, str(invocation["wf_version_id"]))
        added = writer.write(spans, self._block_parents)
        if invocation["status"] in FINISHED:
            self._warn_of_late_cost(block.wf_invocation_id, added)
        elif conversation := _conversation_of(spans, invocation):
            rows.apply(db, INVOCATIONS, invocation, conversation)
        return added

    def _write_traces(self, db: Connection, spans: list[PreparedSpan]) -> Added:
        if self._block is None:
            return self._write_trace(db, next(iter(self.members.values())).span, spans)
        traces: dict[str, list[PreparedSpan]] = {}
        for span in spans:
            traces.setdefault(span.span.trace_id, []).append(span)
        each = [self._write_trace(db, trace[0].span, trace) for trace in traces.values()]
        return Added(len(spans), sum(a.messages for a in each), sum(a.usd_cost for a in each))

    def _write_trace(self, db: Connection, of: Span, spans: list[PreparedSpan]) -> Added:
        """Writes into the invocation of the trace that `of` is in. It runs until its root comes."""
        invocation_id, root = of.wf_invocation_id, _root_of(spans, of.trace_id)
        start = min(span.start for span in spans)
        invocation = rows.fetch(db, INVOCATIONS, invocation_id)
        is_new = invocation is None
        if invocation is None:
            first: Record = {
                "wf_invocation_id": invocation_id,
                "wf_version_id": self._version_id(db, (root or spans[-1]).span),
                "status": "running",
                "start_time": start,
                "usd_cost": 0.0,
            }
            rows.insert(db, INVOCATIONS, first)
            invocation = dict.fromkeys(INVOCATIONS.columns) | first
        writer = NodeWriter(db, invocation_id, str(invocation["wf_version_id"]), is_new=is_new)
        added = writer.write(spans, {})
        if invocation["status"] in FINISHED:
            self._warn_of_late_cost(invocation_id, added)
            return added

        wanted = _conversation_of(spans, invocation)
        wanted["start_time"] = min(start, str(invocation["start_time"]))
        needs_cost = root and not (is_new or invocation["usd_cost"])
        if needs_cost or any(span.call.usage or span.call.is_call for span in spans):
            wanted |= nodes.summed_cost(db, invocation_id)
        if root:
            wanted |= _ending(db, invocation, root)
        if changes := {name: v for name, v in wanted.items() if v != invocation[name]}:
            check_size(invocation | changes)
            if not is_new:
                rows.remember_first_values(db, INVOCATIONS, invocation, changes)
            rows.overwrite(db, INVOCATIONS, invocation_id, changes)
        return added

    def _version_id(self, db: Connection, span: Span) -> str:
        key = (str(span.resource.get("service.name")), str(span.resource.get("service.version")))
        known = self._batch.version_ids.get(key)
        # A rollback may have undone the version since an earlier group made it.
        if not (known and rows.exists(db, VERSIONS, known)):
            known = self._batch.naming.version_for(db, span.resource)
            self._batch.version_ids[key] = known
        return known

    def _warn_of_late_cost(self, invocation_id: str, added: Added) -> None:
        if added.usd_cost:
            self._batch.notify(
                f"Spans that cost ${added.usd_cost:g} came after invocation {invocation_id!r} had "
                "finished. Its usd_cost leaves them out; nodes.total_cost() includes them."
            )

    def _warn_of_losses(self, spans: list[PreparedSpan]) -> None:
        for each in spans:
            span = each.span
            if each.encoder.has_cut:
                self._batch.notify(
                    f"Part of {span} was too large to store, and is marked '[cut: …]'."
                )
            if span.dropped_attributes and not self._batch.has_warned_of_dropped:
                self._batch.has_warned_of_dropped = True
                sender = f"The program that sent {span}"
                self._batch.notify(dropped_notice(span.dropped_attributes, sender))


def _root_of(spans: list[PreparedSpan], trace_id: str) -> PreparedSpan | None:
    """The span whose end is the end of the trace's invocation."""
    present = {span.id for span in spans}
    tops = [
        each
        for each in spans
        if each.span.may_be_root
        and each.span.trace_id == trace_id
        and each.parent_id not in present
    ]
    return max(tops, key=lambda s: (s.parent_id is None, s.span.end, s.span.span_id), default=None)


def _conversation_of(spans: list[PreparedSpan], invocation: Record) -> Record:
    """The column to set, from the outermost span that names a conversation, if none is set."""
    if invocation["conversation_id"] is None:
        for span in reversed(spans):
            if span.content.conversation_id:
                return {"conversation_id": span.content.conversation_id}
    return {}


def _ending(db: Connection, invocation: Record, root: PreparedSpan) -> Record:
    """The columns that a trace's root span gives its invocation."""
    content = root.content
    given, made = root.encode(content.input), root.columns["output"]
    if given is None or made is None:
        question, answer = question_and_answer(db, str(invocation["wf_invocation_id"]))
        # Encoded again, because a message may be larger than these columns allow.
        given = given or root.encode(question and json.loads(question))
        if made is None and not content.error:
            made = root.encode(answer and json.loads(answer))
    columns: Record = {
        "status": root.columns["status"],
        "end_time": root.end,
        "workflow_input": given,
        "workflow_output": made,
        "conversation_id": content.conversation_id,
    }
    if content.error or content.control_flow:
        extras = JSON.decode(invocation["extras"] or "{}")
        extras = extras if isinstance(extras, dict) else {"value": extras}
        if content.error:
            extras["lucky_error" if "error" in extras else "error"] = content.error
        else:
            extras["control_flow"] = content.control_flow
        columns["extras"] = jsonvalue.dumps(extras)
    return {name: value for name, value in columns.items() if value is not None}

"""Writing spans as node invocations, and a trace as an invocation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import perform
from lucky_local._recording import block_writes, invocations, nodes
from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._recording.nodes import NODES
from lucky_local._traces import sanitize
from lucky_local._traces.conventions import Reading
from lucky_local._traces.conversation import Conversation
from lucky_local._traces.model import Span, children_first, moment, root_of
from lucky_local._traces.naming import Naming
from lucky_local._traces.sanitize import MIB, Fitter
from lucky_local._traces.usage import Tally
from lucky_schema.engine import rows
from lucky_schema.tables import NodeInvocation
from lucky_schema.tables.workflows import FINISHED

_FIELD_BYTES = 7 * MIB  # a row has two such fields, and room for an error beside them
_STATUS = 'SELECT status FROM "WorkflowInvocation" WHERE wf_invocation_id = ?'


@dataclass
class Added:
    nodes: int = 0
    messages: int = 0
    usd_cost: float = 0.0


@dataclass(frozen=True)
class Recorder:
    """Its methods run inside a write. A span that is stored already adds nothing."""

    naming: Naming
    notify: Callable[[str], None]
    """Told of what was recorded, but not quite as it came."""

    def record_trace(self, db: Connection, spans: list[Span]) -> Added:
        """Any of one trace's spans. Its invocation runs until the root is among them."""
        if not (new := _unrecorded(db, spans)):
            return Added()
        root = root_of(new)
        invocation_id = new[0].wf_invocation_id
        start = moment(min(span.start for span in new))
        invocation = rows.get(db, INVOCATIONS, invocation_id) or perform(
            invocations.create_workflow_invocation(
                wf_invocation_id=invocation_id,
                wf_version_id=self.naming.version_for(db, (root or new[-1]).resource),
                start_time=start,
            ),
            db,
        )
        added = self._add(db, invocation_id, new, {})
        if invocation.status not in FINISHED:
            so_far: dict[str, Any] = {"start_time": min(start, invocation.start_time)}
            if added.usd_cost:
                so_far["usd_cost"] = nodes.total_cost(db, invocation_id)
            if root:
                self._finish(db, root, so_far)
            else:
                perform(invocations.update_workflow_invocation(invocation_id, **so_far), db)
        return added

    def attach(
        self,
        db: Connection,
        wf_invocation_id: str,
        spans: list[Span],
        parents: Mapping[str, str | None],
    ) -> None:
        """Add spans to an invocation that its own block starts and ends.

        `parents` gives, by node invocation, those that differ from the span's.
        """
        if new := _unrecorded(db, spans):
            self._add(db, wf_invocation_id, new, parents)

    def _add(
        self,
        db: Connection,
        invocation_id: str,
        spans: list[Span],
        parents: Mapping[str, str | None],
    ) -> Added:
        added, tally = Added(nodes=len(spans)), Tally(db, invocation_id, spans)
        for span in spans:
            parent = parents.get(span.node_invocation_id, span.parent_node_invocation_id)
            reading, fitter = Reading(span), Fitter()
            conversation = Conversation(invocation_id, reading, fitter)
            tokens = dict(tally.share(span, parent, reading.usage))
            cost = tokens.pop("usd_cost", None)
            metadata = _metadata(span, reading, tokens, conversation.input_ids)
            node: NodeInvocation = perform(
                nodes.create_node_invocation_start(
                    node_invocation_id=span.node_invocation_id,
                    wf_invocation_id=invocation_id,
                    parent_node_invocation_id=parent,
                    node_id=sanitize.identifier(span.name, "span"),
                    status="failed" if reading.error else "completed",
                    start_time=moment(span.start),
                    end_time=moment(span.end),
                    # Not the present, so that two people who import one file get equal rows.
                    updated_at=moment(span.end),
                    output=fitter.fit(reading.output, _FIELD_BYTES),
                    error=reading.error,
                    model=sanitize.identifier(reading.model or "", "") or None,
                    usd_cost=cost,
                    metadata=fitter.fit(metadata, _FIELD_BYTES),
                ),
                db,
            )
            added.messages += conversation.write(db, node)
            added.usd_cost += node.usd_cost
            if fitter.has_cut:
                self._notify_of_cut(span)
        if added.usd_cost and db.execute(_STATUS, (invocation_id,)).fetchone()[0] in FINISHED:
            self.notify(
                f"Spans that cost ${added.usd_cost:g} came after invocation {invocation_id!r} had "
                "finished. Its usd_cost leaves them out; nodes.total_cost() includes them."
            )
        return added

    def _finish(self, db: Connection, root: Span, so_far: dict[str, Any]) -> None:
        reading, fitter = Reading(root), Fitter()
        results = so_far | {
            "end_time": moment(root.end),
            "workflow_input": fitter.fit(reading.input, _FIELD_BYTES),
            "workflow_output": fitter.fit(reading.output, _FIELD_BYTES),
        }
        perform(block_writes.leave(root.wf_invocation_id, results, reading.error), db)

    def _notify_of_cut(self, span: Span) -> None:
        self.notify(f"Part of {span} was too large to store, and is marked '[cut: …]'.")


def _unrecorded(db: Connection, spans: list[Span]) -> list[Span]:
    return [s for s in children_first(spans) if not rows.exists(db, NODES, s.node_invocation_id)]


def _metadata(
    span: Span, reading: Reading, tokens: dict[str, float], input_ids: list[str]
) -> dict[str, Any]:
    about = {
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": span.parent_span_id,
        "name": span.name,
        "kind": span.kind,
        "status_message": span.status_message,
        "scope": span.scope,
        "resource": span.resource,
        "links": span.links,
        "dropped_attributes": span.dropped_attributes,
    }
    events = [
        {"name": event.name, "time": moment(event.time).isoformat(), "attributes": attributes}
        for event, attributes in reading.events
    ]
    metadata = {
        "usage": tokens,
        "attributes": reading.attributes,
        "events": events,
        "input_messages": input_ids,
        "span": {name: value for name, value in about.items() if value},
    }
    return {name: value for name, value in metadata.items() if value}

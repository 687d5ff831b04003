"""What entering and leaving an `invocation` or `node` block writes."""

from collections.abc import Callable
from contextlib import suppress
from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import ONE_CHANGE, Write, perform
from lucky_local._recording import invocations, node_cost, nodes, version_names
from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._recording.nodes import NODES
from lucky_schema.catalog import TABLES, Draft, R, Record, Table
from lucky_schema.engine import rows
from lucky_schema.errors import AlreadyFinished, InvalidInput
from lucky_schema.kinds import JSON
from lucky_schema.tables import NodeInvocation, WorkflowInvocation
from lucky_schema.tables.workflows import FINISHED

_ABANDONED = {"type": "Abandoned", "message": "Its invocation was entered again before it ended."}


def enter(given: dict[str, Any]) -> Write[WorkflowInvocation]:
    """Create the invocation, or take up one that is queued or that a crash left running."""
    _refuse_outcome(given)
    draft = invocations.new_draft(given)
    db = yield
    invocation_id = draft.values["wf_invocation_id"]
    stored = rows.fetch(db, INVOCATIONS, invocation_id)
    if stored is None:
        return invocations.create(db, draft)
    if stored["status"] in FINISHED:
        raise AlreadyFinished(
            f"Invocation {invocation_id!r} has already finished ({stored['status']}). Catch "
            "AlreadyFinished to skip it, or use a new ID to run it again.",
            ["status"],
        )
    version_names.replace_in(db, draft, "wf_version_id")
    rows.recreate(db, INVOCATIONS, draft, stored)
    fail_unfinished_nodes(db, invocation_id, _ABANDONED)
    return perform(invocations.update_workflow_invocation(invocation_id, status="running"), db)


def _refuse_outcome(given: dict[str, Any]) -> None:
    if given.get("status") not in (None, "running"):
        raise InvalidInput("status is set by the block, as it begins and ends.", "status")


def fail_unfinished_nodes(db: Connection, wf_invocation_id: str, error: dict[str, str]) -> int:
    running = nodes.list_invocations(db, wf_invocation_id, status="running")
    for node in running:
        perform(leave_node(node.node_invocation_id, {}, error), db)
    return len(running)


def leave(
    wf_invocation_id: str, results: dict[str, Any], error: dict[str, str] | None
) -> Write[WorkflowInvocation]:
    """End the invocation. It has no `error` column, so an error goes into its `extras`."""
    draft = INVOCATIONS.draft(results)
    db = yield
    stored = rows.require(db, INVOCATIONS, wf_invocation_id)
    worked_out: dict[str, Any] = {}
    # The block may have ended it already, as rolled_back for one.
    if stored["status"] not in FINISHED:
        worked_out["status"] = "failed" if error else "completed"
        if "usd_cost" not in draft.stored and not stored["usd_cost"]:
            worked_out |= nodes.summed_cost(db, wf_invocation_id)
    draft.stored.update(INVOCATIONS.draft(worked_out).stored)
    if not error:
        return rows.update(db, INVOCATIONS, wf_invocation_id, draft, invocations.advance)

    def with_error(kept: Record) -> Record:
        extras = JSON.decode(kept.get("extras") or stored["extras"] or "{}")
        others = extras if isinstance(extras, dict) else {"value": extras}
        extras = {**others, ("error" if "error" not in others else "lucky_error"): error}
        return kept | INVOCATIONS.draft({"extras": extras}).stored

    return _fail(db, INVOCATIONS, wf_invocation_id, draft.stored, with_error, invocations.advance)


def _fail(
    db: Connection,
    table: Table[R],
    row_id: str,
    results: Record,
    with_error: Callable[[Record], Record],
    rule: Callable[[Record, Record], None],
) -> R:
    """Where the row has no room for everything, the results give way, and then the error."""
    essential = ("status", "usd_cost", "estimated_usd_cost", "unknown_cost_calls")
    least: Record = {name: results[name] for name in essential if name in results}
    for kept in (results, least):
        with suppress(InvalidInput):
            return rows.update(db, table, row_id, Draft(with_error(kept), {}), rule)
    return rows.update(db, table, row_id, Draft(least, {}), rule)


def enter_node(given: dict[str, Any]) -> Write[NodeInvocation]:
    _refuse_outcome(given)
    draft = nodes.new_draft(given)
    db = yield ONE_CHANGE
    node = nodes.start(db, draft)
    if node.status in FINISHED:
        raise AlreadyFinished(
            f"Node invocation {node.node_invocation_id!r} has already finished ({node.status}). "
            "Leave out node_invocation_id to make a new attempt.",
            ["status"],
        )
    if node.status == "queued":
        return perform(
            nodes.update_node_invocation_end(node.node_invocation_id, status="running"), db
        )
    return node


def leave_node(
    node_invocation_id: str, results: dict[str, Any], error: dict[str, str] | None
) -> Write[NodeInvocation]:
    draft, noted = NODES.draft(results), NODES.draft({"error": error}).stored
    node_cost.load_prices_for(draft)
    db = yield ONE_CHANGE
    rule = nodes.update_rule(db, draft)
    if rows.require(db, NODES, node_invocation_id)["status"] not in FINISHED:
        draft.put("status", "failed" if error else "completed")
    if not error:
        return rows.update(db, NODES, node_invocation_id, draft, rule)
    return _fail(db, NODES, node_invocation_id, draft.stored, lambda kept: kept | noted, rule)


def is_running(db: Connection, row: WorkflowInvocation | NodeInvocation) -> bool:
    table = TABLES[row.__table__.name]
    stored = rows.fetch(db, table, getattr(row, table.key))
    return stored is not None and stored["status"] == "running"

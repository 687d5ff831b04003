"""Closing what a crash left running."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from lucky_local._core.operation import Write, perform, store_method
from lucky_local._evolution import runs
from lucky_local._recording import block_writes
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import now, stamp

_ERROR = {"type": "Stale", "message": "It was left running, and cleanup_stale_records() ended it."}


@dataclass(frozen=True)
class CleanupReport:
    """How many rows of each kind were ended."""

    invocations: int
    nodes: int
    runs: int


def _own(table: str, key: str) -> str:
    return f"""NOT EXISTS (SELECT 1 FROM lucky_ledger
        WHERE tbl = '{table}' AND row_id = it.{key} AND relation = 'pulled')"""


_INVOCATIONS = f"""SELECT wf_invocation_id FROM "WorkflowInvocation" AS it
    WHERE status = 'running' AND start_time < ?1
    AND {_own("WorkflowInvocation", "wf_invocation_id")}
    AND NOT EXISTS (SELECT 1 FROM "NodeInvocation"
        WHERE wf_invocation_id = it.wf_invocation_id AND coalesce(end_time, start_time) >= ?1)
    AND NOT EXISTS (SELECT 1 FROM "Message"
        WHERE wf_invocation_id = it.wf_invocation_id AND created_at >= ?1)"""
_NODES = f"""SELECT node_invocation_id FROM "NodeInvocation" AS it
    WHERE status = 'running' AND start_time < ?1 AND {_own("NodeInvocation", "node_invocation_id")}
    AND NOT EXISTS (SELECT 1 FROM "WorkflowInvocation"
        WHERE wf_invocation_id = it.wf_invocation_id AND status = 'running')"""
_RUNS = f"""SELECT run_id FROM "EvolutionRun" AS it
    WHERE status = 'running' AND start_time < ?1 AND {_own("EvolutionRun", "run_id")}
    AND NOT EXISTS (SELECT 1 FROM "Generation"
        WHERE run_id = it.run_id AND coalesce(end_time, start_time) >= ?1)
    AND NOT EXISTS (SELECT 1 FROM "WorkflowInvocation"
        WHERE run_id = it.run_id AND coalesce(end_time, start_time) >= ?1)"""
_STILL_RUNS = """SELECT 1 FROM "WorkflowInvocation" WHERE run_id = ? AND status = 'running'"""


def cutoff_for(older_than: timedelta) -> datetime:
    if not isinstance(older_than, timedelta) or not 0 <= older_than.days < 365_000:
        raise InvalidInput("older_than must be a timedelta of up to 1,000 years.", "older_than")
    return now() - older_than


@store_method("cleanup_stale_records")
def cleanup_stale_records(older_than: timedelta = timedelta(minutes=10)) -> Write[CleanupReport]:
    """Fail running invocations and nodes, and interrupt runs, that have long shown no activity."""
    cutoff = stamp(cutoff_for(older_than))
    db = yield

    def stale(sql: str) -> list[str]:
        return [row[0] for row in db.execute(sql, (cutoff,))]

    quiet_runs = stale(_RUNS)  # first, since the endings below would look like activity
    invocations, nodes = stale(_INVOCATIONS), 0
    for invocation_id in invocations:
        nodes += block_writes.fail_unfinished_nodes(db, invocation_id, _ERROR)
        perform(block_writes.leave(invocation_id, {}, _ERROR), db)
    for node_id in (orphans := stale(_NODES)):
        perform(block_writes.leave_node(node_id, {}, _ERROR), db)
    stopped = [run_id for run_id in quiet_runs if not db.execute(_STILL_RUNS, (run_id,)).fetchone()]
    for run_id in stopped:
        perform(runs.complete_run(run_id, "interrupted"), db)
    return CleanupReport(len(invocations), nodes + len(orphans), len(stopped))

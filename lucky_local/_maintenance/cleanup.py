"""Finds and ends the invocations, nodes and runs that a crash left running."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from sqlite3 import Connection

from lucky_local._core.formatting import count
from lucky_local._core.operation import Write, perform, store_method
from lucky_local._evolution import runs
from lucky_local._recording import block_writes
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import now, stamp

_ERROR = {"type": "Stale", "message": "It was left running, and a cleanup ended it."}


@dataclass(frozen=True)
class CleanupReport:
    """How many rows of each kind were ended, or would be."""

    invocations: int
    nodes: int
    runs: int

    @property
    def summary(self) -> str:
        """Such as "1 invocation, 2 nodes", or "" if there are none."""
        counts = {"invocation": self.invocations, "node": self.nodes, "run": self.runs}
        return ", ".join(count(number, noun) for noun, number in counts.items() if number)


def _is_own(table: str, key: str) -> str:
    return f"""NOT EXISTS (SELECT 1 FROM lucky_ledger
        WHERE tbl = '{table}' AND row_id = it.{key} AND relation = 'pulled')"""


# Each query gives the ID and the last activity of the stale rows. ?1 is the cutoff.
_INVOCATIONS = f"""SELECT wf_invocation_id, {block_writes.LAST_ACTIVITY} AS last_activity
    FROM "WorkflowInvocation" AS it
    WHERE status = 'running' AND start_time < ?1 AND last_activity < ?1
    AND {_is_own("WorkflowInvocation", "wf_invocation_id")}"""
_NODES_OUTSIDE_INVOCATIONS = f"""SELECT node_invocation_id, max(start_time, coalesce(
        (SELECT max(created_at) FROM "Message" WHERE origin_invocation_id = it.node_invocation_id),
        '')) AS last_activity
    FROM "NodeInvocation" AS it
    WHERE status = 'running' AND last_activity < ?1
    AND {_is_own("NodeInvocation", "node_invocation_id")}
    AND NOT EXISTS (SELECT 1 FROM "WorkflowInvocation"
        WHERE wf_invocation_id = it.wf_invocation_id AND status = 'running')"""
_RUNS = f"""WITH stale AS ({_INVOCATIONS})
    SELECT run_id, max(start_time,
        coalesce((SELECT max(coalesce(end_time, start_time)) FROM "Generation"
            WHERE run_id = it.run_id), ''),
        coalesce((SELECT max(coalesce(stale.last_activity, end_time, start_time))
            FROM "WorkflowInvocation" LEFT JOIN stale USING (wf_invocation_id)
            WHERE run_id = it.run_id), '')) AS last_activity
    FROM "EvolutionRun" AS it
    WHERE status = 'running' AND last_activity < ?1 AND {_is_own("EvolutionRun", "run_id")}
    AND NOT EXISTS (SELECT 1 FROM "WorkflowInvocation" WHERE run_id = it.run_id
        AND status = 'running' AND wf_invocation_id NOT IN (SELECT wf_invocation_id FROM stale))"""
_NODES_INSIDE_INVOCATIONS = f"""SELECT node_invocation_id
    FROM ({_INVOCATIONS}) JOIN "NodeInvocation" USING (wf_invocation_id) WHERE status = 'running'"""


def cutoff_for(older_than: timedelta) -> datetime:
    if not isinstance(older_than, timedelta) or not 0 <= older_than.days < 365_000:
        raise InvalidInput("older_than must be a timedelta of up to 1,000 years.", "older_than")
    return now() - older_than


@store_method("count_stale_records")
def count_stale_records(
    db: Connection, older_than: timedelta = timedelta(minutes=10)
) -> CleanupReport:
    """Count what `cleanup_stale_records` would end, and change nothing."""
    cutoff = stamp(cutoff_for(older_than))

    def found(sql: str) -> int:
        return int(db.execute(f"SELECT count(*) FROM ({sql})", (cutoff,)).fetchone()[0])

    nodes = found(_NODES_INSIDE_INVOCATIONS) + found(_NODES_OUTSIDE_INVOCATIONS)
    return CleanupReport(found(_INVOCATIONS), nodes, found(_RUNS))


@store_method("cleanup_stale_records")
def cleanup_stale_records(older_than: timedelta = timedelta(minutes=10)) -> Write[CleanupReport]:
    """End what is still running but has shown no activity for `older_than`, as after a crash.

    Invocations and nodes become failed, and runs interrupted. Each ends at its last activity: the
    latest message, start or end inside it. Queued rows and teammates' rows are left alone.
    """
    cutoff = stamp(cutoff_for(older_than))
    db = yield
    invocations, lone_nodes, stale_runs = (
        db.execute(sql, (cutoff,)).fetchall()
        for sql in (_INVOCATIONS, _NODES_OUTSIDE_INVOCATIONS, _RUNS)
    )
    nodes = len(lone_nodes)
    for invocation_id, end_time in invocations:
        nodes += end_invocation(db, invocation_id, end_time)
    for node_id, end_time in lone_nodes:
        perform(block_writes.leave_node(node_id, {"end_time": end_time}, _ERROR), db)
    for run_id, end_time in stale_runs:
        perform(runs.complete_run(run_id, "interrupted", end_time=end_time), db)
    return CleanupReport(len(invocations), nodes, len(stale_runs))


def end_invocation(db: Connection, wf_invocation_id: str, end_time: str) -> int:
    """Fail a stale invocation and its running nodes, and count those nodes."""
    nodes = block_writes.fail_running_nodes(db, wf_invocation_id, _ERROR)
    perform(block_writes.leave(wf_invocation_id, {"end_time": end_time}, _ERROR), db)
    return nodes

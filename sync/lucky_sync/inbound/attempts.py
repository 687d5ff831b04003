"""Numbers the runs of a node that Lucky recorded, which all have `attempt_no` 1 on the server."""

from sqlite3 import Connection

from lucky_schema.catalog import Record
from lucky_schema.kinds import Stored
from lucky_sync.local import outbox

_RUNS_OF_NODE = 'FROM "NodeInvocation" WHERE wf_invocation_id = ? AND node_id = ?'
_SET = 'UPDATE "NodeInvocation" SET attempt_no = ? WHERE node_invocation_id = ?'


class AttemptNumbers:
    """For one page of a pull, inside `rules_off`."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._renumbered: set[tuple[Stored, Stored]] = set()

    def free_number(self, record: Record) -> int:
        """The server's number if no other run of the node has it here, and otherwise the next."""
        node, wanted = (record["wf_invocation_id"], record["node_id"]), record["attempt_no"]
        taken = f"SELECT 1 {_RUNS_OF_NODE} AND attempt_no = ?"
        if wanted is not None and not self._db.execute(taken, (*node, wanted)).fetchone():
            return int(wanted)
        self._renumbered.add(node)
        sql = f"SELECT coalesce(max(attempt_no), 0) + 1 {_RUNS_OF_NODE}"
        return int(self._db.execute(sql, node).fetchone()[0])

    def put_in_order(self) -> None:
        """Rows arrive in any order, so give each node's numbers to its runs by start time."""
        for node in self._renumbered:
            sql = f"SELECT node_invocation_id, attempt_no {_RUNS_OF_NODE} ORDER BY start_time, 1"
            runs = self._db.execute(sql, node).fetchall()
            numbers = sorted(number for _, number in runs)
            moved = [
                (new, run) for new, (run, old) in zip(numbers, runs, strict=True) if new != old
            ]
            # Two steps, since the numbers must be unique after each statement.
            self._db.executemany(_SET, [(numbers[-1] + new, run) for new, run in moved])
            self._db.executemany(_SET, moved)
            for _, run in moved:
                outbox.unqueue(self._db, ("NodeInvocation", run))

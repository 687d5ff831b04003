"""Exports a store, a run or a workflow as JSON Lines."""

from collections import Counter
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from lucky_local._core.long_running import REPORT_EVERY, Progress, Steps
from lucky_local._core.operation import store_method
from lucky_local._readers.text import FilePath
from lucky_local._transfer import export_format, selection
from lucky_local._transfer.atomic_file import replacing
from lucky_local._transfer.export_format import Header, Mark
from lucky_schema.catalog import TABLES, Table
from lucky_schema.errors import warn
from lucky_schema.kinds import now, stamp
from lucky_sync.local import outbox, state
from lucky_sync.privacy import rules as privacy_rules


@dataclass(frozen=True)
class ExportReport:
    path: str
    rows: int
    tables: dict[str, int]
    """Rows by table."""


def server_of(db: Connection) -> str | None:
    instance: str | None = state.get(db, "link", {}).get("instance")
    return instance


class _Marks:
    """What another store must know of a row, so as not to send what it should not."""

    def __init__(self, db: Connection) -> None:
        self.pruned = 0
        self._db = db
        rules = privacy_rules.load(db)
        self._private = rules.workflows
        self._local_threads = {
            (name, row_id)
            for name in ("checkpoint_lineages", "agent_threads")
            for (row_id,) in db.execute(
                f"SELECT id FROM {name} WHERE {rules.private_when(TABLES[name])}"
            )
        }
        self._syncs = server_of(db) is not None
        sql = "SELECT 1 FROM lucky_held WHERE why = 'local' LIMIT 1"
        self._any_local = db.execute(sql).fetchone() is not None

    def of(self, table: Table[Any], row_id: str) -> Mark | None:
        key = (table.name, row_id)
        entry = outbox.entry(self._db, key) if self._syncs else outbox.Entry()
        self.pruned += entry.pruned_at is not None
        if table.name == "Workflow" and row_id in self._private:
            return "private"
        if key in self._local_threads:
            return "local"
        if self._any_local and (hold := outbox.get_hold(self._db, key)) and hold.why == "local":
            return "local"
        return "sent" if entry.relation else None


@store_method("files.export_jsonl")
def export_jsonl(
    steps: Steps,
    path: FilePath,
    *,
    run_id: str | None = None,
    workflow_id: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> ExportReport:
    """Write a run, a workflow or everything to a file that `import_jsonl` reads back.

    An existing file is replaced, but a database or its side files only with `force`.
    """
    report = steps.reporter(progress)

    def write(db: Connection) -> ExportReport:
        scope, marks = selection.scope_of(db, run_id, workflow_id), _Marks(db)
        tables: Counter[str] = Counter()
        with replacing(path, steps.path, force=force) as file:
            file.write(export_format.header_line(Header(stamp(now()), server_of(db))))
            for done, (table, record) in enumerate(selection.selected(db, scope), 1):
                mark = marks.of(table, str(record[table.key]))
                file.write(export_format.row_line(table, record, mark))
                tables[table.name] += 1
                if done % REPORT_EVERY == 0:
                    report("Exporting", done, None)
            file.write(export_format.end_line(tables.total()))
        if marks.pruned:
            warn(
                f"{marks.pruned:,} of the invocations were pruned, so the export lacks their nodes "
                "and messages. The server has them."
            )
        return ExportReport(str(path), tables.total(), dict(tables))

    return steps.read(write)

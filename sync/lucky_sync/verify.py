"""Comparing both sides by digest, and downloading only the rows whose digests differ."""

from collections.abc import Callable
from functools import partial
from sqlite3 import Connection
from typing import Any

from lucky_schema import rows
from lucky_schema.catalog import Table
from lucky_sync import outbox, privacy, wire
from lucky_sync.likeness import Likeness
from lucky_sync.link import Link
from lucky_sync.outbox import Hold
from lucky_sync.redact import Redactor
from lucky_sync.reports import MOST_LISTED, RowProblem, VerifyReport

CHUNK_ROWS = 2000
CHUNK_BYTES = 8_000_000
CLOSE_LOOK_ROWS = 200


class Verifier:
    """The caller has the turn, and has greeted the server."""

    def __init__(self, link: Link, report: VerifyReport, repair: bool) -> None:
        self._link, self._report, self._repair = link, report, repair
        self.queued = 0
        """How many rows a repair has made pending."""

    async def run(self, on_chunk: Callable[[], object]) -> None:
        database = self._link.database
        run = database.write if self._repair else database.read
        for server, tables in self._link.lanes():
            for table in tables:
                names, after = wire.compared_columns(table), ""
                while digests := await database.read(partial(_digests, table, names, after)):
                    unlike = await server.unlike(table, names, digests)
                    for start in range(0, len(unlike), CLOSE_LOOK_ROWS):
                        ids = unlike[start : start + CLOSE_LOOK_ROWS]
                        await run(partial(self._judge, table, ids, await server.fetch(table, ids)))
                    self._report.checked += len(digests)
                    after = next(reversed(digests))
                    on_chunk()

    def _judge(
        self, table: Table[Any], ids: list[str], theirs: dict[str, wire.ServerRow], db: Connection
    ) -> None:
        likeness, report = Likeness(db, self._link.hello.adopted), self._report
        for row_id in ids:
            key, mine = (table.name, row_id), rows.fetch(db, table, row_id)
            if mine is None or outbox.is_unsent(db, key):  # it changed since its digest was taken
                continue
            entry, row = outbox.entry(db, key), theirs.get(row_id)
            if row is None:
                report.missing += 1
                self._list(RowProblem(*key, "missing"))
                if self._repair and entry.relation != "pulled":
                    outbox.send_again(db, key)
                    self.queued += 1
                continue
            shared = entry.relation == "shared"
            compare = likeness.essential_differences if shared else likeness.differences
            fields = compare(table, mine, row.record)
            if entry.relation == "pulled":
                # What another writer left null has a stand-in here.
                fields = [
                    n for n in fields if row.record[n] is not None or table.columns[n].optional
                ]
            if fields and entry.relation == "pulled" and row.xid != entry.xid:
                report.behind += 1
            elif fields:
                report.differing += 1
                self._list(RowProblem(*key, "differs", tuple(fields)))
                if self._repair and entry.relation != "pulled":
                    self._mend(db, row, entry, fields)

    def _mend(
        self, db: Connection, row: wire.ServerRow, entry: outbox.Entry, fields: list[str]
    ) -> None:
        """Undo an alteration to one's own row, but never someone's later work."""
        was_altered = row.token == entry.revision or (row.revision or "").startswith("admin:")
        if row.belongs_to(self._link.hello.user) and was_altered:
            outbox.expect(db, row.key, row.revision)
            self.queued += 1
        else:
            reason = "The server's copy was pushed from elsewhere, and differs."
            outbox.hold(db, row.key, Hold("refused", reason, tuple(fields)))

    def _list(self, problem: RowProblem) -> None:
        if len(self._report.problems) < MOST_LISTED:
            self._report.problems.append(problem)


def _digests(table: Table[Any], names: list[str], after: str, db: Connection) -> dict[str, str]:
    """The next acknowledged rows, as the server should have them."""
    redactor = Redactor(privacy.load(db).all_patterns)
    cursor = db.execute(
        f"""SELECT l.relation, {table.select_list} FROM lucky_ledger AS l
        CROSS JOIN {table.quoted} ON {table.quoted}."{table.key}" = l.row_id
        WHERE l.tbl = ?1 AND l.row_id > ?2 AND l.relation IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM lucky_outbox WHERE tbl = ?1 AND row_id = l.row_id)
            AND NOT EXISTS (SELECT 1 FROM lucky_held WHERE tbl = ?1 AND row_id = l.row_id)
        ORDER BY l.row_id LIMIT {CHUNK_ROWS}""",
        (table.name, after),
    )
    digests, size = {}, 0
    for relation, *values in cursor:
        record = table.record(values)
        if relation != "pulled":
            record = redactor.record(table, record)
        digests[values[0]] = wire.digest(table, record, names)
        size += sum([len(value) for value in values if isinstance(value, str | bytes)])
        if size > CHUNK_BYTES:
            break
    cursor.close()
    return digests

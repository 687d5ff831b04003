"""Pulls one LangGraph checkpoint thread from the server.

There is no cursor. The server lists the thread's IDs, and whatever this file lacks or holds in
another version is fetched, so a pull also brings back what was pruned. Values are copied as bytes,
and never deserialized.
"""

from collections.abc import Iterable
from functools import partial
from sqlite3 import Connection
from typing import Any

from pydantic import BaseModel

from lucky_schema import checkpoints
from lucky_schema.catalog import TABLES, Record, Table
from lucky_schema.checkpoints import BLOBS, CHECKPOINTS, CONTENTS, LINEAGES, UNDER, WRITES
from lucky_schema.engine import rows
from lucky_schema.errors import NotFound, SyncPaused
from lucky_schema.kinds import TIME, stamp
from lucky_sync.encoding.wire import ServerRow
from lucky_sync.inbound.pull import PAGE_ROWS, Puller
from lucky_sync.local import outbox
from lucky_sync.remote.connection import Link
from lucky_sync.remote.server import Server
from lucky_sync.reports import PullReport, RowProblem

BLOBS_PER_REQUEST = 100
"""Each holds at most a megabyte of data."""

_ADVICE = (
    "Keep this file's copy under another ID with `lucky threads ID --copy-to NEW --delete`, or "
    "drop it with `lucky threads ID --delete`."
)


class _Page(BaseModel):
    rows: list[list[Any]]


async def pull_thread(link: Link, report: PullReport, thread_id: str) -> None:
    """The caller holds the sync lock, and has called `Link.handshake`."""
    if link.admin is None:
        raise SyncPaused("Only a secret key can pull checkpoints. Set SUPABASE_SECRET_KEY.")
    name = str(thread_id) if isinstance(thread_id, int) else thread_id
    await _ThreadPull(link, link.admin, report, str(LINEAGES.encode("thread_id", name))).run()


async def server_thread_ids(admin: Server) -> list[str]:
    """The threads that the server has, and that were not deleted."""
    part: dict[str, Any] = {"table": LINEAGES.name, "columns": ["id", "thread_id", "status"]}
    request, found = {"since": 0, "limit": PAGE_ROWS, "tables": [part]}, []
    while page := (await admin.call("lucky_pull", _Page, "", **request)).rows:
        found += [row[5] for row in page if row[6] == "live"]
        part["after"] = (page[-1][2], page[-1][4])
    return found


class _ThreadPull:
    def __init__(self, link: Link, admin: Server, report: PullReport, thread_id: str) -> None:
        self._link, self._database, self._admin = link, link.database, admin
        self._report, self._thread_id = report, thread_id

    async def run(self) -> None:
        lineages = await self._fetch(LINEAGES, await self._listed(LINEAGES))
        if not lineages:
            raise NotFound(f"Thread {self._thread_id!r} has no checkpoints on the server.")
        lineage = await self._database.write(partial(self._match_lineage, lineages))
        if lineage is None:
            return
        # The reverse of the order of pushing, so that all that a listed row needs is listed too.
        listed = {table: await self._listed(table, lineage) for table in reversed(CONTENTS)}
        wanted = await self._database.read(partial(_wanted, lineage, listed))
        for start in range(0, len(wanted[BLOBS]), BLOBS_PER_REQUEST):
            blobs = await self._fetch(BLOBS, wanted[BLOBS][start : start + BLOBS_PER_REQUEST])
            await self._database.write(partial(self._store_blobs, lineage, blobs))
        found = await self._fetch(WRITES, wanted[WRITES])
        found += await self._fetch(CHECKPOINTS, wanted[CHECKPOINTS])
        await self._database.write(partial(self._store_all, lineage, found))
        owners = Puller(self._link, self._report, lambda: None)
        await owners.follow(
            self._link.server, [TABLES["agent_threads"]], ("thread", self._thread_id)
        )

    async def _listed(self, table: Table[Any], lineage: str = "") -> dict[str, str | None]:
        """The IDs of the server's rows, with the time of each that can change."""
        timed = "updated_at" in table.columns
        part: dict[str, Any] = {"table": table.name, "columns": ["id", "updated_at"][: 1 + timed]}
        found: dict[str, str | None] = {}
        while True:
            request = {"since": 0, "limit": PAGE_ROWS, "scope": ("thread", self._thread_id)}
            page = await self._admin.call("lucky_pull", _Page, "", tables=[part], **request)
            if not page.rows:
                return found
            for _, _, xid, _, row_id, *time in page.rows:
                part["after"] = (xid, row_id)
                if row_id.startswith(lineage):
                    found[row_id] = stamp(TIME.decode(time[0])) if timed else None

    async def _fetch(self, table: Table[Any], ids: Iterable[str]) -> list[ServerRow]:
        return list((await self._admin.fetch(table, sorted(ids))).values())

    def _match_lineage(self, lineages: list[ServerRow], db: Connection) -> str | None:
        """The server's live lineage, if this file now has that one too."""
        self._link.bind(db)
        mine = checkpoints.live_lineage(db, self._thread_id)
        for row in lineages:
            if row.key[1] == mine and row.record["status"] == "deleted":
                if _has_unsent_rows(db, row.key[1]):
                    return self._skip(row, "was deleted on the server, but has unsent checkpoints")
                checkpoints.delete(db, row.key[1])
                _acknowledge(db, row)
                self._report.updated += 1
                mine = None
        live = next((row for row in lineages if row.record["status"] == "live"), None)
        if live is None:
            return None
        if live.key[1] == mine:
            return mine
        if rows.exists(db, LINEAGES, live.key[1]):
            reason = f"Thread {self._thread_id!r} was deleted here. `lucky sync` tells the server."
            self._report.skip(RowProblem(*live.key, reason))
            return None
        if mine:
            return self._skip(live, "names an unrelated thread in this file")
        self._store(db, live, None)
        return live.key[1]

    def _skip(self, row: ServerRow, why: str) -> str | None:
        self._report.skip(RowProblem(*row.key, f"Thread {self._thread_id!r} {why}. {_ADVICE}"))
        return None

    def _store_blobs(self, lineage: str, blobs: list[ServerRow], db: Connection) -> None:
        for row in blobs:
            fields: list[Any] = [row.record[name] for name in checkpoints.NAMED_BY]
            if row.decode_error or row.key[1] != lineage + checkpoints.blob_name(*fields):
                self._report.skip(RowProblem(*row.key, "Its content was altered on the server."))
            elif not rows.exists(db, BLOBS, row.key[1]):
                self._store(db, row, None)

    def _store_all(self, lineage: str, found: list[ServerRow], db: Connection) -> None:
        """All of them or none, since a gap would silently shorten a delta channel."""
        added, updated = self._report.added, self._report.updated
        db.execute("SAVEPOINT thread")
        for row in found:
            mine = rows.fetch(db, row.table, row.key[1])
            if not row.decode_error and (mine is None or not outbox.is_unsent(db, row.key)):
                self._store(db, row, mine)
        absent = checkpoints.blobs_in_use(db, lineage) - set(checkpoints.ids_in(db, BLOBS, lineage))
        if absent or any(row.decode_error for row in found):
            db.execute("ROLLBACK TO thread")
            self._report.added, self._report.updated = added, updated
            reason = (
                f"Thread {self._thread_id!r} did not arrive whole. Run `lucky verify --repair` "
                "where it was saved, and pull again."
            )
            self._report.skip(RowProblem(LINEAGES.name, lineage, reason))
        else:
            sql = "DELETE FROM lucky_hidden_checkpoints WHERE substr(row_id, 1, length(?1)) = ?1"
            db.execute(sql, (lineage,))
        db.execute("RELEASE thread")

    def _store(self, db: Connection, row: ServerRow, mine: Record | None) -> None:
        if mine is None:
            rows.insert(db, row.table, row.record)
            self._report.added += 1
        elif not _is_older(row, mine):
            rows.overwrite(db, row.table, row.key[1], row.record)
            self._report.updated += 1
        else:
            outbox.queue(db, row.key)  # the server has gone back, as after a restore
            return
        _acknowledge(db, row)


def _is_older(row: ServerRow, mine: Record) -> bool:
    """A task's output is the first that the server got, whenever it was saved."""
    is_output = row.table is WRITES and int(mine["idx"] or 0) >= 0
    return not is_output and str(row.record["updated_at"]) < str(mine["updated_at"])


def _acknowledge(db: Connection, row: ServerRow) -> None:
    outbox.drop(db, row.key)
    outbox.acknowledge(db, [(*row.key, "own", row.token, row.xid)])


def _has_unsent_rows(db: Connection, lineage: str) -> bool:
    sql = "SELECT 1 FROM {} WHERE tbl = ?2 AND substr(row_id, 1, length(?1)) = ?1"
    return any(
        db.execute(sql.format(notes), (lineage, table.name)).fetchone()
        for notes in ("lucky_outbox", "lucky_held")
        for table in CONTENTS
    )


def _wanted(
    lineage: str, listed: dict[Table[Any], dict[str, str | None]], db: Connection
) -> dict[Table[Any], list[str]]:
    wanted = {}
    for table, theirs in listed.items():
        time = "NULL" if table is BLOBS else "updated_at"
        mine = db.execute(f"SELECT id, {time} FROM {table.quoted} WHERE {UNDER}", (lineage,))
        wanted[table] = [row_id for row_id, _ in theirs.items() - set(mine)]
    return wanted

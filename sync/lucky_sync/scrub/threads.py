"""Finds a secret in checkpoint threads, and replaces such a thread with a scrubbed copy.

Values are compressed, stored as deltas and named by their digests, so they cannot be edited in
place. The copy is a new lineage of the same thread ID, and the old lineage is deleted. The server
refuses rows of a deleted lineage from any client, so no old copy can bring the secret back.
"""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any

from lucky_schema import checkpoints
from lucky_schema.catalog import Record, Table
from lucky_schema.checkpoints import CHECKPOINTS, LINEAGES, UNDER, WRITES
from lucky_schema.checkpoints.blobs import Blobs, Cache
from lucky_schema.checkpoints.content import Content, Entry, unpack
from lucky_schema.engine import rows
from lucky_schema.errors import StorageError
from lucky_sync.local import outbox
from lucky_sync.privacy.fingerprints import Scrubber
from lucky_sync.scrub.rows import IN_SYNCED_ID, Hit

ENCRYPTED = "Its values are encrypted, so they cannot be searched. Delete the thread to be sure."
DAMAGED = "The thread is damaged, so it cannot be searched. Pull it again, or delete it."
IN_CHECKPOINT_ID = "It is in a checkpoint's ID or namespace. Delete the thread to remove it."

_LABELS = ("user_id", "run_id", "source")
_IDS = ("checkpoint_ns", "checkpoint_id", "parent_checkpoint_id", "task_id", "task_path")


def thread_ids(db: Connection) -> list[str]:
    sql = "SELECT thread_id FROM checkpoint_lineages WHERE status = 'live' ORDER BY 1"
    return [thread_id for (thread_id,) in db.execute(sql)]


def was_synced(db: Connection, thread_id: str) -> bool:
    key = (LINEAGES.name, checkpoints.live_lineage(db, thread_id) or "")
    return outbox.entry(db, key) != outbox.Entry()


def find(db: Connection, scrubber: Scrubber, thread_id: str) -> Hit | None:
    """`fields` says where the secret is. `values` and labels are what `replace` can remove."""
    if (lineage := checkpoints.live_lineage(db, thread_id)) is None:
        return None
    fields, problem = set(), None
    if (new_id := scrubber.text(thread_id)) != thread_id:
        if was_synced(db, thread_id) or checkpoints.live_lineage(db, new_id):
            problem = IN_SYNCED_ID
        else:
            fields.add("thread_id")
    blobs = Blobs(db, lineage, thread_id, Cache())
    try:
        for _, record in _records(db, lineage):
            found = {n for n, v in record.items() if isinstance(v, str) and scrubber.text(v) != v}
            fields |= found.intersection(_LABELS)
            problem = IN_CHECKPOINT_ID if found.intersection(_IDS) else problem
            for entry in _content(record).entries:
                problem = ENCRYPTED if "+" in entry.type else problem
                if isinstance(entry.held, bytes) and scrubber.data(entry.held) is not entry.held:
                    fields.add("values")
        # Every blob, since one that is only a base for deltas still holds its own bytes.
        sql = f"SELECT id FROM checkpoint_blobs WHERE {UNDER} ORDER BY weight"
        values = (blobs.read(row[0].removeprefix(lineage)) for row in db.execute(sql, (lineage,)))
        if any(scrubber.data(value) is not value for value in values):
            fields.add("values")
    except StorageError:
        fields, problem = set(), DAMAGED
    key = (CHECKPOINTS.name, thread_id)
    return Hit(key, tuple(sorted(fields)), problem) if fields or problem else None


def _records(db: Connection, lineage: str) -> Iterator[tuple[Table[Any], Record]]:
    """Oldest first, so that each value can be stored as a delta from the one before."""
    sql = f"""SELECT '{CHECKPOINTS.name}', id, updated_at FROM checkpoints WHERE {UNDER} UNION ALL
        SELECT '{WRITES.name}', id, updated_at FROM checkpoint_writes WHERE {UNDER} ORDER BY 3, 2"""
    for name, row_id, _ in db.execute(sql, (lineage,)).fetchall():
        table: Table[Any] = CHECKPOINTS if name == CHECKPOINTS.name else WRITES
        yield table, rows.require(db, table, row_id)


def _content(record: dict[str, Any]) -> Content:
    return unpack(record["content"], record["thread_id"])


def replace(db: Connection, scrubber: Scrubber, thread_id: str) -> Hit | None:
    """Scrub a thread if it holds the secret. A synced one must have been pulled just before."""
    hit, old = find(db, scrubber, thread_id), checkpoints.live_lineage(db, thread_id)
    if not (hit and hit.fields and old):
        return hit
    is_synced, new = was_synced(db, thread_id), checkpoints.new_lineage_id()
    new_thread_id = scrubber.text(thread_id) if "thread_id" in hit.fields else thread_id
    # A thread ID has one live lineage, so the copy takes the ID once the old one is deleted.
    lineage = rows.require(db, LINEAGES, old) | {"id": new, "thread_id": new}
    rows.insert(db, LINEAGES, lineage)
    _copy(scrubber, Blobs(db, old, thread_id, Cache()), Blobs(db, new, new_thread_id, Cache()))
    checkpoints.copy_bookkeeping(db, old, new)
    if (held := outbox.get_hold(db, (LINEAGES.name, old))) and held.why == "local":
        outbox.hold(db, (LINEAGES.name, new), held)
    checkpoints.delete(db, old)
    if not is_synced:
        checkpoints.remove(db, LINEAGES, [old])
    rows.overwrite(db, LINEAGES, new, {"thread_id": new_thread_id})
    return hit


def _copy(scrubber: Scrubber, old: Blobs, new: Blobs) -> None:
    copied: dict[str, str] = {}
    latest: dict[tuple[str, object, str], str] = {}

    def scrubbed(entry: Entry, table: str, namespace: object) -> Entry:
        if isinstance(name := entry.held, bytes):
            return entry._replace(held=scrubber.data(name, same_size=True))
        channel = (table, namespace, entry.channel)
        if name not in copied:
            value = scrubber.data(old.read(name), same_size=True)
            written = latest.get((WRITES.name, namespace, entry.channel))
            copied[name] = new.write(value, latest.get(channel), [written] if written else [])
        latest[channel] = copied[name]
        return entry._replace(held=copied[name])

    for table, record in _records(old.db, old.lineage):
        note, entries = _content(record)
        entries = [scrubbed(entry, table.name, record["checkpoint_ns"]) for entry in entries]
        record |= {name: scrubber.text(str(record[name])) for name in _LABELS if record.get(name)}
        record |= Content(note, entries).columns()
        record["id"] = new.lineage + str(record["id"]).removeprefix(old.lineage)
        rows.insert(new.db, table, record | {"lineage_id": new.lineage, "thread_id": new.thread_id})

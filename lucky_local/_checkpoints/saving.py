"""Saving checkpoints and their writes, from serialized values."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from functools import cached_property, partial
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._checkpoints import loading
from lucky_local._checkpoints.loading import ERROR_IDX, Address, Packed
from lucky_schema import checkpoints
from lucky_schema.catalog import Record, Table, check_size
from lucky_schema.checkpoints import CHECKPOINTS, LINEAGES, UNDER, WRITES
from lucky_schema.checkpoints.blobs import Blobs, Cache
from lucky_schema.checkpoints.content import Content, Entry, Typed, unpack
from lucky_schema.checkpoints.delta import MIN_MATCH_BYTES
from lucky_schema.engine import rows
from lucky_schema.kinds import TIME, now, stamp

_MAX_INLINE_FIELDS_BYTES = 65_536
"""A checkpoint's own fields change throughout at each step, but compress well."""
_MAX_RELATED = 8
_MAX_UNDIFFED_WRITE_BYTES = 2048
"""A write this small is nearly always new, and not worth reading its checkpoint for."""


class NewCheckpoint(NamedTuple):
    parent: Address
    checkpoint_id: str
    columns: Record
    fields: Typed
    metadata: Typed
    channels: dict[str, Typed]
    delta_channels: list[str]
    unchanged: Collection[str]
    """Channels that hold what the parent's do, though their bytes may differ."""


class NewWrite(NamedTuple):
    idx: int
    channel: str
    typed: Typed


def begin_lineage(db: Connection, thread_id: str) -> str:
    lineage = checkpoints.new_lineage_id()
    rows.insert(db, LINEAGES, {"id": lineage, "thread_id": thread_id, "created_at": stamp(now())})
    return lineage


def owner_of(db: Connection, thread_id: str) -> str | None:
    found = db.execute("SELECT user_id FROM agent_threads WHERE id = ?", (thread_id,)).fetchone()
    return found[0] if found else None


class _Writer:
    """Stores values as deltas against those of the checkpoint at `address`."""

    def __init__(self, db: Connection, cache: Cache, address: Address) -> None:
        thread_id = address.thread_id
        lineage = checkpoints.live_lineage(db, thread_id) or begin_lineage(db, thread_id)
        self.blobs = Blobs(db, lineage, thread_id, cache)
        self._address = address

    @cached_property
    def near(self) -> Packed | None:
        """It may not be saved yet, since LangGraph saves in the background."""
        find = partial(loading.find, self.blobs, self._address.namespace)
        return find(self._address.checkpoint_id) or find(None)

    @cached_property
    def _earlier(self) -> dict[str, str]:
        """Blobs by channel. A subgraph starts with the values of the graph that called it."""
        namespace = self._address.namespace
        caller = loading.find(self.blobs, namespace.rpartition("|")[0], None) if namespace else None
        return {
            channel: entry.held
            for packed in filter(None, (caller, self.near))
            for channel, entry in packed.channels.items()
            if isinstance(entry.held, str)
        }

    @cached_property
    def _largest(self) -> list[str]:
        names = set(self._earlier.values())
        return sorted(names, key=lambda name: -self.blobs.head(name).size)[:_MAX_RELATED]

    def entry(
        self, channel: str, typed: Typed, related: Sequence[str] = (), small: int = MIN_MATCH_BYTES
    ) -> Entry:
        kind, data = typed
        if len(data) <= small:
            return Entry(channel, kind, data)
        if (earlier := self._earlier.get(channel)) is None:
            related = [*related, *self._largest]  # an input or a Send often holds other channels
        return Entry(channel, kind, self.blobs.write(data, earlier, related))

    def write_entry(self, write: NewWrite) -> Entry:
        kind, data = write.typed
        if MIN_MATCH_BYTES < len(data) <= _MAX_UNDIFFED_WRITE_BYTES:
            return Entry(write.channel, kind, self.blobs.write(data, None))
        return self.entry(write.channel, write.typed)

    def save(self, table: Table[Any], row_id: str, columns: Record, content: Content) -> None:
        db, moment = self.blobs.db, now()
        record: Record = {
            "id": row_id,
            "lineage_id": self.blobs.lineage,
            "thread_id": self._address.thread_id,
            "checkpoint_ns": self._address.namespace,
            **columns,
            **content.columns(),
        }
        check_size(record)
        sql = f"SELECT updated_at FROM {table.quoted} WHERE id = ?"
        if found := db.execute(sql, (row_id,)).fetchone():
            # The later time wins on the server, whatever the clocks have done meanwhile.
            moment = max(moment, TIME.decode(found[0]) + timedelta(microseconds=1))
            rows.overwrite(db, table, row_id, record | {"updated_at": stamp(moment)})
        else:
            rows.insert(db, table, record | {"updated_at": stamp(moment)})
        db.execute("INSERT INTO lucky_saved_here VALUES (?)", (row_id,))


def save_checkpoint(db: Connection, cache: Cache, new: NewCheckpoint) -> Address:
    thread_id, namespace, parent_id = new.parent
    writer = _Writer(db, cache, new.parent)
    written = defaultdict(list)
    for write in loading.writes_at(writer.blobs, namespace, parent_id) if parent_id else ():
        if isinstance(write.entry.held, str):
            written[write.entry.channel].append(write.entry.held)
    near = writer.near
    kept = near.channels if near and near.checkpoint_id == parent_id and near.saved_here else {}
    entries = [
        writer.entry("", t, small=_MAX_INLINE_FIELDS_BYTES) for t in (new.fields, new.metadata)
    ]
    for channel, typed in new.channels.items():
        if channel in new.unchanged and channel in kept:
            entries.append(kept[channel])
        else:
            entries.append(writer.entry(channel, typed, written[channel][:_MAX_RELATED]))
    row_id = checkpoints.namespace_prefix(writer.blobs.lineage, namespace) + new.checkpoint_id
    columns = new.columns | {"checkpoint_id": new.checkpoint_id, "parent_checkpoint_id": parent_id}
    if (owner := owner_of(db, thread_id)) is not None:
        columns["user_id"] = owner
    writer.save(CHECKPOINTS, row_id, columns, Content(new.delta_channels, entries))
    db.execute("DELETE FROM lucky_hidden_checkpoints WHERE row_id = ?", (row_id,))
    return Address(thread_id, namespace, new.checkpoint_id)


def save_writes(
    db: Connection,
    cache: Cache,
    address: Address,
    task_id: str,
    task_path: str,
    writes: list[NewWrite],
) -> None:
    """Keep a task's first output at each index, and its latest error, interrupt and resume value.

    Whatever a task writes as it fails is kept with its error, and is dropped if it succeeds.
    Kept as output, it would take the indexes of the real output.
    """
    writer = _Writer(db, cache, address)
    prefix = checkpoints.writes_prefix(
        writer.blobs.lineage, address.namespace, str(address.checkpoint_id)
    )
    stored = {
        first: unpack(content, address.thread_id).note
        for first, content in db.execute(
            f"SELECT idx, content FROM checkpoint_writes WHERE {UNDER} AND task_id = ?2",
            (prefix, task_id),
        )
    }
    groups = {write.idx: [write] for write in writes if write.idx < 0}
    output = [write for write in writes if write.idx >= 0]
    if ERROR_IDX in groups:
        groups[ERROR_IDX] += output
    elif output:
        if stored.get(ERROR_IDX):
            groups[ERROR_IDX] = []
        taken = {idx for first, indexes in stored.items() if first >= 0 for idx in indexes}
        if output := [write for write in output if write.idx not in taken]:
            groups[output[0].idx] = output
    task: Record = {
        "checkpoint_id": address.checkpoint_id,
        "task_id": task_id,
        "task_path": task_path,
    }
    for first, group in groups.items():
        entries = [writer.write_entry(write) for write in group]
        content = Content([write.idx for write in group], entries)
        row_id = checkpoints.write_id(prefix, task_id, first)
        writer.save(WRITES, row_id, task | {"idx": first}, content)

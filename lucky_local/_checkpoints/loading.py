"""Reading checkpoints, as serialized values."""

from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from lucky_schema import checkpoints
from lucky_schema.checkpoints import IS_SHOWN, UNDER
from lucky_schema.checkpoints.blobs import Blobs, Cache, damaged
from lucky_schema.checkpoints.content import Content, Entry, Value, unpack, value_of

ERROR_IDX = -1
"""LangGraph's index for a task's error."""

_SAVED_HERE = "id IN (SELECT row_id FROM lucky_saved_here)"
_CHECKPOINT = f"SELECT checkpoint_id, parent_checkpoint_id, content, {_SAVED_HERE} FROM checkpoints"


class Address(NamedTuple):
    """Without a checkpoint's ID, it means the latest."""

    thread_id: str
    namespace: str
    checkpoint_id: str | None


class Packed(NamedTuple):
    """A checkpoint whose values have not been read yet."""

    checkpoint_id: str
    parent_id: str | None
    content: Content
    saved_here: bool

    @property
    def channels(self) -> dict[str, Entry]:
        return {entry.channel: entry for entry in self.content.entries[2:]}


class TaskWrite(NamedTuple):
    task_id: str
    entry: Entry
    saved_here: bool


Written = tuple[str, str, Value]
"""A task's ID, a channel and a value."""


class Loaded(NamedTuple):
    address: Address
    parent_id: str | None
    fields: Value
    metadata: Value
    channels: dict[str, Value]
    writes: list[Written]


class History(NamedTuple):
    """What a delta channel is rebuilt from: its last whole values, and the writes since."""

    seeds: dict[str, Value]
    writes: list[Written]


def blobs_of(db: Connection, thread_id: str, cache: Cache) -> Blobs | None:
    lineage = checkpoints.live_lineage(db, thread_id)
    return Blobs(db, lineage, thread_id, cache) if lineage else None


def find(
    blobs: Blobs, namespace: str, checkpoint_id: str | None, *, include_hidden: bool = False
) -> Packed | None:
    key = checkpoints.namespace_prefix(blobs.lineage, namespace) + (checkpoint_id or "")
    sql = f"""{_CHECKPOINT} WHERE {"id = ?" if checkpoint_id else UNDER}
        AND {"1" if include_hidden else IS_SHOWN} ORDER BY id DESC LIMIT 1"""
    if (found := blobs.db.execute(sql, (key,)).fetchone()) is None:
        return None
    if len((content := unpack(found[2], blobs.thread_id)).entries) < 2:
        raise damaged(blobs.thread_id)
    return Packed(found[0], found[1], content, bool(found[3]))


def writes_at(blobs: Blobs, namespace: str, checkpoint_id: str) -> list[TaskWrite]:
    """In the order that LangGraph applied them: by the task's path, its ID, and their index."""
    rows = blobs.db.execute(
        f"""SELECT task_path, task_id, idx, content, updated_at, {_SAVED_HERE}
        FROM checkpoint_writes WHERE {UNDER} ORDER BY idx DESC""",
        (checkpoints.writes_prefix(blobs.lineage, namespace, checkpoint_id),),
    )
    found: dict[tuple[str, int], tuple[tuple[str, str, int], TaskWrite]] = {}
    succeeded: dict[str, str] = {}
    for task_path, task_id, first, content, updated_at, saved_here in rows:
        if first >= 0:
            succeeded[task_id] = updated_at
        elif first == ERROR_IDX and succeeded.get(task_id, "") > updated_at:
            continue  # it failed on one machine, and has since succeeded on another
        for idx, entry in zip(*unpack(content, blobs.thread_id), strict=False):
            if first >= 0 or (task_id, idx) not in found:
                write = TaskWrite(task_id, entry, bool(saved_here))
                found[task_id, idx] = ((task_path, task_id, idx), write)
    return [write for _, write in sorted(found.values(), key=lambda pair: pair[0])]


def _written(blobs: Blobs, write: TaskWrite) -> Written:
    return write.task_id, write.entry.channel, value_of(blobs, write.entry, write.saved_here)


def load(db: Connection, cache: Cache, address: Address) -> Loaded | None:
    blobs = blobs_of(db, address.thread_id, cache)
    if blobs is None or (packed := find(blobs, address.namespace, address.checkpoint_id)) is None:
        return None
    entries = packed.content.entries
    fields, metadata, *values = [value_of(blobs, entry, packed.saved_here) for entry in entries]
    return Loaded(
        address._replace(checkpoint_id=packed.checkpoint_id),
        packed.parent_id,
        fields,
        metadata,
        {entry.channel: value for entry, value in zip(entries[2:], values, strict=True)},
        [_written(blobs, w) for w in writes_at(blobs, address.namespace, packed.checkpoint_id)],
    )


def addresses(
    db: Connection,
    thread_id: str | None,
    namespace: str | None,
    checkpoint_id: str | None,
    before: str | None,
    limit: int | None = None,
) -> list[Address]:
    """Newest first. None matches anything."""
    conditions, prefix, order = [UNDER, IS_SHOWN], "", "checkpoint_id DESC, id"
    if thread_id is not None:
        if not (prefix := checkpoints.live_lineage(db, thread_id) or ""):
            return []
        if namespace is not None:
            prefix, order = checkpoints.namespace_prefix(prefix, namespace), "id DESC"
    filters = {"checkpoint_ns =": namespace, "checkpoint_id =": checkpoint_id}
    given = {k: v for k, v in (filters | {"checkpoint_id <": before}).items() if v is not None}
    found = db.execute(
        f"""SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints
        WHERE {" AND ".join(conditions + [f"{test} ?" for test in given])}
        ORDER BY {order} LIMIT ?""",
        (prefix, *given.values(), -1 if limit is None else limit),
    )
    return [Address(*row) for row in found]


def metadata_at(
    db: Connection, cache: Cache, wanted: list[Address]
) -> Iterator[tuple[Address, Value]]:
    for address in wanted:
        blobs = blobs_of(db, address.thread_id, cache)
        if blobs and (packed := find(blobs, address.namespace, address.checkpoint_id)):
            yield address, value_of(blobs, packed.content.entries[1], packed.saved_here)


def history(db: Connection, cache: Cache, address: Address, channels: Sequence[str]) -> History:
    """Walk up from a checkpoint's parent until each channel has a value. Oldest writes first."""
    result, remaining, seen = History({}, []), set(channels), set()
    if (blobs := blobs_of(db, address.thread_id, cache)) is None:
        return result
    packed = find(blobs, address.namespace, address.checkpoint_id)
    while remaining and packed and (parent := packed.parent_id) and parent not in seen:
        seen.add(parent)
        if packed := find(blobs, address.namespace, parent, include_hidden=True):
            writes = reversed(writes_at(blobs, address.namespace, parent))
            result.writes.extend(_written(blobs, w) for w in writes if w.entry.channel in remaining)
            for channel, entry in packed.channels.items():
                if channel in remaining:
                    result.seeds[channel] = value_of(blobs, entry, packed.saved_here)
                    remaining.remove(channel)
    result.writes.reverse()
    return result

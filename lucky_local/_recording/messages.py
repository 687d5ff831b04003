"""Messages."""

from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import ONE_CHANGE, Write, store_method
from lucky_schema.catalog import Draft, Record, table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.errors import Conflict
from lucky_schema.kinds import Timestamp
from lucky_schema.tables import Message

MESSAGES = table_of(Message)

IN_ORDER = "seq, seq_repeat, rowid"
_NEXT_SEQ = 'SELECT max(coalesce(max(seq), 0), 0) + 1 FROM "Message" WHERE wf_invocation_id = ?'
_NEXT_REPEAT = 'SELECT max(seq_repeat) + 1 FROM "Message" WHERE wf_invocation_id = ? AND seq = ?'


@store_method("messages.save")
def save(
    *,
    wf_invocation_id: str,
    role: str,
    payload: Any,
    msg_id: str | None = None,
    from_node_id: str | None = None,
    to_node_id: str | None = None,
    origin_invocation_id: str | None = None,
    target_invocation_id: str | None = None,
    seq: int | None = None,
    created_at: Timestamp | None = None,
) -> Write[Message]:
    """Append a message. Without `seq`, it takes the invocation's next."""
    draft = MESSAGES.new(locals(), "seq")
    db = yield ONE_CHANGE
    return append(db, draft)


def append(db: Connection, draft: Draft) -> Message:
    invocation_id = draft.stored["wf_invocation_id"]
    if (seq := draft.stored.get("seq")) is None:
        draft.put("seq", db.execute(_NEXT_SEQ, (invocation_id,)).fetchone()[0])
    else:
        draft.put("seq_repeat", db.execute(_NEXT_REPEAT, (invocation_id, seq)).fetchone()[0])
    return rows.create(db, MESSAGES, draft)


@store_method("messages.set_target")
def set_target(msg_id: str, target_invocation_id: str) -> Write[Message]:
    """Name the node invocation that received a message. It can be set once."""
    draft = MESSAGES.draft(locals())
    MESSAGES.encode("target_invocation_id", target_invocation_id)
    db = yield
    return rows.update(db, MESSAGES, msg_id, draft, _only_once)


def _only_once(stored: Record, changes: Record) -> None:
    if target := stored["target_invocation_id"]:
        raise Conflict(
            f"Message {stored['msg_id']!r} already has the target_invocation_id {target!r}. "
            "Save another message for another receiver.",
            changes,
        )


@store_method("messages.history")
def history(
    db: Connection,
    wf_invocation_id: str,
    *,
    role: str | None = None,
    from_node_id: str | None = None,
    to_node_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Message]:
    """An invocation's messages by `seq`, and in the order of writing where that repeats."""
    query = Query(MESSAGES, role=role, from_node_id=from_node_id, to_node_id=to_node_id)
    query.where("wf_invocation_id = ?", MESSAGES.encode("wf_invocation_id", wf_invocation_id))
    return query.rows(db, IN_ORDER, limit, offset)

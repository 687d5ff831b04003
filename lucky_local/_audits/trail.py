"""Writing and listing audits."""

from sqlite3 import Connection
from types import MappingProxyType
from typing import Any

from lucky_local._audits.values import AUDIT_OF, DECISION_LEVELS, SUPERVISOR_LEVELS, TIMES, Decision
from lucky_local._core.operation import Write, store_method
from lucky_schema import jsonvalue
from lucky_schema.catalog import Draft, check_size, table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id
from lucky_schema.kinds import TIME, Timestamp, refuse, stamp
from lucky_schema.tables import TaskAudit

AUDITS = table_of(TaskAudit)
_SOURCE, _PROCESSED = TIMES


@store_method("audits.write_decision")
def write_decision(
    *,
    task_id: str,
    decision: Decision,
    source_event_ts: Timestamp,
    audit_id: str | None = None,
    supervisor_processed_at: Timestamp | None = None,
) -> Write[TaskAudit]:
    """Record a decision on an event of time `source_event_ts`. Repeating it adds nothing."""
    columns = decision_columns(decision)
    if audit_id is None:
        task, source = AUDITS.encode("task_id", task_id), AUDITS.encode(_SOURCE, source_event_ts)
        audit_id = derived_id("decision", task, decision.decision_id, source)
    return write_audit_event(
        task_id=task_id,
        audit_id=audit_id,
        source_event_ts=source_event_ts,
        supervisor_processed_at=supervisor_processed_at,
        **columns,
    )


def decision_columns(decision: Decision, **more_payload: object) -> dict[str, Any]:
    if not isinstance(decision, Decision):
        refuse("decision", "a lucky_local.supervisor.Decision", decision)
    event_type, level = AUDIT_OF[decision.decision_type]
    payload = vars(decision) | {"timestamp": stamp(decision.timestamp)} | more_payload
    return {"event_type": event_type, "level": level, "payload": payload}


@store_method("audits.write_audit_event")
def write_audit_event(
    *,
    task_id: str,
    event_type: str,
    level: str | None = None,
    payload: Any = MappingProxyType({}),
    audit_id: str | None = None,
    created_at: Timestamp | None = None,
    source_event_ts: Timestamp | None = None,
    supervisor_processed_at: Timestamp | None = None,
) -> Write[TaskAudit]:
    """Add to a task's trail. The two times go into the payload, and a supervisor's into columns."""
    draft = AUDITS.new(locals(), "level")
    event_type = draft.values["event_type"]
    if level is None:
        draft.put("level", SUPERVISOR_LEVELS.get(event_type, "info"))
    _align_times(draft, event_type)
    db = yield
    if _SOURCE in draft.stored and _PROCESSED not in draft.stored:
        _stamp_processed(db, draft)
    return rows.create(db, AUDITS, draft)


def _align_times(draft: Draft, event_type: str) -> None:
    """Make the payload hold each time that was given, and the columns repeat it where they may."""
    payload, has_columns = draft.values["payload"], event_type in SUPERVISOR_LEVELS
    for name in TIMES:
        given = draft.values.pop(name, None)
        draft.stored.pop(name, None)
        if given and not isinstance(payload, dict):
            refuse("payload", f"a JSON object, so that it can hold {name}", payload)
        if not (isinstance(payload, dict) and (given or has_columns)):
            continue
        if given and payload.get(name) is None:
            payload[name] = stamp(given)
        if payload.get(name) is not None:
            stored, moment = TIME.encode(payload[name], f"payload[{name!r}]")
            if given and given != moment:
                message = (
                    f"{name} is {stamp(given)}, but the payload says {stamp(moment)}. Give one."
                )
                raise InvalidInput(message, name)
            if has_columns:
                draft.stored[name], draft.values[name] = stored, moment
    if event_type in DECISION_LEVELS and _SOURCE not in draft.stored:
        message = f"{_SOURCE} is required for {event_type}: the time of the event it decides."
        raise InvalidInput(message, _SOURCE)
    draft.given = tuple(name for name in draft.given if name in draft.stored)
    _encode_payload(draft)


def _stamp_processed(db: Connection, draft: Draft) -> None:
    """Now, with the wait for the lock counted. A repeated write keeps the first one's time."""
    earlier = rows.get(db, AUDITS, draft.stored["audit_id"]) if "audit_id" in draft.given else None
    draft.put_now(_PROCESSED)
    moment = earlier and earlier.supervisor_processed_at
    draft.values["payload"][_PROCESSED] = stamp(moment) if moment else draft.stored[_PROCESSED]
    _encode_payload(draft)


def _encode_payload(draft: Draft) -> None:
    draft.stored["payload"] = jsonvalue.dumps(draft.values["payload"])
    check_size(draft.stored)


@store_method("audits.load")
def load_audit(db: Connection, audit_id: str) -> TaskAudit:
    """Return the audit with this ID, or raise `NotFound`."""
    return rows.load(db, AUDITS, audit_id)


def resolve_task_id(db: Connection, prefix: str) -> str:
    """The one audited task whose ID has this prefix. A task that has no audits yet is no error."""
    sql = """SELECT DISTINCT task_id FROM task_audits
        WHERE task_id >= ?1 AND task_id < ?1 || x'ff' ORDER BY 1 LIMIT 2"""
    found: list[str] = [task for (task,) in db.execute(sql, (AUDITS.encode("task_id", prefix),))]
    if len(found) > 1 and found[0] != prefix:
        message = f"{prefix!r} matches tasks {found[0]!r} and {found[1]!r}. Give more of the ID."
        raise InvalidInput(message, "task_id")
    return found[0] if found else prefix


@store_method("audits.list")
def list_audits(
    db: Connection,
    task_id: str | None = None,
    *,
    event_type: str | None = None,
    level: str | None = None,
    since: Timestamp | None = None,
    until: Timestamp | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[TaskAudit]:
    """A task's trail, oldest first; without a task, newest first. The window is on created_at."""
    query = Query(AUDITS, task_id=task_id, level=level)
    if event_type is not None:
        # The plus keeps a task's trail on the task's index, which is far narrower.
        column = "event_type" if task_id is None else "+event_type"
        query.where(f"{column} = ?", AUDITS.encode("event_type", event_type))
    order = "created_at DESC, rowid DESC" if task_id is None else "created_at, rowid"
    return query.between("created_at", since, until).rows(db, order, limit, offset)

"""The trail of a supervisor's decisions."""

from datetime import datetime
from typing import Any

from lucky_schema.ids import new_id
from lucky_schema.kinds import JSON, TEXT, TIME, Choice
from lucky_schema.tables.base import Declaration, Row, column, defaults_to_now, key, optional

LEVEL = Choice("info", "warn", "error")


class TaskAudit(Row, table=True):
    """One append-only note on a task. The last two columns repeat the payload, for speed."""

    __tablename__ = "task_audits"
    __declaration__ = Declaration(
        belongs_to={"task_id": "WorkflowInvocation"},
        also_exported_with={"task_id": "EvolutionRun"},
        append_only=True,
        noun="Audit",
        created_by="audits.write_audit_event()",
    )

    audit_id: str = key(new_id)
    task_id: str = column(TEXT)
    level: str = column(LEVEL)
    event_type: str = column(TEXT)
    payload: Any = column(JSON)
    created_at: datetime = defaults_to_now()
    source_event_ts: datetime | None = optional(TIME)
    supervisor_processed_at: datetime | None = optional(TIME)

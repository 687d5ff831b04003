"""Conversation threads."""

from datetime import datetime

from lucky_schema.ids import new_id
from lucky_schema.tables.base import (
    Row,
    defaults_to_now,
    defaults_to_user,
    key,
)


class AgentThread(Row, table=True):
    """Says whose a thread is."""

    __tablename__ = "agent_threads"

    id: str = key(new_id)
    user_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()

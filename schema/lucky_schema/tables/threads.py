"""Conversation threads."""

from datetime import datetime

from lucky_schema.ids import new_id
from lucky_schema.tables.base import Declaration, Row, defaults_to_now, defaults_to_user, key


class AgentThread(Row, table=True):
    """Says whose a thread is."""

    __tablename__ = "agent_threads"
    __declaration__ = Declaration(belongs_to={}, noun="Thread", created_by="threads.create()")

    id: str = key(new_id)
    user_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()

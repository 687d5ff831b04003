"""An example of a new synced table: its model here, and its two migrations beside it."""

from datetime import datetime

from lucky_schema.ids import new_id
from lucky_schema.kinds import TEXT
from lucky_schema.tables.base import Declaration, Row, column, defaults_to_now, key, reference


class Remark(Row, table=True):
    """Anyone's remark on anyone's invocation."""

    __tablename__ = "Remark"
    __declaration__ = Declaration(
        belongs_to={"wf_invocation_id": "WorkflowInvocation"}, append_only=True
    )

    remark_id: str = key(new_id)
    wf_invocation_id: str = reference("WorkflowInvocation.wf_invocation_id")
    content: str = column(TEXT)
    created_at: datetime = defaults_to_now()

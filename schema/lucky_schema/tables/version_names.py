"""Names of workflow versions."""

from datetime import datetime

from lucky_schema.kinds import ID, TEXT_LIST
from lucky_schema.tables.base import Declaration, Row, column, defaults_to_now, key, reference


class VersionName(Row, table=True):
    """A name given to a version. It holds until another row lists this one in `replaces`."""

    __tablename__ = "VersionName"
    __declaration__ = Declaration(
        belongs_to={"wf_version_id": "WorkflowVersion"},
        definition=True,
        append_only=True,
        noun="Version name",
        created_by="version()",
    )

    name_id: str = key()
    workflow_id: str = reference("Workflow.wf_id")
    name: str = column(ID)
    wf_version_id: str = reference("WorkflowVersion.wf_version_id")
    replaces: list[str] = column(TEXT_LIST)
    created_at: datetime = defaults_to_now()

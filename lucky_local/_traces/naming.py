"""Chooses, and if need be creates, the workflow and version that a trace is recorded under."""

from dataclasses import dataclass
from sqlite3 import Connection

from lucky_local._core.operation import perform
from lucky_local._recording import version_names, workflows
from lucky_local._recording.workflows import VERSIONS
from lucky_local._traces import sanitize
from lucky_local._traces.model import Attributes
from lucky_schema.engine import rows
from lucky_schema.errors import Conflict
from lucky_schema.kinds import ID

# A version's ID is derived from this and its DSL, so neither may ever change.
_COMMIT_MESSAGE = "Recorded from OpenTelemetry"


@dataclass(frozen=True)
class Naming:
    """The workflow and version that the user gave. Missing ones come from the span's service."""

    workflow_id: str | None = None
    wf_version_id: str | None = None

    def __post_init__(self) -> None:
        for field, value in (("workflow_id", self.workflow_id), ("version", self.wf_version_id)):
            if value is not None:
                ID.encode(value, field)

    def check(self, db: Connection) -> None:
        if self.workflow_id and self.wf_version_id:
            stored = rows.get(
                db, VERSIONS, version_names.id_for(db, self.wf_version_id, self.workflow_id)
            )
            if stored and stored.workflow_id != self.workflow_id:
                raise Conflict(
                    f"Version {self.wf_version_id!r} belongs to workflow {stored.workflow_id!r}, "
                    f"not to {self.workflow_id!r}. Name another version, or no workflow.",
                    ["workflow_id"],
                )

    def version_for(self, db: Connection, resource: Attributes) -> str:
        """Creates what is missing, from nothing that differs between two laptops."""
        version_id = version_names.id_for(db, self.wf_version_id, self.workflow_id)
        if version_id and rows.exists(db, VERSIONS, version_id):
            return version_id
        service = sanitize.identifier(resource.get("service.name") or "", "unknown_service")
        workflow_id = self.workflow_id or service
        dsl = {"source": "opentelemetry"}
        release = sanitize.identifier(resource.get("service.version") or "", "")
        if release and not self.wf_version_id:
            dsl["service_version"] = release
        perform(workflows.ensure_workflow_exists(workflow_id), db)
        create = workflows.create_workflow_version(
            workflow_id=workflow_id,
            wf_version_id=self.wf_version_id,
            dsl=dsl,
            commit_message=_COMMIT_MESSAGE,
        )
        return perform(create, db).wf_version_id

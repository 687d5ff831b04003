"""Importing a DSL file."""

from pathlib import Path
from sqlite3 import Connection

from lucky_local._core.long_running import Steps
from lucky_local._core.operation import job_for, perform, store_method
from lucky_local._readers import json_stream
from lucky_local._readers.text import FilePath, open_text
from lucky_local._recording import workflows
from lucky_schema.errors import InvalidInput
from lucky_schema.tables import WorkflowVersion


@store_method("files.import_workflow")
def import_workflow(
    steps: Steps,
    path: FilePath,
    *,
    workflow_id: str | None = None,
    commit_message: str = "Imported",
    parent1_id: str | None = None,
) -> WorkflowVersion:
    """Store a DSL as a version of `workflow_id`: by default its parent's, or the file's name."""
    with open_text(path) as text:
        dsl = json_stream.document(text)
    if workflow_id is None and parent1_id is not None:
        parent = steps.read(lambda db: workflows.load_workflow_version(db, parent1_id))
        workflow_id = parent.workflow_id
    workflow_id = Path(path).stem if workflow_id is None else workflow_id
    try:
        create = job_for(
            workflows.create_workflow_version(
                workflow_id=workflow_id,
                dsl=dsl,
                commit_message=commit_message,
                operation="init" if parent1_id is None else "mutation",
                parent1_id=parent1_id,
            )
        )
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}", error.field) from None

    def store(db: Connection) -> WorkflowVersion:
        perform(workflows.ensure_workflow_exists(workflow_id), db)
        return create(db)

    return steps.write(store)

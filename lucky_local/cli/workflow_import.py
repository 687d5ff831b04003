"""`lucky workflows import`, which `browse` adds to its group."""

from pathlib import Path
from typing import Annotated

import typer

from lucky_local.cli import output
from lucky_local.cli.listing import whole_id
from lucky_local.cli.options import Db, Json, open_for_import


def import_workflow(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A DSL, as one JSON object.")],
    workflow: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The workflow. Default: the parent's, or the file's name."),
    ] = None,
    message: Annotated[
        str, typer.Option("--message", "-m", metavar="TEXT", help="The commit message.")
    ] = "Imported",
    parent: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The version that this one changes.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Store a DSL file as a version. Importing it again adds nothing."""
    with open_for_import(db, file) as store:
        version = store.files.import_workflow(
            file,
            workflow_id=workflow,
            commit_message=message,
            parent1_id=whole_id(store, "WorkflowVersion", parent),
        )
        nodes = store.nodes.list_versions(version.wf_version_id)
    if as_json:
        output.as_json(version)
    else:
        output.facts(
            [
                ("Version", version.wf_version_id),
                ("Workflow", version.workflow_id),
                ("Nodes", ", ".join(node.node_id for node in nodes) or None),
            ]
        )

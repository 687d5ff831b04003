"""`lucky workflows` and `lucky versions`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lucky_local.cli import listing, output, owners
from lucky_local.cli.cells import preview
from lucky_local.cli.listing import (
    PAGE_SIZE,
    Limit,
    Offset,
    resolve_id,
)
from lucky_local.cli.options import (
    Db,
    Json,
    defer_to_subcommand,
    expand_home,
    open_for_import,
    open_store,
)
from lucky_local.cli.owners import OwnerFilter

app = typer.Typer()
workflow_group = typer.Typer()
app.add_typer(workflow_group, name="workflows")

_NO_WORKFLOWS = "No workflows. `lucky workflows import FILE` adds one, and `lucky demo` shows more."


@workflow_group.callback(invoke_without_command=True)
def workflows(
    context: typer.Context,
    owner: OwnerFilter = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List workflows, newest first, or import one."""
    if defer_to_subcommand(context, db=db, as_json=as_json):
        return
    with open_store(db) as store:
        found, more = listing.page(partial(store.list_workflows, owner=owner), limit, offset)
        latest = {
            version.workflow_id: version.wf_version_id
            for workflow in found
            for version in store.list_versions(workflow.wf_id, limit=1)
        }
        labels = listing.version_labels(store, latest.values())
        made_by = store.owners("Workflow", (w.wf_id for w in found))
    if as_json:
        output.as_json(
            [
                vars(w) | {"latest_version_id": latest.get(w.wf_id), "owner": made_by.get(w.wf_id)}
                for w in found
            ]
        )
    else:
        owners.table(
            made_by,
            ("WORKFLOW", "CREATED", "LATEST VERSION", "DESCRIPTION"),
            (
                (w.wf_id, w.created_at, labels.get(latest.get(w.wf_id)), preview(w.description))
                for w in found
            ),
            "No workflows match." if owner else _NO_WORKFLOWS,
        )
    listing.note_next_page(more)


@workflow_group.command("import")
def import_workflow(
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE", callback=expand_home, help="A DSL, as one JSON object."),
    ],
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
            parent1_id=resolve_id(store, "WorkflowVersion", parent),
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


@app.command()
def versions(
    workflow: Annotated[
        str | None, typer.Argument(metavar="[WORKFLOW]", help="Only of this workflow.")
    ] = None,
    top: Annotated[
        bool, typer.Option("--top", help="Rank those that have run, best first.")
    ] = False,
    owner: OwnerFilter = None,
    limit: Limit = PAGE_SIZE,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List versions, newest or best first."""
    if top and owner is not None:
        raise typer.BadParameter("--top ranks everyone's versions. Leave out --owner or --top.")
    with open_store(db) as store:
        workflow_id = resolve_id(store, "Workflow", workflow)
        if top:
            ranked = partial(store.evolution.top_versions, workflow_id=workflow_id)
            scores, more = listing.page(ranked, limit, offset)
        else:
            found, more = listing.page(
                partial(store.list_versions, workflow_id, owner=owner), limit, offset
            )
            names = {v.wf_version_id: store.version_names(v) for v in found}
            made_by = store.owners("WorkflowVersion", names)
    if as_json:
        output.as_json(
            scores
            if top
            else [
                vars(v) | {"names": names[v.wf_version_id], "owner": made_by.get(v.wf_version_id)}
                for v in found
            ]
        )
    elif top:
        listing.ranking(scores, from_top=not offset)
    else:
        owners.table(
            made_by,
            ("VERSION", "WORKFLOW", "CREATED", "OPERATION", "MESSAGE"),
            (
                (
                    ", ".join(names[v.wf_version_id]) or v.wf_version_id,
                    v.workflow_id,
                    v.created_at,
                    v.operation,
                    preview(v.commit_message),
                )
                for v in found
            ),
            "No versions.",
        )
    listing.note_next_page(more)

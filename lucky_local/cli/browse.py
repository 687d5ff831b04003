"""`lucky workflows`, `versions`, `invocations`, `show` and `cost`."""

from functools import partial
from typing import Annotated, Literal

import typer

from lucky_local._core.formatting import short
from lucky_local._recording.trace_tree import seconds
from lucky_local.cli import listing, output
from lucky_local.cli.listing import PAGE, Limit, Offset, OfRun, OfWorkflow, Since, Until, whole_id
from lucky_local.cli.options import Db, Json, hand_down, open_store
from lucky_local.cli.show import show
from lucky_local.cli.words import Dollars, preview, took
from lucky_local.cli.workflow_import import import_workflow

app = typer.Typer()
workflow_group = typer.Typer()
app.add_typer(workflow_group, name="workflows")
workflow_group.command("import")(import_workflow)


@workflow_group.callback(invoke_without_command=True)
def workflows(
    context: typer.Context,
    limit: Limit = PAGE,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List workflows, newest first, or import one."""
    if hand_down(context, db=db, as_json=as_json):
        return
    with open_store(db) as store:
        found, more = listing.page(store.list_workflows, limit, offset)
        latest = {
            version.workflow_id: version.wf_version_id
            for workflow in found
            for version in store.list_versions(workflow.wf_id, limit=1)
        }
    if as_json:
        output.as_json([vars(w) | {"latest_version_id": latest.get(w.wf_id)} for w in found])
    else:
        listing.table(
            ("WORKFLOW", "CREATED", "LATEST VERSION", "DESCRIPTION"),
            (
                (w.wf_id, w.created_at, short(latest.get(w.wf_id, "-")), preview(w.description))
                for w in found
            ),
            "No workflows. `lucky workflows import FILE` adds one, and `lucky demo` shows more.",
        )
    listing.tell_of_more(more)


@app.command()
def versions(
    workflow: Annotated[
        str | None, typer.Argument(metavar="[WORKFLOW]", help="Only of this workflow.")
    ] = None,
    top: Annotated[
        bool, typer.Option("--top", help="Rank those that have run by mean score.")
    ] = False,
    limit: Limit = PAGE,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List versions, newest or best first."""
    with open_store(db) as store:
        workflow_id = whole_id(store, "Workflow", workflow)
        if top:
            ranked = partial(store.evolution.top_versions, workflow_id=workflow_id)
            scores, more = listing.page(ranked, limit, offset)
        else:
            found, more = listing.page(partial(store.list_versions, workflow_id), limit, offset)
    if as_json:
        output.as_json(scores if top else found)
    elif top:
        listing.ranking(scores)
    else:
        listing.table(
            ("VERSION", "WORKFLOW", "CREATED", "OPERATION", "MESSAGE"),
            (
                (
                    v.wf_version_id,
                    v.workflow_id,
                    v.created_at,
                    v.operation,
                    preview(v.commit_message),
                )
                for v in found
            ),
            "No versions.",
        )
    listing.tell_of_more(more)


@app.command()
def invocations(
    status: Annotated[
        Literal["queued", "running", "completed", "failed", "rolled_back"] | None,
        typer.Option(help="Only with this status."),
    ] = None,
    workflow: OfWorkflow = None,
    version: Annotated[str | None, typer.Option(metavar="ID", help="Only of this version.")] = None,
    run: OfRun = None,
    generation: Annotated[
        str | None, typer.Option(metavar="ID", help="Only of this generation.")
    ] = None,
    case: Annotated[
        str | None, typer.Option(metavar="ID", help="Only on this dataset record.")
    ] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only with this text in a message.")
    ] = None,
    limit: Limit = PAGE,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List invocations, newest first."""
    listing.check_window(since, until)
    with open_store(db) as store:
        matching = partial(
            store.list_invocations,
            workflow_id=whole_id(store, "Workflow", workflow),
            wf_version_id=whole_id(store, "WorkflowVersion", version),
            run_id=whole_id(store, "EvolutionRun", run),
            generation_id=whole_id(store, "Generation", generation),
            dataset_record_id=whole_id(store, "DatasetRecord", case),
            status=status,
            since=since,
            until=until,
            search=search,
        )
        found, more = listing.page(matching, limit, offset)
    if as_json:
        output.as_json([vars(row) | {"score": row.score} for row in found])
    else:
        listing.table(
            ("INVOCATION", "VERSION", "STATUS", "STARTED", "TOOK", "SCORE", "COST", "INPUT"),
            (
                (
                    *(row.wf_invocation_id, short(row.wf_version_id), row.status, row.start_time),
                    *(took(seconds(row)), row.score, Dollars(row.usd_cost)),
                    preview(row.workflow_input, 32),
                )
                for row in found
            ),
            "No invocations match.",
        )
    listing.tell_of_more(more)


app.command()(show)


@app.command()
def cost(
    by: Annotated[
        Literal["model", "node", "workflow", "day"], typer.Option(help="Days are in UTC.")
    ] = "model",
    workflow: OfWorkflow = None,
    run: OfRun = None,
    since: Since = None,
    until: Until = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Add up cost and tokens."""
    listing.check_window(since, until)
    with open_store(db) as store:
        lines = store.cost(
            by,
            workflow_id=whole_id(store, "Workflow", workflow),
            run_id=whole_id(store, "EvolutionRun", run),
            since=since,
            until=until,
        )
    if as_json:
        output.as_json(lines)
        return
    groups = [(f"(no {by})" if line.key is None else line.key, [line]) for line in lines]
    listing.table(
        ("DAY (UTC)" if by == "day" else by.upper(), "COST", "CALLS", "TOKENS IN", "TOKENS OUT"),
        (
            (
                label,
                Dollars(sum(line.usd_cost for line in group)),
                sum(line.node_invocations for line in group),
                sum(line.input_tokens for line in group),
                sum(line.output_tokens for line in group),
            )
            for label, group in (groups and [*groups, ("Total", lines)])
        ),
        "No cost is recorded.",
    )
    if unitemized := sum(line.unitemized_usd_cost for line in lines):
        output.say(
            f"\n{Dollars(unitemized)} of this is on no node, so it has no model or tokens: it was "
            "recorded on the invocation alone, or the nodes were pruned."
        )

"""`lucky traces import`: records the traces in OTLP files."""

from pathlib import Path
from typing import Annotated

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, expand_patterns, open_for_import, shared_options

app = typer.Typer()
group = typer.Typer(
    help="Import OpenTelemetry traces.", no_args_is_help=True, callback=shared_options
)
app.add_typer(group, name="traces")

_MAX_LISTED = 20


@group.command("import")
def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            callback=expand_patterns,
            help="OTLP JSON or protobuf, gzipped or not.",
        ),
    ],
    workflow: Annotated[
        str | None, typer.Option(metavar="ID", help="The workflow. Default: the service's name.")
    ] = None,
    version: Annotated[
        str | None,
        typer.Option(metavar="ID", help="The version, created if new. Default: the service's."),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Record each trace as an invocation. Importing it again adds nothing."""
    with open_for_import(db, *files) as store:
        report = store.files.import_traces(files, workflow_id=workflow, wf_version_id=version)
    if as_json:
        output.as_json(report)
        return
    traces = report.traces
    output.table(
        ("INVOCATION", "WORKFLOW", "STATUS", "SPANS", "NEW"),
        (
            (t.wf_invocation_id, t.workflow_id, t.status, t.spans, t.new_nodes)
            for t in traces[:_MAX_LISTED]
        ),
    )
    if len(traces) > _MAX_LISTED:
        output.say(f"… and {len(traces) - _MAX_LISTED:,} more. --json lists them all.")
    output.say(
        f"Read {output.count(report.spans, 'span')} in {output.count(len(traces), 'trace')}. "
        f"Added {output.count(report.new_nodes, 'node invocation')} and "
        f"{output.count(report.new_messages, 'message')}."
    )
    if running := sum(trace.status == "running" for trace in traces):
        output.say(
            f"Left {output.count(running, 'invocation')} running, because no root span was found."
        )
    if any(
        (workflow or t.workflow_id, version or t.wf_version_id) != (t.workflow_id, t.wf_version_id)
        for t in traces
    ):
        output.say("A trace that was recorded before keeps its workflow and version.")

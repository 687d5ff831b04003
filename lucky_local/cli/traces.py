"""`lucky traces`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, open_store, shared_options

app = typer.Typer()
group = typer.Typer(
    help="Bring in OpenTelemetry traces.", no_args_is_help=True, callback=shared_options
)
app.add_typer(group, name="traces")

_MOST_LISTED = 20


@group.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="OTLP JSON.")],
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
    from lucky_local._traces import importing
    from lucky_local._traces.naming import Naming
    from lucky_local._traces.recorder import Recorder

    recorder = Recorder(Naming(workflow, version), lambda text: output.note(f"Warning: {text}"))
    with importing.traces_in(files) as found, open_store(db, create=True) as store:
        traces = store._database.write(partial(importing.record, recorder, found))
    totals = {
        name: sum(getattr(trace, name) for trace in traces)
        for name in ("spans", "new_nodes", "new_messages")
    }
    if as_json:
        output.as_json({**totals, "traces": traces})
        return
    output.table(
        ("INVOCATION", "WORKFLOW", "STATUS", "SPANS", "NEW"),
        (
            (t.wf_invocation_id, t.workflow_id, t.status, t.spans, t.new_nodes)
            for t in traces[:_MOST_LISTED]
        ),
    )
    if len(traces) > _MOST_LISTED:
        output.say(f"… and {len(traces) - _MOST_LISTED:,} more. --json lists them all.")
    output.say(
        f"Read {output.count(totals['spans'], 'span')} in {output.count(len(traces), 'trace')}. "
        f"Added {output.count(totals['new_nodes'], 'node invocation')} and "
        f"{output.count(totals['new_messages'], 'message')}."
    )
    if running := sum(trace.status == "running" for trace in traces):
        output.say(f"Left {output.count(running, 'invocation')} running, for want of a root span.")
    if any(
        (workflow or t.workflow_id, version or t.wf_version_id) != (t.workflow_id, t.wf_version_id)
        for t in traces
    ):
        output.say("A trace that was recorded before keeps its workflow and version.")

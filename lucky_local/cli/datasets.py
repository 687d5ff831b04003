"""`lucky datasets`."""

from pathlib import Path
from typing import Annotated

import typer

from lucky_local import DatasetVersionSummary
from lucky_local.cli import listing, output
from lucky_local.cli.cells import preview
from lucky_local.cli.listing import MAX_LIMIT, Offset, resolve_id
from lucky_local.cli.options import Db, Json, defer_to_subcommand, open_for_import, open_store

app = typer.Typer()
group = typer.Typer()
app.add_typer(group, name="datasets")


@group.callback(invoke_without_command=True)
def datasets(context: typer.Context, db: Db = None, as_json: Json = False) -> None:
    """List datasets, or show or import one."""
    if not defer_to_subcommand(context, db=db, as_json=as_json):
        list_(db, as_json)


@group.command("import")
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON Lines, JSON, CSV or TSV.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The dataset.")],
    inputs: Annotated[
        list[str],
        typer.Option("--input", metavar="COLUMN", help="The input. Repeat it to get an object."),
    ],
    expected: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The ground truth. Repeat it to get an object."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a file not in Unicode, such as cp1252.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Make a file's cases the latest version of a dataset."""
    with open_for_import(db, file) as store, output.progress_bar() as advance:
        report = store.datasets.import_file(
            file,
            name=name,
            input=inputs,
            expected=expected or (),
            encoding=encoding,
            progress=advance,
        )
    if as_json:
        output.as_json(report)
        return
    cases = output.count(report.cases, "case")
    if report.is_new_version:
        output.say(f"Imported {cases} into {name}, {report.added:,} of them new.")
    else:
        output.say(f"Nothing changed: {name} already has these {cases}.")
    if report.duplicates:
        output.say(f"Left out {output.count(report.duplicates, 'repeat')} of an earlier case.")
    output.say(f"Version {report.dataset_version_id}")


@group.command("list")
def list_(db: Db = None, as_json: Json = False) -> None:
    """List datasets, with the size of each one's latest version."""
    with open_store(db) as store:
        found = store.datasets.summaries()
    if as_json:
        output.as_json(found)
    else:
        listing.table(
            ("NAME", "CASES", "VERSIONS", "UPDATED", "ID"),
            ((it.name, it.cases, it.versions, it.updated_at, it.dataset_id) for it in found),
            "No datasets. `lucky datasets import FILE` adds one.",
        )


@group.command()
def show(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A dataset's name or ID.")],
    version: Annotated[
        str | None, typer.Option(metavar="ID", help="A dataset version. Default: the latest.")
    ] = None,
    pending: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Only cases that this workflow version has not run."),
    ] = None,
    limit: Annotated[
        int, typer.Option(min=0, max=MAX_LIMIT, metavar="N", help="Cases to show.")
    ] = 10,
    offset: Offset = 0,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show a dataset's versions and cases."""
    with open_store(db) as store:
        found = store.datasets.describe(
            name,
            dataset_version_id=resolve_id(store, "DatasetVersion", version),
            pending_for=resolve_id(store, "WorkflowVersion", pending),
            limit=limit,
            offset=offset,
        )
    if as_json:
        output.as_json(found)
        return
    size = ("Pending" if pending else "Cases", found.cases)
    output.facts([("Dataset", found.name), ("ID", found.dataset_id), size])
    if found.versions:
        output.say()
        shown = found.dataset_version_id
        output.table(
            ("VERSION", "CASES", "CREATED", ""),
            (
                (it.dataset_version_id, it.cases, it.created_at, _remark(it, shown))
                for it in found.versions
            ),
        )
    if records := found.records:
        output.say()
        output.table(
            ("CASE", "INPUT", "EXPECTED"),
            (
                (r.dataset_record_id, preview(r.workflow_input, 40), preview(r.ground_truth, 40))
                for r in records
            ),
        )
    if (more := found.cases - offset - len(records)) > 0:
        output.note(f"{more:,} more. Use --limit and --offset, or --json for whole values.")


def _remark(version: DatasetVersionSummary, shown: str | None) -> str:
    return "shown" if version.dataset_version_id == shown else "" if version.is_whole else "partial"

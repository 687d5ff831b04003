"""`lucky results`."""

import io
import sys
from typing import Annotated

import typer

from lucky_local import CaseResult, MetricSummary, Results, VersionResult
from lucky_local.cli import listing, output
from lucky_local.cli.cells import cost, mean, measured, preview, short, took
from lucky_local.cli.listing import MAX_LIMIT, PAGE_SIZE, Metric, Minimize, Split, resolve_id
from lucky_local.cli.options import Db, Json, open_store

app = typer.Typer()


@app.command()
def results(
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="Its name or ID.")],
    split: Split = None,
    metric: Metric = None,
    minimize: Minimize = None,
    version: Annotated[
        list[str] | None,
        typer.Option(metavar="VERSION", help="Only this version. May be repeated."),
    ] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="A row for each case and version.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_LIMIT,
            metavar="N",
            help=f"With --cases, this many cases. Default: {PAGE_SIZE}, or all as JSON or CSV.",
        ),
    ] = None,
    offset: Annotated[
        int, typer.Option(min=0, max=MAX_LIMIT, metavar="N", help="With --cases, skip this many.")
    ] = 0,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Rank the versions that ran on a dataset, with their scores, failures, cost and time."""
    if as_csv and as_json:
        raise typer.BadParameter("Give --csv or --json, not both.")
    if (limit or offset) and not cases:
        raise typer.BadParameter("--limit and --offset page through --cases. Add it.")
    limit = limit or (None if as_csv or as_json else PAGE_SIZE)
    with open_store(db) as store:
        found = store.results(
            dataset,
            split=split,
            metric=metric,
            minimize=minimize,
            versions=version and [resolve_id(store, "WorkflowVersion", each) for each in version],
            cases=cases,
            limit=limit,
            offset=offset,
        )
    if as_json:
        output.as_json(found if found.rows is None else found.rows)
    elif as_csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(newline="")  # or Windows would change line breaks in cells
        output.say(found.to_csv().removesuffix("\n"))
    elif not found.versions:
        output.say(f"No version has run {_scope(found)}. store.evaluate() runs one.")
    elif found.rows is None:
        _print_versions(found)
    else:
        _print_cases(found, found.rows)
    if split is None and found.split and len(found.splits) > 1:
        others = ", ".join([*found.splits, "all"])
        output.note(f"These are the results on {found.split}. --split takes {others}.")
    if cases and limit and offset + limit < found.cases:
        listing.note_next_page(offset + limit)


def _scope(found: Results) -> str:
    split = f", split {found.split}" if found.split else ""
    return f"{found.dataset}{split} ({output.count(found.cases, 'case')})"


def _labels(found: Results) -> dict[str, str]:
    """A name comes with its workflow where there are several."""
    several = len({each.workflow_id for each in found.versions}) > 1
    return {
        each.wf_version_id: (each.name and f"{each.workflow_id}/" * several + each.name)
        or short(each.wf_version_id)
        for each in found.versions
    }


def _print_versions(found: Results) -> None:
    others = [name for name in found.score_names if name != found.metric]
    labels = _labels(found)
    direction = "lowest" if found.minimize else "highest"
    output.say(f"{_scope(found)}, {direction} {found.metric} first\n")
    output.table(
        (
            *("VERSION", output.cell(found.metric), "95% INTERVAL", "SCORED", "FAILED"),
            *(*map(output.cell, others), "COST OF A PASS", "TIME A CASE"),
        ),
        (
            (
                *(labels[each.wf_version_id], measured(each.mean, found.metric)),
                *(_interval(each, found.metric), each.cases, each.failed),
                *(_other_score(each, each.scores[name]) for name in others),
                *(cost(each), took(each.mean_seconds)),
            )
            for each in found.versions
        ),
    )
    best = found.versions[0]
    if best.untested and best.mean is not None:
        output.say(
            f"\n{labels[best.wf_version_id]} ranks first, but has no result for "
            f"{best.untested:,} of the {found.cases:,} cases."
        )


def _interval(version: VersionResult, metric: str) -> str | None:
    ends = version.interval or ()
    return " to ".join(output.cell(measured(end, metric)) for end in ends) or None


def _other_score(version: VersionResult, score: MetricSummary) -> object:
    """Its failures are repeated only where they are not those of the FAILED column."""
    return mean(score.mean, 0 if score.failed == version.failed else score.failed)


def _print_cases(found: Results, rows: list[CaseResult]) -> None:
    others = [name for name in found.score_names if name != found.metric]
    labels = _labels(found)
    listing.table(
        (
            *("INPUT", "VERSION", output.cell(found.metric), *map(output.cell, others)),
            *("ANSWER", "EXPECTED", "INVOCATION"),
        ),
        (
            (
                *(preview(row.input, 32), labels[row.wf_version_id]),
                "failed" if row.failed else measured(row.value, found.metric),
                *(row.scores[name] for name in others),
                preview(row.error or row.answer, 32),
                *(preview(row.expected, 20), row.wf_invocation_id),
            )
            for row in rows
        ),
        "No version has run these cases.",
    )

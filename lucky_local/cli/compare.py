"""`lucky compare`."""

from typing import Annotated, Any

import typer

from lucky_local import Comparison, FlippedCase, NotFound
from lucky_local._internal import verdict
from lucky_local.cli import output
from lucky_local.cli.cells import cost, mean, measured, preview, short, took
from lucky_local.cli.listing import Metric, Minimize, Split, resolve_id
from lucky_local.cli.options import EXIT_INCOMPLETE, Db, Json, VersionA, VersionB, open_store

app = typer.Typer()


@app.command()
def compare(
    a: VersionA,
    b: VersionB,
    metric: Metric = None,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only on this dataset's current cases.")
    ] = None,
    split: Split = None,
    minimize: Minimize = None,
    fail_if_worse: Annotated[
        bool,
        typer.Option(
            "--fail-if-worse",
            help="Exit 3 if B is worse beyond noise, and 1 if there is no case to compare.",
        ),
    ] = False,
    limit: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many lost and won cases to list, each.")
    ] = 5,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Compare version B with A on the dataset cases that both ran."""
    with open_store(db) as store:
        a, b = (resolve_id(store, "WorkflowVersion", each) for each in (a, b))
        found = store.compare(a, b, metric=metric, dataset=dataset, split=split, minimize=minimize)
        shown = [*found.flipped[: found.lost][:limit], *found.flipped[found.lost :][::-1][:limit]]
        inputs = [store.datasets.load_record(f.dataset_record_id).workflow_input for f in shown]
    if as_json:
        output.as_json(found)
    else:
        _print_sides(found)
        output.say()
        print_counts(found)
        if shown:
            output.say()
            _print_flips(found, shown, inputs)
        if found.cases or not fail_if_worse:
            output.say("\n" + "\n".join(verdict.lines(found)))
    # A gate that had nothing to judge must not let a change through.
    if fail_if_worse and not found.cases:
        raise NotFound(verdict.conclusion(found))
    if fail_if_worse and found.verdict == "worse":
        raise typer.Exit(EXIT_INCOMPLETE)


def _print_sides(found: Comparison) -> None:
    output.table(
        ("", "VERSION", "MEAN SCORE", "COST OF A PASS", "TIME A CASE"),
        (
            (
                *(letter, side.name or short(side.wf_version_id)),
                mean(measured(side.mean_score, found.metric), side.failed),
                *(cost(side), took(side.mean_seconds)),
            )
            for letter, side in (("A", found.a), ("B", found.b))
        ),
    )


def print_counts(found: Comparison, a: str = "A", b: str = "B") -> None:
    facts: list[tuple[str, object]] = [
        ("Metric", f"{found.metric} ({'lower' if found.minimize else 'higher'} is better)"),
        *([("Split", found.split)] if found.split else []),
        ("Cases", found.cases),
        (f"Won by {b}", found.won),
        (f"Lost by {b}", found.lost),
        ("Tied", found.tied),
    ]
    if found.mean_difference is not None:
        difference = f"{found.mean_difference:+.3g}"
        if found.interval:
            difference += " (95% interval {:+.3g} to {:+.3g})".format(*found.interval)
        if found.a.failed or found.b.failed:
            difference += " where both scored"
        facts.append(("Mean difference", difference))
    if found.cases:
        p_value = f"p = {found.p_value:.3g}" if found.p_value else "p < 1e-300"
        facts.append(("Sequential test" if found.sequential else "Sign test", p_value))
    for letter, side in ((a, found.a), (b, found.b)):
        if side.unscored:
            unscored = output.count(side.unscored, "invocation")
            facts.append(("Not in the mean", f"{unscored} of {letter} with no score"))
        if side.unmatched:
            unmatched = output.count(side.unmatched, "case")
            facts.append(("Left out", f"{unmatched} for which only {letter} has a result"))
    output.facts(facts)


def _print_flips(found: Comparison, shown: list[FlippedCase], inputs: list[Any]) -> None:
    def score(value: float | None) -> object:
        return "failed" if value is None else measured(value, found.metric)

    output.table(
        ("FLIPPED", "A", "B", "INPUT", "INVOCATION OF A", "INVOCATION OF B"),
        (
            (
                *("won" if flip.won else "lost", score(flip.a_score), score(flip.b_score)),
                *(preview(asked, 36), flip.a_invocation_id, flip.b_invocation_id),
            )
            for flip, asked in zip(shown, inputs, strict=True)
        ),
    )
    if hidden := len(found.flipped) - len(shown):
        output.say(f"{hidden:,} more flipped. Raise --limit, or use --json.")

"""`lucky compare`."""

from typing import Annotated

import typer

from lucky_local import Comparison, NotFound
from lucky_local._internal import SIGNIFICANT
from lucky_local.cli import output
from lucky_local.cli.cells import Dollars, preview, short, took
from lucky_local.cli.listing import resolve_id
from lucky_local.cli.options import EXIT_INCOMPLETE, Db, Json, VersionA, VersionB, open_store

app = typer.Typer()

_NO_CASES = (
    "The versions have no scored dataset case in common. Run both on the same cases, and record "
    "dataset_record_id and fitness."
)


@app.command()
def compare(
    a: VersionA,
    b: VersionB,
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
        found = store.compare(*(resolve_id(store, "WorkflowVersion", each) for each in (a, b)))
        shown = [*found.flipped[: found.lost][:limit], *found.flipped[found.lost :][::-1][:limit]]
        inputs = [store.datasets.load_record(f.dataset_record_id).workflow_input for f in shown]
    if as_json:
        output.as_json(found)
    else:
        _print_sides(found)
        if shown:
            output.say()
            output.table(
                ("FLIPPED", "A", "B", "INPUT", "INVOCATION OF A", "INVOCATION OF B"),
                (
                    (
                        *("won" if f.won else "lost", f.a_score, f.b_score),
                        *(preview(asked, 36), f.a_invocation_id, f.b_invocation_id),
                    )
                    for f, asked in zip(shown, inputs, strict=True)
                ),
            )
            if hidden := len(found.flipped) - len(shown):
                output.say(f"{hidden:,} more flipped. Raise --limit, or use --json.")
        if found.cases or not fail_if_worse:
            output.say(f"\n{_verdict(found)}")
    # A gate that had nothing to judge must not let a change through.
    if fail_if_worse and not found.cases:
        raise NotFound(_NO_CASES)
    if fail_if_worse and found.verdict == "worse":
        raise typer.Exit(EXIT_INCOMPLETE)


def _print_sides(found: Comparison) -> None:
    sides = {"A": found.a, "B": found.b}
    output.table(
        ("", "VERSION", "MEAN SCORE", "COST OF A PASS", "TIME A CASE"),
        (
            (name, short(s.wf_version_id), s.mean_score, Dollars(s.usd_cost), took(s.mean_seconds))
            for name, s in sides.items()
        ),
    )
    output.say()
    facts: list[tuple[str, object]] = [
        ("Cases", found.cases),
        ("Won by B", found.won),
        ("Lost by B", found.lost),
        ("Tied", found.tied),
    ]
    if found.mean_difference is not None:
        difference = f"{found.mean_difference:+.3g}"
        if found.interval:
            difference += " (95% interval {:+.3g} to {:+.3g})".format(*found.interval)
        p_value = f"p = {found.p_value:.3g}" if found.p_value else "p < 1e-300"
        facts += [("Mean difference", difference), ("Sign test", p_value)]
    for name, side in sides.items():
        if side.unscored:
            unscored = output.count(side.unscored, "invocation")
            facts.append(("Left out", f"{unscored} of {name} with no score"))
        if side.unmatched:
            unmatched = output.count(side.unmatched, "case")
            facts.append(("Left out", f"{unmatched} on which only {name} has a score"))
    output.facts(facts)


def _verdict(found: Comparison) -> str:
    if found.mean_difference is None:
        return _NO_CASES
    if not found.flipped:
        return "A and B scored the same on every case."
    if found.verdict == "unclear":
        return (
            f"The difference may be noise: chance alone often splits cases {found.won:,} to "
            f"{found.lost:,} or more unevenly (p is not below {SIGNIFICANT}). More cases may tell."
        )
    is_better = found.verdict == "better"
    text = f"B is {found.verdict}: it {'wins' if is_better else 'loses'} more cases than chance "
    text += "is likely to explain."
    if (found.mean_difference > 0) != is_better:
        text += f" But its mean score is no {'higher' if is_better else 'lower'}: read the flips."
    return text

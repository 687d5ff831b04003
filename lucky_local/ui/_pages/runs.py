"""The list of evolution runs, and the page of one."""

from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from lucky_local import Conflict, NotFound, VersionScore
from lucky_local._internal import formatting
from lucky_local.ui._context import PageContext, download, slices_of, url
from lucky_local.ui._drawing.chart import chart
from lucky_local.ui._drawing.lineage import SHADES, lineage
from lucky_local.ui._formats import money, score
from lucky_local.ui._queries import overview, sync_summary

_NOT_YOURS = "This run was pulled from a teammate, so only they can stop it."


def runs(context: PageContext) -> Response:
    page = context.paged(context.store.evolution.list_runs, 25)
    latest = {row.run_id: context.read(overview.latest_generation, row.run_id) for row in page.rows}
    return context.show("runs.html", page=page, latest=latest)


def run(context: PageContext) -> Response:
    evolution = context.store.evolution
    found = evolution.load_run(context.id)
    stats = evolution.generation_stats(context.id)
    ranked = evolution.top_versions(context.id, limit=None)
    members = context.read(overview.members, context.id)
    best_id = ranked[0].wf_version_id if ranked and ranked[0].mean_score is not None else None
    with suppress(NotFound):
        best_id = best_id or evolution.best_version(context.id).wf_version_id
    scores = {each.wf_version_id: each.mean_score for each in ranked}
    drawn = lineage(members, scores, best_id)
    numbers = [str(each.number) for each in stats]
    lines = {"best": [s.best_score for s in stats], "mean": [s.mean_score for s in stats]}
    costs = {"cost": [s.usd_cost or None for s in stats]}
    return context.show(
        "run.html",
        run=found,
        refusal=context.read(sync_summary.is_teammates_run, context.id) and _NOT_YOURS,
        stats=stats,
        generations=context.paged(slices_of(stats), 100),
        top=context.paged(slices_of(ranked), 10, "top"),
        members={member.wf_version_id: member for member in members},
        best_id=best_id,
        best_score=best_id and scores.get(best_id),
        best_caveat=_caveat(ranked[0]) if ranked and ranked[0].cases else None,
        highest=max((each.mean_score or 0 for each in ranked), default=1),
        first_id=next(iter(drawn.dots), None),
        lineage=drawn,
        failed={each.wf_version_id: each.failed for each in ranked},
        shades=SHADES,
        score_chart=chart(numbers, lines, score, caption="Generation {}"),
        cost_chart=chart(numbers, costs, money, from_zero=True, caption="Generation {}"),
    )


def _caveat(best: VersionScore) -> str:
    partly = [f"on only {formatting.count(best.cases, 'case')}"] if best.untested else []
    return ", ".join([*partly, *([f"{best.failed:,} failed"] if best.failed else [])])


def best(context: PageContext) -> Response:
    version = context.store.evolution.best_version(context.id)
    return download(version.dsl, version.wf_version_id)


def stop(context: PageContext) -> Response:
    if context.read(sync_summary.is_teammates_run, context.id):
        raise Conflict(_NOT_YOURS)
    context.store.evolution.stop_run(context.id)
    return RedirectResponse(url("/run", id=context.id), 303)

"""Evolution runs, and one of them."""

from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from lucky_local._evolution.runs import RUNS
from lucky_local.ui._drawing.chart import chart
from lucky_local.ui._drawing.lineage import SHADES, lineage
from lucky_local.ui._formats import money, score
from lucky_local.ui._queries import overview, sync_summary
from lucky_local.ui._visit import Visit, download, slices_of, url
from lucky_schema.errors import Conflict, NotFound

_NOT_YOURS = "This run was pulled from a teammate, so only they can stop it."


def runs(visit: Visit) -> Response:
    page = visit.paged(visit.store.evolution.list_runs, 25)
    latest = {row.run_id: visit.read(overview.latest_generation, row.run_id) for row in page.rows}
    return visit.show("runs.html", page=page, latest=latest)


def run(visit: Visit) -> Response:
    evolution = visit.store.evolution
    found = evolution.load_run(visit.id)
    stats = evolution.generation_stats(visit.id)
    ranked = evolution.top_versions(visit.id, limit=None)
    members = visit.read(overview.members, visit.id)
    best_id = ranked[0].wf_version_id if ranked and ranked[0].mean_score is not None else None
    with suppress(NotFound):
        best_id = best_id or evolution.best_version(visit.id).wf_version_id
    scores = {each.wf_version_id: each.mean_score for each in ranked}
    drawn = lineage(members, scores, best_id)
    numbers = [str(each.number) for each in stats]
    lines = {"best": [s.best_score for s in stats], "mean": [s.mean_score for s in stats]}
    costs = {"cost": [s.usd_cost or None for s in stats]}
    return visit.show(
        "run.html",
        run=found,
        refusal=visit.read(sync_summary.is_teammates, RUNS, visit.id) and _NOT_YOURS,
        stats=stats,
        generations=visit.paged(slices_of(stats), 100),
        top=visit.paged(slices_of(ranked), 10, "top"),
        members={member.wf_version_id: member for member in members},
        best_id=best_id,
        best_score=best_id and scores.get(best_id),
        few_cases=ranked[0].cases if any(v.cases > ranked[0].cases for v in ranked) else None,
        first_id=next(iter(drawn.dots), None),
        lineage=drawn,
        shades=SHADES,
        score_chart=chart(numbers, lines, score, caption="Generation {}"),
        cost_chart=chart(numbers, costs, money, from_zero=True, caption="Generation {}"),
    )


def best(visit: Visit) -> Response:
    version = visit.store.evolution.best_version(visit.id)
    return download(version.dsl, version.wf_version_id)


def stop(visit: Visit) -> Response:
    if visit.read(sync_summary.is_teammates, RUNS, visit.id):
        raise Conflict(_NOT_YOURS)
    visit.store.evolution.stop_run(visit.id)
    return RedirectResponse(url("/run", id=visit.id), 303)

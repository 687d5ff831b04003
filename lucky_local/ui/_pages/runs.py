"""The list of evolution runs, and the page of one."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.responses import RedirectResponse, Response

from lucky_local import Conflict, GenerationStats, NotFound, RunProgress, VersionScore
from lucky_local._internal import formatting
from lucky_local.ui._context import PageContext, download, slices_of, url
from lucky_local.ui._drawing.chart import chart
from lucky_local.ui._drawing.lineage import SHADES, lineage
from lucky_local.ui._drawing.steps import steps
from lucky_local.ui._formats import Scale, money, scale
from lucky_local.ui._queries import overview, sync_summary
from lucky_local.ui._queries import runs as queries

_NOT_YOURS = "This run was pulled from a teammate, so only they can stop it."
_VERDICTS = {"accepted": "accepted", "rejected": "rejected"}


def runs(context: PageContext) -> Response:
    page = context.paged(partial(context.store.evolution.list_runs, owner=context.get("owner")), 25)
    latest = {row.run_id: context.read(overview.latest_generation, row.run_id) for row in page.rows}
    return context.show("runs.html", page=page, latest=latest)


def run(context: PageContext) -> Response:
    evolution = context.store.evolution
    answers = context.read(queries.answers, context.id)
    stats = evolution.generation_stats(context.id)
    ranked = answers.ranked
    members = context.read(overview.members, context.id)
    best_id = answers.results.best
    with suppress(NotFound):
        best_id = best_id or evolution.best_version(context.id).wf_version_id
    scores = {each.wf_version_id: each.mean_score for each in ranked}
    top = context.paged(slices_of(ranked), 10, "top")
    headline = [answers.gain.seed_score, answers.gain.best_score] if answers.gain else []
    means = scale([*headline, *(each.mean_score for each in top.rows)])
    return context.show(
        "run.html",
        run=answers.results.run,
        refusal=context.read(sync_summary.is_teammates_run, context.id) and _NOT_YOURS,
        gain=answers.gain,
        progress=answers.progress,
        frontier=answers.frontier,
        stats=stats,
        generations=context.paged(slices_of(stats), 100),
        top=top,
        means=means,
        members={member.wf_version_id: member for member in members},
        best_id=best_id,
        highest=max((each.mean_score or 0 for each in ranked), default=1),
        lineage=lineage(members, scores, best_id),
        ranked={each.wf_version_id: each for each in ranked},
        caveats={each.wf_version_id: _caveats(each) for each in ranked},
        shades=SHADES,
        **_proposals(context, answers),
        **_progress_charts(answers.progress, means),
        **_generation_charts(stats, means),
    )


def _caveats(version: VersionScore) -> list[str]:
    """What a version's mean does not tell."""
    notes = [f"{version.failed:,} failed"] if version.failed else []
    if version.untested:
        notes.insert(0, f"on only {formatting.count(version.cases, 'case')}")
    return notes if version.cases or version.failed else []


def _proposals(context: PageContext, answers: queries.RunAnswers) -> dict[str, Any]:
    status = context.choice("show", _VERDICTS)
    wanted = [each for each in answers.candidates if status in (None, each.status)]
    page = context.paged(slices_of(wanted), 10, "proposals")
    changes = context.read(queries.changes_of, answers.results, page.rows)
    recorded = filter(None, (each.proposal_id for each in changes))
    return {
        "reflections": {key: context.read(queries.reflection, key) for key in recorded},
        "proposals": page,
        "changes": changes,
        "change_scores": scale(it for each in changes for it in (each.score, each.parent_score)),
        "verdicts": Counter(each.status for each in answers.candidates),
    }


def _progress_charts(found: RunProgress, means: Scale) -> dict[str, Any]:
    points = found.points
    return {
        "by_evaluations": steps(
            points, lambda it: it.evaluations, found.evaluations, "{:,.10g}".format, means
        ),
        "by_dollars": steps(
            points, lambda it: it.usd_cost, found.usd_cost, scale([], "usd_cost"), means
        ),
    }


def _generation_charts(stats: list[GenerationStats], means: Scale) -> dict[str, Any]:
    draw = partial(chart, [str(each.number) for each in stats], caption="Generation {}")
    lines = {"best": [it.best_score for it in stats], "mean": [it.mean_score for it in stats]}
    failures = [f"{each.failed:,} failed" if each.failed else "" for each in stats]
    costs = {"cost": [each.usd_cost or None for each in stats]}
    return {
        "score_chart": draw(lines, means, missing="no score", notes=failures),
        "cost_chart": draw(costs, money, from_zero=True, notes=list(map(_cost_note, stats))),
    }


def _cost_note(generation: GenerationStats) -> str:
    notes = ["estimated"] if generation.estimated_usd_cost else []
    if unknown := generation.unknown_cost_calls:
        notes.append(f"{formatting.count(unknown, 'call')} of unknown cost")
    return " · ".join(notes)


def best(context: PageContext) -> Response:
    version = context.store.evolution.best_version(context.id)
    return download(version.dsl, version.wf_version_id)


def stop(context: PageContext) -> Response:
    if context.read(sync_summary.is_teammates_run, context.id):
        raise Conflict(_NOT_YOURS)
    context.store.evolution.stop_run(context.id)
    return RedirectResponse(url("/run", id=context.id), 303)

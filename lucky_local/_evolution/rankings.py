"""Ranks versions, and sums up the generations of an optimisation run."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection

from lucky_local._core.formatting import count, short
from lucky_local._core.operation import store_method
from lucky_local._evaluation import outcomes, splits
from lucky_local._evaluation.outcomes import FITNESS
from lucky_local._evaluation.ranking_rule import Tally, ranked
from lucky_local._evolution.optimiser_ranking import (
    as_the_optimiser_ranked,
    ranked_attempts,
    scores_whole_versions,
)
from lucky_local._evolution.runs import GENERATIONS, RUNS
from lucky_local._recording import version_names
from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.engine import rows
from lucky_schema.engine.query import OF_WORKFLOW, Query, page_bounds
from lucky_schema.errors import NotFound, warn
from lucky_schema.interruptions import invocation_interrupted_sql
from lucky_schema.tables import WorkflowInvocation, WorkflowVersion

_Invocations = Query[WorkflowInvocation]


@dataclass(frozen=True)
class GenerationStats:
    """One generation of a run. `best_score` and `best_failed` are of its top-ranked version.

    `mean_score` is over the cases that its versions scored, and `failed` counts those that they
    failed. These four are on `split`, while the invocations and the cost cover every split.
    """

    generation_id: str
    number: int
    population: int
    invocations: int
    unscored: int
    mean_score: float | None
    best_score: float | None
    usd_cost: float
    best_workflow_version_id: str | None
    start_time: datetime
    end_time: datetime | None
    failed: int = 0
    best_failed: int = 0
    split: str | None = None
    estimated_usd_cost: float = 0.0
    unknown_cost_calls: int = 0


@dataclass(frozen=True)
class VersionScore:
    """A version in a ranking. `mean_score` is over the `cases` that it scored.

    Read it beside `failed`, the cases that it failed, and `untested`, how many fewer cases it has
    a result for than the most tested version. These are on `split`, while the invocations and the
    cost cover every split.
    """

    wf_version_id: str
    mean_score: float | None
    cases: int
    invocations: int
    unscored: int
    usd_cost: float
    failed: int = 0
    untested: int = 0
    name: str | None = None
    split: str | None = None
    estimated_usd_cost: float = 0.0
    unknown_cost_calls: int = 0


class Entry(Tally):
    """A version's tally on the chosen cases, with its totals over all of them."""

    def __init__(self, version: outcomes.VersionAttempts, chosen: splits.Selection) -> None:
        cases = ranked_attempts(version.by_case, chosen).values()
        super().__init__(version.wf_version_id, cases, FITNESS)
        every = version.by_case.values()
        self.invocations = sum(map(len, every))
        self.unscored = sum(outcomes.unscored(attempts, FITNESS) for attempts in every)
        self.spent = version.spent


def _rank(
    db: Connection,
    query: _Invocations,
    chosen: splits.Selection,
    run_id: str | None = None,
    generation_id: str | None = None,
) -> list[Entry]:
    found = outcomes.attempts_by_version(
        db, query.condition, query.parameters, named_scores=False, in_run=run_id is not None
    )
    return rank_attempts(db, found, chosen, run_id, generation_id)


def rank_attempts(
    db: Connection,
    found: Iterable[outcomes.VersionAttempts],
    chosen: splits.Selection,
    run_id: str | None,
    generation_id: str | None = None,
) -> list[Entry]:
    ranking = ranked([Entry(version, chosen) for version in found])
    if run_id is None:
        return ranking
    return as_the_optimiser_ranked(db, ranking, chosen, run_id, generation_id)


def choose_split(db: Connection, query: _Invocations, split: str | None) -> splits.Selection:
    sql = f"""SELECT DISTINCT +dataset_record_id FROM "WorkflowInvocation" WHERE {query.condition}
        AND +dataset_record_id IS NOT NULL AND NOT {invocation_interrupted_sql()}"""
    ran = [case for (case,) in db.execute(sql, query.parameters)]
    return splits.select(splits.of_cases(db, ran), ran, split)


@store_method("evolution.top_versions")
def top_versions(
    db: Connection,
    run_id: str | None = None,
    *,
    generation_id: str | None = None,
    workflow_id: str | None = None,
    wf_version_id: str | None = None,
    split: str | None = None,
    limit: int | None = 10,
    offset: int = 0,
) -> list[VersionScore]:
    """Rank the versions that ran by their fitness, best first. Those with no score come last.

    Versions rank by their mean over cases, with a failed case as a worst score, less an allowance
    for luck that shrinks as a version runs more cases. Where the cases span splits, validation is
    used, else test; `split="all"` pools them. In an optimiser's run, its own scores decide.
    """
    page_bounds(limit, offset)
    query = Query(
        INVOCATIONS,
        run_id=run_id,
        generation_id=generation_id,
        wf_version_id=version_names.id_for(db, wf_version_id, workflow_id),
    )
    if workflow_id is not None:
        query.where(OF_WORKFLOW, VERSIONS.encode("workflow_id", workflow_id))
    if run_id is not None:
        rows.require(db, RUNS, run_id)
    elif generation_id is not None and (generation := rows.get(db, GENERATIONS, generation_id)):
        run_id = generation.run_id
    # The whole run decides the split, so that all its generations are ranked on the same one.
    chosen = choose_split(db, Query(INVOCATIONS, run_id=run_id) if run_id else query, split)
    entries = _rank(db, query, chosen, run_id, generation_id)
    return version_scores(db, entries, chosen, run_id, limit, offset)


def score_of_latest(db: Connection, wf_version_id: str, invocations: int | None) -> VersionScore:
    """A version's entry in `top_versions`, from only its latest invocations, or from all."""
    latest = """rowid IN (SELECT rowid FROM "WorkflowInvocation" WHERE wf_version_id = ?
        ORDER BY start_time DESC LIMIT ?)"""
    query = Query(INVOCATIONS).where(latest, wf_version_id, page_bounds(invocations)[0])
    chosen = choose_split(db, query, None)
    found = version_scores(db, _rank(db, query, chosen), chosen, None, 1)
    return found[0] if found else VersionScore(wf_version_id, None, 0, 0, 0, 0.0)


def version_scores(
    db: Connection,
    entries: list[Entry],
    chosen: splits.Selection,
    run_id: str | None,
    limit: int | None = None,
    offset: int = 0,
) -> list[VersionScore]:
    has_no_cases = run_id is not None and scores_whole_versions(db, run_id)
    most_tested = max((entry.tested for entry in entries), default=0)
    page = entries[offset:][:limit]
    names = version_names.name_of(db, [entry.wf_version_id for entry in page])
    return [
        VersionScore(
            wf_version_id=entry.wf_version_id,
            name=names.get(entry.wf_version_id),
            mean_score=entry.mean,
            cases=len(entry.values),
            failed=entry.failed,
            untested=0 if has_no_cases else most_tested - entry.tested,
            split=chosen.split,
            invocations=entry.invocations,
            unscored=entry.unscored,
            **entry.spent._asdict(),
        )
        for entry in page
    ]


@store_method("evolution.best_version")
def best_version(db: Connection, run_id: str) -> WorkflowVersion:
    """Return the first of a run's top versions. It warns if others ran more cases than that one.

    In a run without scores, it is the best that a generation last named.
    """
    rows.require(db, RUNS, run_id)
    top = next(iter(top_versions(db, run_id, limit=1)), None)
    if top and top.mean_score is not None:
        if top.untested:
            warn(
                f"Version {top.name or short(top.wf_version_id)} ranks first, but has results for "
                f"{count(top.untested, 'case')} fewer than another. Check its lead with "
                "`lucky compare`."
            )
        return rows.load(db, VERSIONS, top.wf_version_id)
    named = Query(GENERATIONS, run_id=run_id).where("best_workflow_version_id IS NOT NULL")
    if generation := named.first(db, "number DESC"):
        return rows.load(db, VERSIONS, generation.best_workflow_version_id)
    raise NotFound(
        f"Run {run_id!r} has no best version yet: none of its invocations has a score, and no "
        "generation names one. Record a fitness, or give complete_generation() the best."
    )


@store_method("evolution.generation_stats")
def generation_stats(db: Connection, run_id: str) -> list[GenerationStats]:
    """Sum up each generation of a run, in order.

    The population is the versions that were made in a generation or ran in it. Where the run's
    cases span splits, the scores are those of the validation split.
    """
    rows.require(db, RUNS, run_id)
    chosen = choose_split(db, Query(INVOCATIONS, run_id=run_id), None)
    stats = []
    for generation in Query(GENERATIONS, run_id=run_id).rows(db, "number, rowid"):
        generation_id = generation.generation_id
        query = Query(INVOCATIONS, generation_id=generation_id)
        ran = _rank(db, query, chosen, run_id, generation_id)
        made = 'SELECT wf_version_id FROM "WorkflowVersion" WHERE generation_id = ?'
        population = {row[0] for row in db.execute(made, (generation_id,))}
        stats.append(
            GenerationStats(
                generation_id=generation_id,
                number=generation.number,
                population=len(population | {entry.wf_version_id for entry in ran}),
                invocations=sum(entry.invocations for entry in ran),
                unscored=sum(entry.unscored for entry in ran),
                mean_score=outcomes.mean([value for entry in ran for value in entry.values]),
                best_score=ran[0].mean if ran else None,
                best_failed=ran[0].failed if ran else 0,
                failed=sum(entry.failed for entry in ran),
                split=chosen.split,
                **outcomes.total([entry.spent for entry in ran])._asdict(),
                best_workflow_version_id=generation.best_workflow_version_id,
                start_time=generation.start_time,
                end_time=generation.end_time,
            )
        )
    return stats

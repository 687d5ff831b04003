"""How generations and versions scored. An invocation without a score is never a zero."""

from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection

from lucky_local._core.operation import store_method
from lucky_local._evolution.runs import GENERATIONS, RUNS
from lucky_local._recording.invocations import INVOCATIONS
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.engine import rows
from lucky_schema.engine.query import OF_WORKFLOW, Query, page_bounds
from lucky_schema.errors import NotFound
from lucky_schema.tables import WorkflowVersion
from lucky_schema.tables.workflows import SCORE_SQL


@dataclass(frozen=True)
class GenerationStats:
    """`mean_score` is over invocations, and `best_score` is the best version's mean."""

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


@dataclass(frozen=True)
class VersionScore:
    """`cases` counts the different cases among its scored invocations."""

    wf_version_id: str
    mean_score: float | None
    cases: int
    invocations: int
    unscored: int
    usd_cost: float


# MATERIALIZED, or the fitness would be parsed again for each use of the score.
_BY_VERSION = f"""
    WITH scored AS MATERIALIZED (
        SELECT wf_version_id, usd_cost, {SCORE_SQL} AS score,
            coalesce(dataset_record_id, rowid) AS sample
        FROM "WorkflowInvocation" WHERE {{condition}})
    SELECT wf_version_id, avg(score) AS mean,
        count(DISTINCT sample) FILTER (WHERE score IS NOT NULL) AS cases,
        count(*), count(*) - count(score), total(usd_cost)
    FROM scored GROUP BY wf_version_id
    ORDER BY mean DESC NULLS LAST, cases DESC, round(avg(usd_cost), 12), wf_version_id
    LIMIT ? OFFSET ?"""


@store_method("evolution.top_versions")
def top_versions(
    db: Connection,
    run_id: str | None = None,
    *,
    generation_id: str | None = None,
    workflow_id: str | None = None,
    wf_version_id: str | None = None,
    limit: int | None = 10,
    offset: int = 0,
) -> list[VersionScore]:
    """The versions that ran, by mean score, best first. Those with no score come last.

    Among equals, more cases win, and then the lower cost of an invocation.
    """
    if run_id is not None:
        rows.require(db, RUNS, run_id)
    query = Query(
        INVOCATIONS, run_id=run_id, generation_id=generation_id, wf_version_id=wf_version_id
    )
    if workflow_id is not None:
        query.where(OF_WORKFLOW, VERSIONS.encode("workflow_id", workflow_id))
    sql = _BY_VERSION.format(condition=query.condition)
    found = db.execute(sql, (*query.parameters, *page_bounds(limit, offset)))
    return [VersionScore(*row) for row in found]


@store_method("evolution.best_version")
def best_version(db: Connection, run_id: str) -> WorkflowVersion:
    """The first of the run's top versions. Without scores, the last best that it named."""
    rows.require(db, RUNS, run_id)
    top = top_versions(db, run_id, limit=1)
    if top and top[0].mean_score is not None:
        return rows.load(db, VERSIONS, top[0].wf_version_id)
    named = Query(GENERATIONS, run_id=run_id).where("best_workflow_version_id IS NOT NULL")
    if generation := named.first(db, "number DESC"):
        return rows.load(db, VERSIONS, generation.best_workflow_version_id)
    raise NotFound(
        f"Run {run_id!r} has no best version yet: none of its invocations has a score, and no "
        "generation names one. Record a fitness, or give complete_generation() the best."
    )


@store_method("evolution.generation_stats")
def generation_stats(db: Connection, run_id: str) -> list[GenerationStats]:
    """One entry for each generation of a run, in order.

    The population is the versions that were made in a generation or ran in it.
    """
    rows.require(db, RUNS, run_id)
    stats = []
    for generation in Query(GENERATIONS, run_id=run_id).rows(db, "number, rowid"):
        generation_id = generation.generation_id
        ran = top_versions(db, generation_id=generation_id, limit=None)
        made = 'SELECT wf_version_id FROM "WorkflowVersion" WHERE generation_id = ?'
        population = {row[0] for row in db.execute(made, (generation_id,))}
        invocations, unscored = sum(v.invocations for v in ran), sum(v.unscored for v in ran)
        total = sum((v.mean_score or 0) * (v.invocations - v.unscored) for v in ran)
        stats.append(
            GenerationStats(
                generation_id=generation_id,
                number=generation.number,
                population=len(population | {v.wf_version_id for v in ran}),
                invocations=invocations,
                unscored=unscored,
                mean_score=total / (invocations - unscored) if invocations > unscored else None,
                best_score=ran[0].mean_score if ran else None,
                usd_cost=sum((v.usd_cost for v in ran), 0.0),
                best_workflow_version_id=generation.best_workflow_version_id,
                start_time=generation.start_time,
                end_time=generation.end_time,
            )
        )
    return stats

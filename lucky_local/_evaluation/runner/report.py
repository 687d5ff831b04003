"""The report that `evaluate` returns."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING

from lucky_local._core import frames
from lucky_local._evaluation import outcomes
from lucky_local._evaluation.case_results import CaseResult, case_results
from lucky_local._evaluation.comparison import Comparison, compare_on
from lucky_local._evaluation.ranking_rule import Tally
from lucky_local._evaluation.results import MetricSummary, flat_record, summarize
from lucky_local._evaluation.runner import report_text
from lucky_local._evaluation.runner.early_stop import EarlyStop
from lucky_local._evaluation.runner.plan import Plan
from lucky_local._evaluation.runner.scheduler import Stopped
from lucky_local._evaluation.runner.scorers import Scorer
from lucky_local._evaluation.runner.setup import Setup
from lucky_local._evaluation.runner.totals import Totals
from lucky_schema.engine.database import Database
from lucky_schema.engine.jobs import Job

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class EvaluationReport:
    """What one call of `evaluate` did, and where the version now stands on its `cases`.

    `ran` counts the cases for which the task was called, `failed` those of them that failed, and
    `reused` those whose output was already stored. Each repeat counts. `usd_cost` is what this call
    spent, of which `scorer_usd_cost` went to scorers.

    `scores` and `means` cover reused results too. `error` is the task's first exception, and
    `scorer_errors` has each scorer's. `notes` are the warnings that print below the table.
    """

    title: str
    wf_version_id: str
    cases: int
    ran: int
    reused: int
    failed: int
    scores: dict[str, MetricSummary]
    usd_cost: float
    scorer_usd_cost: float
    estimated_usd_cost: float
    unknown_cost_calls: int
    stopped: Stopped | None
    comparison: Comparison | None
    error: Exception | None
    scorer_errors: dict[str, Exception]
    notes: list[str]
    _load_rows: Callable[[], list[CaseResult]] = field(compare=False)

    @property
    def means(self) -> dict[str, float | None]:
        """Each score's mean over the cases that have it. Read it beside `failed`."""
        return {name: summary.mean for name, summary in self.scores.items()}

    @cached_property
    def rows(self) -> list[CaseResult]:
        """Each case's input, answer, scores and error. They are read from the file on first use."""
        return self._load_rows()

    def to_pandas(self) -> "pandas.DataFrame":
        """Return `rows` as a DataFrame with a column for each score. It needs pandas."""
        names = list(self.scores)
        return frames.to_pandas([flat_record(vars(row), row.scores, names) for row in self.rows])

    def __repr__(self) -> str:
        return report_text.as_text(self)

    def _repr_html_(self) -> str:
        return report_text.as_html(self)


def make_report(
    db: Connection,
    path: Path | None,
    setup: Setup,
    scorers: Sequence[Scorer],
    plan: Plan,
    totals: Totals,
    early_stop: EarlyStop | None,
    stopped: Stopped | None,
) -> EvaluationReport:
    version_id, metric = setup.wf_version_id, setup.metric(scorers, totals)
    names = [name for each in scorers for name in totals.score_names[each] or [each.name]]
    attempts = outcomes.only(outcomes.attempts_of(db, version_id), plan.jobs).values()
    scores = {
        name: summarize(Tally(version_id, attempts, name), name)
        for name in names or [outcomes.FITNESS]
    }
    if not (scorers or scores[outcomes.FITNESS].cases):
        scores = {}
    comparison = None
    if setup.baseline_id:
        comparison = compare_on(
            db,
            setup.baseline_id,
            version_id,
            early_stop.drawn[: early_stop.judged]
            if early_stop and early_stop.is_decided
            else setup.compared,
            metric=metric,
            split=setup.split,
            sequential=early_stop is not None,
        )
    load = partial(
        case_results,
        cases=setup.cases,
        case_ids=setup.case_ids,
        version_ids=[version_id],
        metric=metric,
        score_names=list(scores),
    )
    return EvaluationReport(
        title=setup.title,
        wf_version_id=version_id,
        cases=len(plan.jobs),
        ran=totals.succeeded + totals.failed,
        reused=len(plan.reused),
        failed=totals.failed,
        scores=scores,
        **totals.cost._asdict(),
        scorer_usd_cost=totals.scorer_cost.usd_cost,
        stopped=stopped,
        comparison=comparison,
        error=totals.first_error,
        scorer_errors={scorer.name: error for scorer, error in totals.scorer_errors.items()},
        notes=totals.notes,
        # Outputs can be large. A store in memory holds them anyway, and cannot be opened again.
        _load_rows=partial(_read_file, path, load) if path else partial(list, load(db)),
    )


def _read_file(path: Path, load: Job[list[CaseResult]]) -> list[CaseResult]:
    """On a connection of its own, since a report is often read after its store is closed."""
    with closing(Database(path, create=False)) as database:
        return database.read(load)

"""`store.results`: how every version did on a dataset, in summary and case by case."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from lucky_local._core import frames
from lucky_local._core.operation import store_method
from lucky_local._core.spreadsheet import Cells
from lucky_local._datasets.cases import CaseSet, cases_of
from lucky_local._evaluation import metrics, outcomes, significance, splits
from lucky_local._evaluation.bulk_outcomes import VersionCases, cases_by_version
from lucky_local._evaluation.case_results import CaseResult, case_results
from lucky_local._evaluation.outcomes import Outcome
from lucky_local._evaluation.ranking_rule import Standing, ranked
from lucky_local._evaluation.scores import MEASURES
from lucky_local._recording import version_names
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.engine import rows
from lucky_schema.engine.query import page_bounds
from lucky_schema.tables import WorkflowVersion

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class MetricSummary:
    """One version by one metric: the mean over the `cases` that have a value, with a 95% interval.

    Read it beside `failed`, the cases on which the version crashed or scored NaN or an infinity.
    """

    mean: float | None
    interval: tuple[float, float] | None
    cases: int
    failed: int


@dataclass(frozen=True)
class VersionResult:
    """One version on a dataset. `mean`, `interval`, `cases` and `failed` are by the chosen metric.

    `untested` counts the cases for which it has neither a value nor a failure. `scores` has every
    score by name. `usd_cost` is that of one pass over the cases that it ran.
    """

    wf_version_id: str
    name: str | None
    workflow_id: str
    mean: float | None
    interval: tuple[float, float] | None
    cases: int
    failed: int
    untested: int
    scores: dict[str, MetricSummary]
    usd_cost: float
    estimated_usd_cost: float
    unknown_cost_calls: int
    mean_seconds: float | None


@dataclass(frozen=True)
class Results:
    """The `versions` that ran on a dataset, best first by `metric`.

    `split` is the one that was used, of the dataset's `splits`, and `cases` is its size.
    `rows` is None unless `cases=True` was given.
    """

    dataset: str
    dataset_version_id: str | None
    split: str | None
    splits: list[str]
    metric: str
    minimize: bool
    score_names: list[str]
    cases: int
    versions: list[VersionResult]
    rows: list[CaseResult] | None

    def records(self) -> list[dict[str, Any]]:
        """Return flat dicts with a key for each score: of the `rows` if any, else the versions.

        A score whose name another key has gets `score_` in front.
        """
        if self.rows is not None:
            return [flat_record(vars(row), row.scores, self.score_names) for row in self.rows]
        records = []
        for version in self.versions:
            fields: dict[str, Any] = {}
            for key, value in vars(version).items():
                low, high = version.interval or (None, None)
                fields |= {"low": low, "high": high} if key == "interval" else {key: value}
            means = {name: summary.mean for name, summary in version.scores.items()}
            records.append(flat_record(fields, means, self.score_names))
        return records

    def to_pandas(self) -> "pandas.DataFrame":
        """Return `records()` as a DataFrame. It needs pandas."""
        return frames.to_pandas(self.records())

    def to_csv(self) -> str:
        """Return `records()` as CSV. Text that a spreadsheet would run as a formula is escaped."""
        text, cells, records = io.StringIO(), Cells(), self.records()
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        table.writerows(map(cells.sanitize, record) for record in records[:1])
        for record in records:
            values = (_as_cell(value) for value in record.values())
            table.writerow(map(cells.sanitize, values))
        cells.warn_if_cut()
        return text.getvalue()


def _as_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def flat_record(
    fields: dict[str, Any], scores: dict[str, float | None], names: Iterable[str]
) -> dict[str, Any]:
    """`fields`, with a key for each of the `names` in place of their `scores`."""
    record = {key: value for key, value in fields.items() if key != "scores"}
    for name in names:
        key = name
        while key in record:
            key = f"score_{key}"
        record[key] = scores.get(name)
    return record


@store_method("results")
def results(
    db: Connection,
    dataset: str,
    *,
    split: str | None = None,
    metric: str | None = None,
    minimize: bool | None = None,
    versions: Sequence[WorkflowVersion | str] | None = None,
    dataset_version_id: str | None = None,
    cases: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> Results:
    """Rank the versions that ran on a dataset, with intervals, failures, cost and time.

    `metric` is a score's name, `usd_cost` or `seconds`; the default is the fitness. Lower is better
    for those two, and with `minimize=True`. Where the results span splits, validation is used, else
    test; `split="all"` pools them. `versions` keeps to some versions, by ID or name.

    `cases=True` adds `rows`, one for each case and version. `limit` and `offset` page through the
    cases. `to_pandas()` gives those rows, or else the versions.
    """
    page_bounds(limit, offset)
    case_set = cases_of(db, dataset, dataset_version_id)
    table = results_table(db, case_set, split, metric, minimize, versions)
    if not cases:
        return table.summary
    return replace(table.summary, rows=table.rows(db, table.case_ids[offset:][:limit]))


@dataclass(frozen=True)
class ResultsTable:
    """A `summary`, with what it was made from: each version's outcome on each case, by its metric.

    `case_ids` are those of the split, in order. `case_costs` has each version's cost of one case.
    """

    summary: Results
    case_set: CaseSet
    case_ids: list[str]
    outcomes: dict[str, dict[str, Outcome]]
    case_costs: dict[str, float]

    def rows(
        self, db: Connection, case_ids: Sequence[str], version_ids: Sequence[str] | None = None
    ) -> list[CaseResult]:
        """Of all versions, best first, unless some are given."""
        summary = self.summary
        order = version_ids or [each.wf_version_id for each in summary.versions]
        return case_results(db, self.case_set, case_ids, order, summary.metric, summary.score_names)


def results_table(
    db: Connection,
    case_set: CaseSet,
    split: str | None,
    metric: str | None,
    minimize: bool | None,
    versions: Sequence[WorkflowVersion | str] | None,
) -> ResultsTable:
    found = _cases_by_version(db, case_set, versions)
    ran = chain.from_iterable(each.cases for each in found.values())
    chosen = splits.select(splits.of_dataset(db, case_set), set(ran), split)
    case_ids = [case for case in case_set.ids(db) if case in chosen]
    wanted = set(case_ids)
    found = {key: kept for key, each in found.items() if (kept := each.only(wanted)).cases}

    metric, names = metrics.choose(metric, [each.examples for each in found.values()])
    minimize = outcomes.is_minimized(metric, minimize)
    by_version = {key: each.outcomes(metric) for key, each in found.items()}
    standings = [Standing(key, by_version[key].values(), found[key].pass_cost) for key in found]
    labels = version_names.name_of(db, found)
    best_first = []
    for standing in ranked(standings, minimize=minimize):
        key, by_metric = standing.wf_version_id, summarize(standing, metric)
        result = VersionResult(
            wf_version_id=key,
            name=labels.get(key),
            workflow_id=str(rows.require(db, VERSIONS, key)["workflow_id"]),
            **vars(by_metric),
            untested=len(case_ids) - standing.tested,
            scores={
                name: by_metric if name == metric else _summarize_other(key, found[key], name)
                for name in names
            },
            **standing.pass_cost._asdict(),
            mean_seconds=found[key].mean_seconds,
        )
        best_first.append(result)
    summary = Results(
        dataset=case_set.dataset.name,
        dataset_version_id=case_set.dataset_version_id,
        split=chosen.split,
        splits=list(case_set.named_splits(db)),
        metric=metric,
        minimize=minimize,
        score_names=names,
        cases=len(case_ids),
        versions=best_first,
        rows=None,
    )
    case_costs = {each.wf_version_id: each.case_cost for each in standings}
    return ResultsTable(summary, case_set, case_ids, by_version, case_costs)


def _cases_by_version(
    db: Connection, cases: CaseSet, versions: Sequence[WorkflowVersion | str] | None
) -> dict[str, VersionCases]:
    condition, parameters = cases.condition("dataset_record_id")
    if versions is not None:
        given = [versions] if isinstance(versions, str | WorkflowVersion) else versions
        condition += " AND wf_version_id IN (SELECT value FROM json_each(?))"
        parameters += (json.dumps([version_names.resolve(db, each) for each in given]),)
    return cases_by_version(db, condition, parameters)


def _summarize_other(wf_version_id: str, cases: VersionCases, name: str) -> MetricSummary:
    return summarize(Standing(wf_version_id, cases.outcomes(name).values(), cases.pass_cost), name)


def summarize(tally: Standing, metric: str) -> MetricSummary:
    is_pass_fail = metric not in MEASURES and set(tally.values) <= {0, 1}
    interval = significance.pass_rate_interval if is_pass_fail else significance.interval
    return MetricSummary(tally.mean, interval(tally.values), len(tally.values), tally.failed)

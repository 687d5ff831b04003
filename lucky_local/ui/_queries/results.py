"""What the pages of results, comparisons and cases read. Every figure is the library's."""

import json
from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import compress
from sqlite3 import Connection
from typing import NamedTuple

from lucky_local._datasets.cases import cases_of
from lucky_local._evaluation import metrics, outcomes, splits
from lucky_local._evaluation.comparison import gain
from lucky_local._evaluation.outcomes import Outcome
from lucky_local._evaluation.results import ResultsTable as ResultsTable
from lucky_local._evaluation.results import results_table
from lucky_local._evaluation.scores import MEASURES as MEASURES

_UNTESTED = Outcome(None, False)


def table(
    db: Connection,
    dataset: str,
    dataset_version_id: str | None,
    split: str | None,
    metric: str | None,
    minimize: bool | None,
    versions: Sequence[str],
) -> ResultsTable:
    cases = cases_of(db, dataset, dataset_version_id)
    return results_table(db, cases, split, metric, minimize, versions or None)


def last_evaluated(db: Connection) -> str | None:
    """The ID of the dataset of the last case that was recorded."""
    sql = """SELECT dataset_id FROM "WorkflowInvocation" AS it
        JOIN "DatasetRecord" USING (dataset_record_id) WHERE it.rowid = (
            SELECT max(+rowid) FROM "WorkflowInvocation" INDEXED BY invocation_by_case
            WHERE dataset_record_id IS NOT NULL)"""
    return next((str(key) for (key,) in db.execute(sql)), None)


def oldest(db: Connection, version_ids: Iterable[str]) -> str:
    sql = """SELECT wf_version_id FROM "WorkflowVersion"
        WHERE wf_version_id IN (SELECT value FROM json_each(?))
        ORDER BY created_at, rowid LIMIT 1"""
    return str(db.execute(sql, (json.dumps(list(version_ids)),)).fetchone()[0])


class Flips(NamedTuple):
    """The cases that a version won and lost against another, as `compare` counts them."""

    won: set[str]
    lost: set[str]


def flips(found: ResultsTable, baseline: str, wf_version_id: str) -> Flips:
    before, after = found.outcomes[baseline], found.outcomes[wf_version_id]
    # Most scores take few values, so each pair of outcomes is judged once.
    judge = cache(partial(_direction, minimize=found.summary.minimize))
    directions = list(map(judge, map(before.get, after), after.values()))
    won, lost = (set(compress(after, map(wanted.__eq__, directions))) for wanted in (1, -1))
    return Flips(won, lost)


def _direction(before: Outcome | None, after: Outcome, minimize: bool) -> int:
    found = gain(before or _UNTESTED, after, minimize) or 0
    return (found > 0) - (found < 0)


def failures(found: ResultsTable, version_ids: Iterable[str]) -> set[str]:
    """The cases that any of these versions failed."""
    failing = {each.wf_version_id for each in found.summary.versions if each.failed}
    by_version = (found.outcomes[key] for key in version_ids if key in failing)
    return {case for by_case in by_version for case, each in by_case.items() if each.failed}


def disagreements(found: ResultsTable, version_ids: Iterable[str]) -> set[str]:
    """The cases on which one of these versions wins against another."""

    @cache
    def differ(distinct: frozenset[Outcome | None]) -> bool:
        tested = [each for each in distinct if each and each.is_tested]
        return any(gain(tested[0], other) for other in tested[1:])

    columns = (map(found.outcomes[key].get, found.case_ids) for key in version_ids)
    by_case = map(frozenset, zip(*columns, strict=True))
    return set(compress(found.case_ids, map(differ, by_case)))


class Choices(NamedTuple):
    metrics: list[str]
    splits: list[str]


def comparison_choices(db: Connection, version_ids: Sequence[str]) -> Choices:
    """The metrics and the splits by which these versions can be compared."""
    sides = [outcomes.attempts_of(db, each) for each in version_ids]
    by_case = splits.of_cases(db, {case for side in sides for case in side})
    names = sorted({name for each in by_case.values() for name in each})
    return Choices([*metrics.score_names(sides), *MEASURES], names)

"""Reads how versions did on a whole dataset, without an object for each invocation.

Most cases are *simple*: the version ran them once, and completed. Those are kept as columns, and
their outcome is worked out once for each distinct set of scores. All other cases are read by
`outcomes.attempts_by_version`, and both kinds are judged by `outcomes.outcome`.
"""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import compress, groupby
from operator import itemgetter, sub
from sqlite3 import Connection
from typing import Any, NamedTuple, Self

from lucky_local._evaluation import outcomes
from lucky_local._evaluation.outcomes import Attempt, ByCase, Outcome
from lucky_local._evaluation.scores import MEASURES
from lucky_local._recording import cost_sql
from lucky_local._recording.invocation_costs import COST_COLUMNS_SQL, Cost
from lucky_schema.kinds import TIME, Stored

# A row is simple only if it has an end time here. Finding each author's latest score would double
# the time, so all scores are read, and a case with a repeated name is not simple.
_ROWS = f"""SELECT wf_version_id, dataset_record_id, {outcomes.FITNESS_SQL},
        {outcomes.named_scores_sql("1")},
        start_time, CASE WHEN status = 'completed' THEN end_time END,
        {cost_sql.cost_without_nodes('"WorkflowInvocation"')}
    FROM "WorkflowInvocation"
    WHERE rowid IN (SELECT rowid FROM "WorkflowInvocation" WHERE {{condition}})
        AND {outcomes.NOT_REUSED_SQL}"""
_OF_CASES = "wf_version_id = ? AND dataset_record_id IN (SELECT value FROM json_each(?))"
_COSTS = f"""SELECT dataset_record_id, {COST_COLUMNS_SQL} FROM "WorkflowInvocation"
    INDEXED BY invocation_by_case WHERE {_OF_CASES} AND {outcomes.NOT_REUSED_SQL}"""

_StoredScores = tuple[float | None, str | None]
"""The fitness, and the named scores as `outcomes.parse_scores` takes them."""


class _Columns(NamedTuple):
    cases: Sequence[str] = ()
    scores: Sequence[_StoredScores] = ()
    seconds: Sequence[float] = ()
    usd_cost: Sequence[float] = ()
    estimated_usd_cost: Sequence[float] = ()
    unknown_cost_calls: Sequence[int] = ()


@dataclass(frozen=True)
class VersionCases:
    """The cases on which one version has an attempt that counts."""

    _simple: _Columns
    _others: ByCase

    @property
    def cases(self) -> list[str]:
        return [*self._simple.cases, *self._others]

    def only(self, cases: set[str]) -> Self:
        is_kept = list(map(cases.__contains__, self._simple.cases))
        simple = self._simple if all(is_kept) else _Columns(*_rows_where(self._simple, is_kept))
        return type(self)(simple, outcomes.only(self._others, cases))

    @cached_property
    def examples(self) -> ByCase:
        """At least one case for each distinct set of scores. It may lack its ID, cost and time."""
        distinct = dict(zip(self._simple.scores, self._simple.cases, strict=True))
        return self._others | {case: _attempts(scores) for scores, case in distinct.items()}

    def outcomes(self, metric: str) -> dict[str, Outcome]:
        found: Iterable[Outcome]
        if metric in MEASURES:
            rows = zip(*self._simple[1:], strict=True)
            found = (outcomes.outcome(_attempts(*row), metric) for row in rows)
        else:
            distinct = set(self._simple.scores)
            by_scores = {each: outcomes.outcome(_attempts(each), metric) for each in distinct}
            found = map(by_scores.__getitem__, self._simple.scores)
        by_case = dict(zip(self._simple.cases, found, strict=True))
        by_case.update({case: outcomes.outcome(it, metric) for case, it in self._others.items()})
        return by_case

    @cached_property
    def pass_cost(self) -> Cost:
        usd, estimated, unknown = map(math.fsum, self._simple[-3:])
        of_others = outcomes.cost_of_one_pass(self._others.values())
        return outcomes.total([Cost(usd, estimated, round(unknown)), of_others])

    @property
    def mean_seconds(self) -> float | None:
        others = (outcomes.mean_seconds([each]) for each in self._others.values())
        return outcomes.mean([*self._simple.seconds, *(it for it in others if it is not None)])


def _attempts(
    scores: _StoredScores,
    seconds: float | None = None,
    usd: float = 0.0,
    estimated: float = 0.0,
    unknown: int = 0,
) -> list[Attempt]:
    cost = Cost(usd, estimated, unknown)
    return [Attempt("", "completed", outcomes.parse_scores(*scores), cost, seconds, False)]


def cases_by_version(
    db: Connection, condition: str, parameters: Sequence[Stored]
) -> dict[str, VersionCases]:
    """Read the invocations that meet an SQL condition, which only those of dataset cases may."""
    rows = db.execute(_ROWS.format(condition=condition), parameters).fetchall()
    rows.sort(key=itemgetter(0))  # quicker than ORDER BY, since they come in runs of one version
    return {key: _of_version(db, key, list(group)) for key, group in groupby(rows, itemgetter(0))}


def _of_version(db: Connection, version_id: str, rows: list[Any]) -> VersionCases:
    columns: list[Sequence[Any]] = [list(map(itemgetter(n), rows)) for n in range(1, 7)]
    others: ByCase = {}
    if rest := _not_simple(columns[0], columns[2], columns[4]):
        columns = _rows_where(columns, [case not in rest for case in columns[0]])
        for each in outcomes.attempts_by_version(db, _OF_CASES, (version_id, _as_json(rest))):
            others = each.by_case
    cases, fitness, named, starts, ends, usd = columns
    costs: Iterable[Sequence[Any]] = usd, [0.0] * len(cases), [0] * len(cases)
    if None in usd:
        found = db.execute(_COSTS, (version_id, _as_json(cases)))
        by_case = {row[0]: row[1:] for row in found}
        costs = zip(*map(by_case.__getitem__, cases), strict=True)
    scores = list(zip(fitness, named, strict=True))
    return VersionCases(_Columns(cases, scores, _seconds(starts, ends), *costs), others)


def _not_simple(
    cases: Sequence[str], named: Sequence[str | None], ends: Sequence[str | None]
) -> set[str]:
    found: set[str] = set()
    if len(set(cases)) < len(cases):
        found.update(case for case, invocations in Counter(cases).items() if invocations > 1)
    if None in ends:
        found.update(case for case, end in zip(cases, ends, strict=True) if end is None)
    if repeated := {each for each in set(named) if each and outcomes.repeats_a_name(each)}:
        found.update(compress(cases, map(repeated.__contains__, named)))
    return found


def _seconds(starts: Sequence[str], ends: Sequence[str]) -> list[float]:
    try:
        spans = list(map(sub, *(map(datetime.fromisoformat, each) for each in (ends, starts))))
    except TypeError:  # another program wrote one of two times without a zone
        spans = list(map(sub, map(TIME.decode, ends), map(TIME.decode, starts)))
    return list(map(timedelta.total_seconds, spans))


def _rows_where(columns: Iterable[Sequence[Any]], is_kept: list[bool]) -> list[Sequence[Any]]:
    return [list(compress(column, is_kept)) for column in columns]


def _as_json(cases: Collection[str]) -> str:
    return json.dumps(list(cases))

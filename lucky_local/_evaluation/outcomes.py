"""The one definition of how a version did on a case, for comparisons, rankings and results.

`attempts_by_version` reads the invocations that count, and `outcome` reduces those of one case to a
value. The server's view `lucky_case_results` repeats these rules.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._evaluation.scores import IS_LATEST_SQL, MEASURES
from lucky_local._recording.invocation_costs import COST_COLUMNS_SQL, Cost
from lucky_local._recording.invocations import MINIBATCH, OVERHEAD
from lucky_schema.interruptions import invocation_interrupted_sql
from lucky_schema.kinds import TIME, Stored, refuse
from lucky_schema.tables.scores import SCORE_VALUE
from lucky_schema.tables.workflows import INVALID_SCORE_SQL, LARGEST_SCORE, SCORE_SQL

FITNESS = "fitness"
"""The metric that an invocation's `fitness` column gives."""

_INVALID = -math.inf  # stands for every score that is NaN, infinite or too large
_FAILED = ("failed", "rolled_back")

FITNESS_SQL = f"coalesce({SCORE_SQL}, CASE WHEN {INVALID_SCORE_SQL} THEN -9e999 END)"
NOT_REUSED_SQL = """(instr(extras, '"reused"') = 0
    OR json_extract(extras, '$.lucky_evaluate.reused') IS NULL)"""
"""Searching the text first spares parsing it."""
IS_OVERHEAD_SQL = f"json_extract(extras, '$.{OVERHEAD}') IS NOT NULL"
# Going through the rowids reads the file in order, which is twice as fast as in order of case. The
# plus keeps SQLite from walking the whole index by version to save the sort.
_INVOCATIONS = f"""SELECT wf_version_id, coalesce(dataset_record_id, wf_invocation_id),
        wf_invocation_id, status, {invocation_interrupted_sql()} OR {IS_OVERHEAD_SQL},
        start_time, end_time, {FITNESS_SQL}, {{named_scores}},
        json_extract(extras, '$.lucky_evaluate.repeat'),
        json_extract(extras, '$.lucky_evaluate.stop_early'),
        json_extract(extras, '$.{MINIBATCH}') IS NOT NULL, {COST_COLUMNS_SQL}
    FROM "WorkflowInvocation"
    WHERE rowid IN (SELECT rowid FROM "WorkflowInvocation" WHERE {{condition}}) AND {{reuse}}
    ORDER BY +wf_version_id, +start_time DESC, wf_invocation_id DESC"""


class Attempt(NamedTuple):
    """An invocation that counts. `scores` has its fitness and its named scores."""

    wf_invocation_id: str
    status: str
    scores: Mapping[str, float]
    cost: Cost
    seconds: float | None
    stop_early: bool
    in_minibatch: bool = False


ByCase = dict[str, list[Attempt]]


class VersionAttempts(NamedTuple):
    """`by_case` has each case's newest attempt first. An invocation without a case is its own.

    `spent` also covers the invocations that do not count.
    """

    wf_version_id: str
    by_case: ByCase
    spent: Cost


class Outcome(NamedTuple):
    """How a version did on one case, by one metric.

    It `failed` if it only crashed there, or if a score is NaN or infinite. A failed case has a
    `value` only where the user gave the crash a score. A case with neither is unscored.
    """

    value: float | None
    failed: bool

    @property
    def is_tested(self) -> bool:
        return self.failed or self.value is not None


def named_scores_sql(condition: str) -> str:
    """An invocation's scores as one text, separated by control characters, which no name has."""
    return f"""(SELECT group_concat(name || char(31) || coalesce(value, ''), char(30))
        FROM "InvocationScore"
        WHERE wf_invocation_id = "WorkflowInvocation".wf_invocation_id AND {condition})"""


def attempts_by_version(
    db: Connection,
    condition: str,
    parameters: Sequence[Stored],
    *,
    named_scores: bool = True,
    in_run: bool = False,
) -> Iterator[VersionAttempts]:
    """Read the invocations that meet an SQL condition, one version at a time.

    These do not count: an interrupted one; an optimiser's overhead, such as a reflection; a
    completed one that `evaluate` ran again under the same repeat number; and, unless `in_run`, the
    copy that lends a run a result from outside it.
    """
    sql = _INVOCATIONS.format(
        condition=condition,
        named_scores=named_scores_sql(IS_LATEST_SQL) if named_scores else "NULL",
        reuse="1" if in_run else NOT_REUSED_SQL,
    )
    for version_id, found in groupby(db.execute(sql, parameters), itemgetter(0)):
        yield _of_version(version_id, found)


def attempts_of(db: Connection, wf_version_id: str) -> ByCase:
    """One version's attempts on dataset cases, by case."""
    condition = "wf_version_id = ? AND +dataset_record_id IS NOT NULL"
    return next((each.by_case for each in attempts_by_version(db, condition, [wf_version_id])), {})


def only(by_case: ByCase, cases: Container[str]) -> ByCase:
    return {case: attempts for case, attempts in by_case.items() if case in cases}


def _of_version(version_id: str, found: Iterable[Any]) -> VersionAttempts:
    by_case: ByCase = defaultdict(list)
    costs, repeats = [], set()
    for row in found:
        _, case, key, status, left_out, start, end, fitness, named, repeat, early, mini = row[:-3]
        costs.append(cost := _cost(row[-3:]))
        if left_out:
            continue
        if repeat is not None and status == "completed":
            if (case, repeat) in repeats:
                continue
            repeats.add((case, repeat))
        scores = parse_scores(fitness, named)
        seconds = (TIME.decode(end) - TIME.decode(start)).total_seconds() if end else None
        by_case[case].append(Attempt(key, status, scores, cost, seconds, bool(early), bool(mini)))
    return VersionAttempts(version_id, dict(by_case), total(costs))


# Most invocations repeat a few costs and scores, and sharing those saves time and memory.
_cost = lru_cache(256)(Cost._make)


@lru_cache(256)
def parse_scores(fitness: float | None, named: str | None) -> Mapping[str, float]:
    """Each name's mean over its authors. A score that is named "fitness" replaces the column."""
    scores = {} if fitness is None else {FITNESS: fitness}
    by_name: dict[str, list[float]] = {}
    for entry in named.split("\x1e") if named else ():
        name, _, text = entry.partition("\x1f")
        if text:  # otherwise the score does not apply
            value = SCORE_VALUE.decode(text)
            by_name.setdefault(name, []).append(value if _is_valid(value) else _INVALID)
    for name, values in by_name.items():
        scores[name] = sum(values) / len(values)
    return scores


def repeats_a_name(named: str) -> bool:
    names = [entry.partition("\x1f")[0] for entry in named.split("\x1e")]
    return len(set(names)) < len(names)


def _is_valid(score: float) -> bool:
    return abs(score) < LARGEST_SCORE


def value_of(attempt: Attempt, metric: str) -> float | None:
    """Only a completed attempt has a cost or time to compare: a crash is cheap and quick."""
    if metric not in MEASURES:
        return attempt.scores.get(metric)
    if attempt.status != "completed":
        return None
    if metric == "seconds":
        return attempt.seconds
    return None if attempt.cost.unknown_cost_calls else attempt.cost.usd_cost


def outcome(attempts: Iterable[Attempt], metric: str) -> Outcome:
    """Average the attempts of one case. A crash is forgiven once another attempt has an answer."""
    values = []
    crashed = answered = False
    for attempt in attempts:
        value = value_of(attempt, metric)
        if value is not None and _is_valid(value):
            values.append(value)
        elif value is not None and attempt.status not in _FAILED:
            return Outcome(None, True)
        if attempt.status in _FAILED:
            crashed = True
        elif value is not None or attempt.status == "completed":
            answered = True
    return Outcome(mean(values), crashed and not answered)


def outcomes_of(db: Connection, wf_version_id: str, metric: str = FITNESS) -> dict[str, Outcome]:
    """How one version did on each dataset case that it has an attempt on."""
    return {case: outcome(each, metric) for case, each in attempts_of(db, wf_version_id).items()}


def unscored(attempts: Iterable[Attempt], metric: str) -> int:
    """How many of the attempts have no valid value, whatever their status."""
    values = (value_of(each, metric) for each in attempts)
    return sum(value is None or not _is_valid(value) for value in values)


def is_minimized(metric: str, minimize: bool | None) -> bool:
    """Unless the caller says, lower is better for cost and time, and higher for a score."""
    if minimize not in (None, True, False):
        refuse("minimize", "True, False or None", minimize)
    return metric in MEASURES if minimize is None else bool(minimize)


def representative(attempts: list[Attempt]) -> list[Attempt]:
    """The attempts that stand for a case's cost, time and answer: the completed ones, if any."""
    if len(attempts) == 1:
        return attempts
    return [each for each in attempts if each.status == "completed"] or attempts


def cost_of_one_pass(cases: Iterable[list[Attempt]]) -> Cost:
    """What it costs to run each of these cases once."""
    return total([_mean_cost(representative(attempts)) for attempts in cases])


def _mean_cost(attempts: list[Attempt]) -> Cost:
    if len(attempts) == 1:
        return attempts[0].cost
    usd, estimated, unknown = total([each.cost for each in attempts])
    return Cost(usd / len(attempts), estimated / len(attempts), math.ceil(unknown / len(attempts)))


def mean_seconds(cases: Iterable[list[Attempt]]) -> float | None:
    """The mean time of a case, or None if no attempt has ended."""
    times = map(_mean_seconds, map(representative, cases))
    return mean([seconds for seconds in times if seconds is not None])


def _mean_seconds(attempts: list[Attempt]) -> float | None:
    if len(attempts) == 1:
        return attempts[0].seconds
    return mean([each.seconds for each in attempts if each.seconds is not None])


def total(costs: Sequence[Cost]) -> Cost:
    usd, estimated, unknown = (math.fsum(map(itemgetter(part), costs)) for part in range(3))
    return Cost(usd, estimated, round(unknown))


def mean(values: Sequence[float]) -> float | None:
    return math.fsum(values) / len(values) if values else None

"""What the pages of a dataset and of one case read."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from lucky_local._datasets.cases import Case, CaseSet, cases_of
from lucky_local._evaluation import metrics, outcomes
from lucky_local._evaluation.outcomes import Attempt, Outcome
from lucky_local._evaluation.scores import list_scores
from lucky_local._recording.invocation_costs import Cost, invocation_costs
from lucky_local._recording.invocations import INVOCATIONS
from lucky_schema.engine import rows
from lucky_schema.interruptions import error_of
from lucky_schema.tables import InvocationScore, WorkflowInvocation

_MAX_REPEATS = 10
_NEWEST = f"""SELECT wf_invocation_id FROM "WorkflowInvocation"
    WHERE dataset_record_id = ? AND wf_version_id = ? AND {outcomes.NOT_REUSED_SQL}
    ORDER BY +start_time DESC, wf_invocation_id DESC LIMIT ?"""


def of_version(
    db: Connection,
    dataset_id: str,
    version_id: str | None,
    split: str | None,
    *,
    limit: int,
    offset: int,
) -> list[Case]:
    cases = cases_of(db, dataset_id, version_id, split=split)
    return _load(db, cases, cases.ids(db, limit, offset))


def only_in(
    db: Connection,
    dataset_id: str,
    version_id: str | None,
    other_id: str | None,
    *,
    limit: int,
    offset: int,
) -> list[Case]:
    """The cases of one version of a dataset that another lacks. None stands for an empty one."""
    if version_id is None:
        return []
    cases = cases_of(db, dataset_id, version_id)
    shared = set(cases_of(db, dataset_id, other_id).ids(db) if other_id else ())
    return _load(db, cases, [key for key in cases.ids(db) if key not in shared][offset:][:limit])


def _load(db: Connection, cases: CaseSet, ids: list[str]) -> list[Case]:
    """Without splits and metadata where a pull has not brought those yet."""
    if cases.has_details(db):
        return cases.load(db, ids)
    return CaseSet(cases.dataset, None).load(db, ids)


class Answer(NamedTuple):
    """An invocation with what explains its result. `outcome` is None if it does not count."""

    invocation: WorkflowInvocation
    outcome: Outcome | None
    error: Any
    cost: Cost
    scores: list[InvocationScore]


def answer(db: Connection, wf_invocation_id: str, metric: str) -> Answer:
    [found] = outcomes.attempts_by_version(db, "wf_invocation_id = ?", [wf_invocation_id])
    attempts = [each for of_case in found.by_case.values() for each in of_case]
    return _answer(db, rows.load(db, INVOCATIONS, wf_invocation_id), attempts, metric)


def _answer(db: Connection, row: WorkflowInvocation, counted: list[Attempt], metric: str) -> Answer:
    key = row.wf_invocation_id
    own = [each for each in counted if each.wf_invocation_id == key]
    scores = sorted(list_scores(db, key, latest=True), key=lambda score: score.name)
    outcome = outcomes.outcome(own, metric) if own else None
    return Answer(row, outcome, error_of(row), invocation_costs(db, [key])[key], scores)


def attempt_count(db: Connection, dataset_record_id: str, wf_version_id: str) -> int:
    return len(_attempts(db, dataset_record_id, [wf_version_id]).get(wf_version_id, ()))


def _attempts(db: Connection, case: str, version_ids: Sequence[str]) -> dict[str, list[Attempt]]:
    condition = "dataset_record_id = ? AND wf_version_id IN (SELECT value FROM json_each(?))"
    found = outcomes.attempts_by_version(db, condition, (case, json.dumps(list(version_ids))))
    return {each.wf_version_id: each.by_case.get(case, []) for each in found}


def versions_on_case(
    db: Connection, dataset_record_id: str, first: Sequence[str], *, limit: int, offset: int
) -> list[str]:
    """Those in `first`, and then the one that ran it last. Rows arrive from a pull in any order."""
    sql = f"""SELECT wf_version_id FROM "WorkflowInvocation"
        WHERE dataset_record_id = ? AND {outcomes.NOT_REUSED_SQL} GROUP BY wf_version_id
        ORDER BY (SELECT key FROM json_each(?) WHERE value = wf_version_id) NULLS LAST,
            max(start_time) DESC, wf_version_id LIMIT ? OFFSET ?"""
    found = db.execute(sql, (dataset_record_id, json.dumps(list(first)), limit, offset))
    return [key for (key,) in found]


class VersionAnswers(NamedTuple):
    """A version on one case: its `outcome` over the `counted` invocations, and its answers."""

    wf_version_id: str
    outcome: Outcome
    counted: int
    answers: list[Answer]
    has_more: bool


def answers_to_case(
    db: Connection,
    dataset_record_id: str,
    version_ids: Sequence[str],
    metric: str | None,
    first: Sequence[str],
) -> tuple[str, list[VersionAnswers]]:
    """Also returns the metric, which by default is the one that `results` would choose.

    A version's answers start with its invocation in `first`, or else the one that `results` shows.
    The others follow, newest first.
    """
    attempts = _attempts(db, dataset_record_id, version_ids)
    metric = metric or metrics.choose(None, [{"": each} for each in attempts.values()])[0]
    found = []
    for key in version_ids:
        counted = attempts.get(key, [])
        named = [each for each in counted if each.wf_invocation_id in first]
        leading = [each.wf_invocation_id for each in named or outcomes.representative(counted)]
        newest = db.execute(_NEWEST, (dataset_record_id, key, _MAX_REPEATS + 1))
        ids = list(dict.fromkeys([*leading[:1], *(each for (each,) in newest)]))
        shown = [rows.load(db, INVOCATIONS, each) for each in ids[:_MAX_REPEATS]]
        answers = [_answer(db, row, counted, metric) for row in shown]
        outcome = outcomes.outcome(counted, metric)
        found.append(VersionAnswers(key, outcome, len(counted), answers, len(ids) > len(shown)))
    return metric, found

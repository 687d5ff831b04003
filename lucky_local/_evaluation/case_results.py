"""The result of each version on each of a page of cases, with its answer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from lucky_local._datasets.cases import Case, CaseSet
from lucky_local._evaluation import outcomes
from lucky_local._evaluation.outcomes import Attempt
from lucky_local._recording import version_names
from lucky_local._recording.invocations import INVOCATIONS
from lucky_schema.engine import rows
from lucky_schema.interruptions import error_of


@dataclass(frozen=True)
class CaseResult:
    """One version on one case. `value` is by the chosen metric, and `scores` has each by name.

    Those, the cost and the time are means over its `invocations`. `wf_invocation_id`, `answer` and
    `error` are of the newest that completed, or else of the newest.
    """

    dataset_record_id: str
    split: str | None
    wf_version_id: str
    name: str | None
    input: Any
    expected: Any
    answer: Any
    value: float | None
    failed: bool
    error: str | None
    scores: dict[str, float | None]
    usd_cost: float
    estimated_usd_cost: float
    unknown_cost_calls: int
    seconds: float | None
    invocations: int
    wf_invocation_id: str


def case_results(
    db: Connection,
    cases: CaseSet,
    case_ids: Sequence[str],
    version_ids: Sequence[str],
    metric: str,
    score_names: Sequence[str],
) -> list[CaseResult]:
    """A row for each of these cases that each version ran, in the order given.

    It reads only the invocations of these cases, so a page takes the same time in any dataset.
    """
    condition = """dataset_record_id IN (SELECT value FROM json_each(?))
        AND +wf_version_id IN (SELECT value FROM json_each(?))"""
    parameters = json.dumps(list(case_ids)), json.dumps(list(version_ids))
    by_version = {
        each.wf_version_id: each.by_case
        for each in outcomes.attempts_by_version(db, condition, parameters)
    }
    names = version_names.name_of(db, version_ids)
    return [
        _result(db, case, names.get(version_id), attempts, metric, score_names)
        for case in cases.load(db, case_ids)
        for version_id in version_ids
        if (attempts := by_version.get(version_id, {}).get(case.dataset_record_id))
    ]


def _result(
    db: Connection,
    case: Case,
    name: str | None,
    attempts: list[Attempt],
    metric: str,
    score_names: Sequence[str],
) -> CaseResult:
    shown = rows.load(db, INVOCATIONS, outcomes.representative(attempts)[0].wf_invocation_id)
    return CaseResult(
        dataset_record_id=case.dataset_record_id,
        split=", ".join(case.splits) or None,
        wf_version_id=shown.wf_version_id,
        name=name,
        input=case.input,
        expected=case.expected,
        answer=shown.answer,
        **outcomes.outcome(attempts, metric)._asdict(),
        error=_one_line(error_of(shown)),
        scores={each: outcomes.outcome(attempts, each).value for each in score_names},
        **outcomes.cost_of_one_pass([attempts])._asdict(),
        seconds=outcomes.mean_seconds([attempts]),
        invocations=len(attempts),
        wf_invocation_id=shown.wf_invocation_id,
    )


def _one_line(error: Any) -> str | None:
    """A stored error without its traceback."""
    if isinstance(error, dict) and {"type", "message"} <= error.keys():
        return f"{error['type']}: {error['message']}".removesuffix(": ")
    return error if error is None or isinstance(error, str) else json.dumps(error)

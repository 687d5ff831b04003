"""Two versions, case by case."""

import math
from collections import defaultdict
from dataclasses import dataclass
from sqlite3 import Connection
from statistics import fmean
from typing import Literal, NamedTuple

from lucky_local._core.operation import store_method
from lucky_local._evaluation import significance
from lucky_local._recording.costs import NODES_COST_SQL
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.engine import rows
from lucky_schema.kinds import TIME
from lucky_schema.tables.workflows import SCORE_SQL

SIGNIFICANT = 0.05
Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class ComparedVersion:
    """One side, on the compared cases. `usd_cost` is that of one pass over them.

    Left out are its `unscored` invocations of any case, and the `unmatched` cases on which it
    alone has a score.
    """

    wf_version_id: str
    mean_score: float | None
    usd_cost: float
    mean_seconds: float | None
    invocations: int
    unscored: int
    unmatched: int


@dataclass(frozen=True)
class FlippedCase:
    """Among repeats, the invocations named are the winner's best and the loser's worst."""

    dataset_record_id: str
    a_score: float
    b_score: float
    a_invocation_id: str
    b_invocation_id: str


@dataclass(frozen=True)
class Comparison:
    """`won`, `lost`, the difference and the verdict are from B's side."""

    a: ComparedVersion
    b: ComparedVersion
    cases: int
    won: int
    lost: int
    tied: int
    mean_difference: float | None
    interval: tuple[float, float] | None
    p_value: float
    verdict: Verdict
    flipped: list[FlippedCase]


class _Try(NamedTuple):
    score: float
    wf_invocation_id: str
    usd_cost: float
    seconds: float | None


_Tries = dict[str, list[_Try]]

_OF_VERSION = f"""
    SELECT dataset_record_id, {SCORE_SQL}, wf_invocation_id, max(usd_cost, {NODES_COST_SQL}),
        start_time, end_time
    FROM "WorkflowInvocation" WHERE wf_version_id = ? AND dataset_record_id IS NOT NULL"""


@store_method("compare")
def compare(db: Connection, a: str, b: str) -> Comparison:
    """Compare version `b` with `a` on the dataset cases where both have a score.

    Repeated runs of a case are averaged first. `flipped` has the largest loss first.
    """
    (of_a, unscored_a), (of_b, unscored_b) = _tries(db, a), _tries(db, b)
    cases = sorted(of_a.keys() & of_b.keys())
    flipped = [flip for case in cases if (flip := _flip(case, of_a[case], of_b[case]))]
    flipped.sort(key=lambda flip: flip.b_score - flip.a_score)
    differences = [flip.b_score - flip.a_score for flip in flipped]
    won = sum(difference > 0 for difference in differences)
    lost, tied = len(flipped) - won, len(cases) - len(flipped)
    differences += [0.0] * tied
    p_value = significance.sign_test(won, lost)
    return Comparison(
        a=_side(a, of_a, cases, unscored_a),
        b=_side(b, of_b, cases, unscored_b),
        cases=len(cases),
        won=won,
        lost=lost,
        tied=tied,
        mean_difference=_mean(differences),
        interval=significance.interval(differences),
        p_value=p_value,
        verdict="unclear" if p_value >= SIGNIFICANT else "better" if won > lost else "worse",
        flipped=flipped,
    )


def _tries(db: Connection, wf_version_id: str) -> tuple[_Tries, int]:
    """A version's scored invocations by case, and the number that have no score."""
    stored_id = rows.require(db, VERSIONS, wf_version_id)[VERSIONS.key]
    by_case: _Tries = defaultdict(list)
    unscored = 0
    for case, score, invocation_id, cost, start, end in db.execute(_OF_VERSION, (stored_id,)):
        if score is None:
            unscored += 1
        else:
            seconds = (TIME.decode(end) - TIME.decode(start)).total_seconds() if end else None
            by_case[case].append(_Try(score, invocation_id, cost, seconds))
    return by_case, unscored


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None


def _score(tries: list[_Try]) -> float:
    return fmean([each.score for each in tries])


def _flip(case: str, a: list[_Try], b: list[_Try]) -> FlippedCase | None:
    a_score, b_score = _score(a), _score(b)
    # Averaging rounds: three runs of 0.1 must tie with one.
    if math.isclose(a_score, b_score, rel_tol=1e-14):
        return None
    shown_a, shown_b = (min(a), max(b)) if b_score > a_score else (max(a), min(b))
    return FlippedCase(case, a_score, b_score, shown_a.wf_invocation_id, shown_b.wf_invocation_id)


def _side(wf_version_id: str, by_case: _Tries, cases: list[str], unscored: int) -> ComparedVersion:
    compared = [by_case[case] for case in cases]
    times = (_mean([t.seconds for t in tries if t.seconds is not None]) for tries in compared)
    return ComparedVersion(
        wf_version_id=wf_version_id,
        mean_score=_mean([_score(tries) for tries in compared]),
        usd_cost=math.fsum(fmean([t.usd_cost for t in tries]) for tries in compared),
        mean_seconds=_mean([seconds for seconds in times if seconds is not None]),
        invocations=sum(map(len, compared)),
        unscored=unscored,
        unmatched=len(by_case) - len(cases),
    )

"""Comparing two versions case by case, with a test of whether the difference is noise."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Literal, NamedTuple

from lucky_local._core.operation import store_method
from lucky_local._datasets.cases import cases_of
from lucky_local._evaluation import metrics, outcomes, significance, splits
from lucky_local._evaluation.outcomes import FITNESS, ByCase, Outcome, only
from lucky_local._evaluation.sequential import SequentialTest, draw_order
from lucky_local._recording import version_names
from lucky_schema.errors import InvalidInput
from lucky_schema.tables import WorkflowVersion

SIGNIFICANT = 0.05
Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class ComparedVersion:
    """One side of a comparison, on the compared cases.

    `mean_score` is over the cases that it scored, so read it beside `failed`, which also counts
    the cases on which both sides failed. `usd_cost` is that of one pass. Left out are its
    `unscored` invocations, and the `unmatched` cases for which the other side has no result.
    """

    wf_version_id: str
    mean_score: float | None
    usd_cost: float
    mean_seconds: float | None
    invocations: int
    unscored: int
    unmatched: int
    failed: int = 0
    name: str | None = None
    estimated_usd_cost: float = 0.0
    unknown_cost_calls: int = 0


@dataclass(frozen=True)
class FlippedCase:
    """A case that B `won` or lost. A side that failed on it has the score None.

    Among repeats, the invocations named are the winner's best and the loser's worst.
    """

    dataset_record_id: str
    a_score: float | None
    b_score: float | None
    a_invocation_id: str
    b_invocation_id: str
    won: bool


@dataclass(frozen=True)
class Comparison:
    """Version B against A. `won`, `lost`, the difference and the verdict are from B's side.

    `mean_difference` and its `interval` are over the cases that both sides scored. `split` names
    the split that was used. `sequential` says that `p_value` allows for a run that stopped early.
    """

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
    metric: str = FITNESS
    minimize: bool = False
    split: str | None = None
    sequential: bool = False


@store_method("compare")
def compare(
    db: Connection,
    a: WorkflowVersion | str,
    b: WorkflowVersion | str,
    *,
    metric: str | None = None,
    dataset: str | None = None,
    split: str | None = None,
    minimize: bool | None = None,
) -> Comparison:
    """Compare version `b` with `a` on the dataset cases that both ran. Each may be an ID or a name.

    Repeats of a case are averaged first. A case on which a version only failed, or scored NaN or
    an infinity, is lost against the version that scored it. `flipped` has the largest loss first.

    `metric` is a score's name, `usd_cost` or `seconds`; the default is the fitness. Lower is better
    for those two, and with `minimize=True`. `dataset` keeps to the cases of its latest version.
    Where the cases span splits, validation is used, else test; `split="all"` pools them.
    """
    ids = version_names.resolve(db, a), version_names.resolve(db, b)
    of_a, of_b = (outcomes.attempts_of(db, each) for each in ids)
    if dataset is None:
        by_case = splits.of_cases(db, of_a.keys() | of_b.keys())
    else:
        cases = cases_of(db, dataset)
        members = set(cases.ids(db))
        of_a, of_b = only(of_a, members), only(of_b, members)
        by_case = splits.of_dataset(db, cases)
    chosen = splits.select(by_case, of_a.keys() & of_b.keys(), split)
    metric = _choose_metric(metric, [of_a, of_b])
    sides = _Side(ids[0], only(of_a, chosen), metric), _Side(ids[1], only(of_b, chosen), metric)
    return _compare(db, *sides, outcomes.is_minimized(metric, minimize), chosen.split)


def compare_on(
    db: Connection,
    a: str,
    b: str,
    case_ids: Collection[str],
    *,
    metric: str = FITNESS,
    minimize: bool | None = None,
    split: str | None = None,
    sequential: bool = False,
) -> Comparison:
    """Compare two versions, given by ID, on exactly these cases. `split` only labels the result.

    `sequential` says that B's results were tested as they came in.
    """
    wanted = set(case_ids)
    of_a, of_b = (only(outcomes.attempts_of(db, each), wanted) for each in (a, b))
    sides = _Side(a, of_a, metric), _Side(b, of_b, metric)
    return _compare(db, *sides, outcomes.is_minimized(metric, minimize), split, sequential)


def compare_attempts(
    db: Connection, a: tuple[str, ByCase], b: tuple[str, ByCase], split: str | None
) -> Comparison:
    """Compare the fitness of two versions, each given as its ID and the attempts that count."""
    return _compare(db, _Side(*a, FITNESS), _Side(*b, FITNESS), False, split)


def gain(a: Outcome, b: Outcome, minimize: bool = False) -> float | None:
    """How much better B did on a case: infinite if just one side failed, and 0 for a tie.

    None means that the case tells nothing: a side has no result, or both failed with no score.
    """
    if not (a.is_tested and b.is_tested):
        return None
    if a.failed and b.failed:
        return None if a.value is None or b.value is None else 0.0
    if a.failed or a.value is None:
        return math.inf
    if b.failed or b.value is None:
        return -math.inf
    # Averaging rounds: three runs of 0.1 must tie with one.
    if math.isclose(a.value, b.value, rel_tol=1e-14):
        return 0.0
    return a.value - b.value if minimize else b.value - a.value


def _choose_metric(metric: str | None, sides: list[ByCase]) -> str:
    names = metrics.score_names(sides)
    if metric is not None:
        return metrics.checked(metric, names)
    if behind := metrics.behind_fitness(sides):
        if not set.intersection(*behind):
            a, b = map(min, behind)
            message = f"A's fitness is its score {a!r}, but B's is {b!r}. Choose a metric."
            raise InvalidInput(message, "metric")
        return metrics.most_common(behind)
    if len(names) > 1 and FITNESS not in names:
        message = f"These versions have no fitness. Choose a metric from {', '.join(names)}."
        raise InvalidInput(message, "metric")
    return next(iter(names), FITNESS)


class _Side:
    def __init__(self, wf_version_id: str, by_case: ByCase, metric: str) -> None:
        self.wf_version_id, self.by_case, self.metric = wf_version_id, by_case, metric
        every = {case: outcomes.outcome(attempts, metric) for case, attempts in by_case.items()}
        self.outcomes = {case: each for case, each in every.items() if each.is_tested}

    def score(self, case: str) -> float | None:
        return None if self.outcomes[case].failed else self.outcomes[case].value

    def example(self, case: str, *, highest: bool) -> str:
        """The invocation to show for a case: a failed one, or else the highest or lowest."""
        attempts = self.by_case[case]
        alone = [
            (outcomes.outcome([each], self.metric), each.wf_invocation_id) for each in attempts
        ]
        if self.outcomes[case].failed:
            return next(key for each, key in alone if each.failed)
        scored = [(each.value, key) for each, key in alone if each.value is not None]
        return (max if highest else min)(scored)[1]

    def summary(self, other: "_Side", cases: Collection[str], name: str | None) -> ComparedVersion:
        compared = [self.by_case[case] for case in cases]
        shared = self.outcomes.keys() & other.outcomes.keys()
        values = (self.outcomes[case].value for case in cases)
        return ComparedVersion(
            wf_version_id=self.wf_version_id,
            name=name,
            mean_score=outcomes.mean([value for value in values if value is not None]),
            mean_seconds=outcomes.mean_seconds(compared),
            invocations=sum(len(each) - outcomes.unscored(each, self.metric) for each in compared),
            unscored=sum(outcomes.unscored(each, self.metric) for each in self.by_case.values()),
            unmatched=len(self.outcomes) - len(shared),
            failed=sum(self.outcomes[case].failed for case in shared),
            **outcomes.cost_of_one_pass(compared)._asdict(),
        )


def _compare(
    db: Connection, a: _Side, b: _Side, minimize: bool, split: str | None, sequential: bool = False
) -> Comparison:
    gains = {
        case: found
        for case in sorted(a.outcomes.keys() & b.outcomes.keys())
        if (found := gain(a.outcomes[case], b.outcomes[case], minimize)) is not None
    }
    flipped = [
        _flip(case, a, b, gains[case] > 0, minimize)
        for case in sorted(gains, key=gains.__getitem__)
        if gains[case]
    ]
    won = sum(flip.won for flip in flipped)
    lost = len(flipped) - won
    # B less A, whichever direction is better. Adding zero turns a tie's -0.0 into 0.0.
    differences = [(-each if minimize else each) + 0.0 for each in gains.values()]
    differences = list(filter(math.isfinite, differences))
    names = version_names.name_of(db, (a.wf_version_id, b.wf_version_id))
    if sequential or _stopped_early(b, a):
        judgement = _judge_in_order(gains, b)
    elif _stopped_early(a, b):
        judgement = _judge_in_order(gains, a)
    else:
        judgement = _judge(won, lost, differences)
    return Comparison(
        a=a.summary(b, gains, names.get(a.wf_version_id)),
        b=b.summary(a, gains, names.get(b.wf_version_id)),
        cases=len(gains),
        won=won,
        lost=lost,
        tied=len(gains) - len(flipped),
        mean_difference=outcomes.mean(differences),
        flipped=flipped,
        metric=a.metric,
        minimize=minimize,
        split=split,
        **judgement._asdict(),
    )


def _flip(case: str, a: _Side, b: _Side, won: bool, minimize: bool) -> FlippedCase:
    b_is_higher = won != minimize
    shown = a.example(case, highest=not b_is_higher), b.example(case, highest=b_is_higher)
    return FlippedCase(case, a.score(case), b.score(case), *shown, won)


def _stopped_early(side: _Side, other: _Side) -> bool:
    """Whether a run with `stop_early` chose which of the other side's cases were compared."""
    has_mark = any(each.stop_early for attempts in side.by_case.values() for each in attempts)
    return has_mark and not side.by_case.keys() >= other.outcomes.keys()


class _Judgement(NamedTuple):
    interval: tuple[float, float] | None
    p_value: float
    verdict: Verdict
    sequential: bool


def _judge(won: int, lost: int, differences: Sequence[float]) -> _Judgement:
    """`won` and `lost` include failures. `differences` are of the cases that both sides scored."""
    p_value = significance.sign_test(won, lost)
    verdict: Verdict = "unclear" if p_value >= SIGNIFICANT else "better" if won > lost else "worse"
    return _Judgement(significance.interval(differences), p_value, verdict, False)


def _judge_in_order(gains: dict[str, float], drawn_by: _Side) -> _Judgement:
    """The usual p-value and interval do not hold where the results decided how many there are."""
    test = SequentialTest()
    for case in draw_order(drawn_by.wf_version_id, gains):
        test.add(gains[case])
    return _Judgement(None, test.p_value, test.verdict, True)

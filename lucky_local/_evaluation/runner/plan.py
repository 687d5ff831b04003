"""Working out, from what is stored, which tasks and scorers an evaluation still has to call."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import NamedTuple

from lucky_local._evaluation.runner.scorers import Scorer
from lucky_local._evaluation.scores import IS_LATEST_SQL

MARK = "lucky_evaluate"
"""The key of `extras` that marks an invocation made by `evaluate`."""

_ON_CASES = "i.wf_version_id = ? AND +i.dataset_record_id IS NOT NULL"
_INVOCATIONS = f"""SELECT dataset_record_id, wf_invocation_id, status, start_time, run_id,
        evaluator_id,
        coalesce(workflow_output, actual_output) IS NOT NULL,
        json_extract(extras, '$.{MARK}.repeat'), json_extract(extras, '$.{MARK}.task'),
        json_extract(extras, '$.{MARK}.reused')
    FROM "WorkflowInvocation" AS i WHERE {_ON_CASES}
    ORDER BY start_time DESC, wf_invocation_id DESC"""
_SCORES = f"""SELECT i.wf_invocation_id, "InvocationScore".evaluator_id, name, max({IS_LATEST_SQL})
    FROM "WorkflowInvocation" AS i CROSS JOIN "InvocationScore" USING (wf_invocation_id)
    WHERE {_ON_CASES} GROUP BY 1, 2, 3 ORDER BY min(score_id)"""


class Output(NamedTuple):
    """A completed invocation that counts as a result. `repeat` is None for a hand-written one."""

    wf_invocation_id: str
    repeat: int | None
    task_fingerprint: str | None
    can_be_scored: bool
    run_id: str | None
    evaluator_id: str | None
    """Whose score its fitness is."""


class Job(NamedTuple):
    """One call of the task, or with a `stored` invocation only the scoring of its output."""

    wf_version_id: str
    case_id: str
    repeat: int | None
    stored: str | None
    scorers: Sequence[Scorer]


class History:
    """What one version has stored on dataset cases. It holds IDs, and never an output."""

    def __init__(self, db: Connection, wf_version_id: str) -> None:
        self.wf_version_id = wf_version_id
        self.outputs: dict[str, list[Output]] = {}
        self.last_failure: dict[str, str] = {}
        self.left_running: dict[str, str] = {}
        """The case of each invocation that `evaluate` started and did not end."""
        self.copied: set[tuple[str, str]] = set()
        """Each reused invocation, with a run that has a copy of it."""
        self.score_names: dict[str, dict[str, None]] = defaultdict(dict)
        """By evaluator, in the order in which it gave them."""
        self._scored: dict[tuple[str, str], bool] = {}
        self._read_invocations(db)
        for invocation_id, evaluator_id, name, is_latest in db.execute(_SCORES, (wf_version_id,)):
            key = invocation_id, evaluator_id
            self._scored[key] = self._scored.get(key, True) and bool(is_latest)
            self.score_names[evaluator_id][name] = None

    def _read_invocations(self, db: Connection) -> None:
        found = db.execute(_INVOCATIONS, (self.wf_version_id,))
        for case, key, status, started, run_id, evaluator_id, has_output, *mark in found:
            repeat, task, original = mark
            if original:
                self.copied.add((original, run_id))
            elif status == "completed":
                outputs = self.outputs.setdefault(case, [])
                if repeat is None or all(newer.repeat != repeat for newer in outputs):
                    can_be_scored = bool(has_output) or repeat is not None
                    outputs.append(Output(key, repeat, task, can_be_scored, run_id, evaluator_id))
            elif status == "running" and repeat is not None:
                self.left_running[key] = case
            elif status == "failed":
                self.last_failure.setdefault(case, started)

    def with_other_fitness(self, case_ids: Iterable[str], first: Scorer) -> Iterator[str]:
        """The outputs that have a score by `first`, and another scorer's as their fitness."""
        for case in case_ids:
            for output in self.outputs.get(case, ()):
                is_scored = self._scored.get((output.wf_invocation_id, first.evaluator_id))
                if is_scored and output.evaluator_id != first.evaluator_id:
                    yield output.wf_invocation_id

    def scoring_jobs(
        self, case: str, outputs: Sequence[Output], scorers: Sequence[Scorer]
    ) -> Iterator[Job]:
        for output in outputs:
            key = output.wf_invocation_id
            missing = [each for each in scorers if not self._scored.get((key, each.evaluator_id))]
            if missing and output.can_be_scored:
                yield Job(self.wf_version_id, case, output.repeat, key, missing)


@dataclass
class Plan:
    """`jobs` has each case's work, in the order in which it is started."""

    jobs: dict[str, list[Job]] = field(default_factory=dict)
    reused: list[Output] = field(default_factory=list)


def make_plan(
    case_ids: Sequence[str],
    history: History,
    baseline: History | None,
    scorers: Sequence[Scorer],
    *,
    repeats: int,
    rerun: bool,
) -> Plan:
    """The baseline's outputs are scored too, so that the same code has judged both sides."""
    plan = Plan()
    for case in case_ids:
        outputs = history.outputs.get(case, [])
        by_repeat = {each.repeat: each for each in outputs}
        hand_written = [x for x in outputs if x.repeat is None and (x.can_be_scored or not scorers)]
        jobs = []
        for repeat in range(repeats):
            stored = by_repeat.get(repeat) or (hand_written.pop(0) if hand_written else None)
            if stored and not rerun:
                plan.reused.append(stored)
            else:
                jobs.append(Job(history.wf_version_id, case, repeat, None, scorers))
        replaced = {job.repeat for job in jobs}
        jobs += history.scoring_jobs(
            case, [x for x in outputs if x.repeat not in replaced], scorers
        )
        if baseline:
            jobs += baseline.scoring_jobs(case, baseline.outputs.get(case, ()), scorers)
        plan.jobs[case] = jobs
    return plan

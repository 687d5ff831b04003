"""Loads how each version did in one run, for the answers that are built on its ranking."""

from sqlite3 import Connection

from lucky_local._evaluation import outcomes
from lucky_local._evaluation.outcomes import FITNESS, ByCase, Outcome
from lucky_local._evolution.optimiser_ranking import ranked_attempts
from lucky_local._evolution.rankings import (
    VersionScore,
    choose_split,
    rank_attempts,
    version_scores,
)
from lucky_local._evolution.runs import RUNS
from lucky_local._recording import version_names
from lucky_local._recording.invocations import INVOCATIONS
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query

_CASES = """SELECT DISTINCT +dataset_record_id FROM "WorkflowInvocation"
    WHERE run_id = ? AND +dataset_record_id IS NOT NULL"""


class RunResults:
    """A run's results, with the same split and the same order as `top_versions`.

    `ranking` has the versions with a result on the split, best first. `cases` are the dataset
    cases that the run used, in any split.
    """

    def __init__(self, db: Connection, run_id: str, split: str | None) -> None:
        self.run = rows.load(db, RUNS, run_id)
        query = Query(INVOCATIONS, run_id=run_id)
        self.chosen = choose_split(db, query, split)
        self.cases: set[str] = {case for (case,) in db.execute(_CASES, query.parameters)}
        found = list(
            outcomes.attempts_by_version(
                db, query.condition, query.parameters, named_scores=False, in_run=True
            )
        )
        self.attempts = {version.wf_version_id: version.by_case for version in found}
        self._entries = rank_attempts(db, found, self.chosen, run_id)
        self.ranking = {each.wf_version_id: each for each in self._entries if each.tested}
        self.names = version_names.name_of(db, self.attempts)

    @property
    def best(self) -> str | None:
        return next((key for key, each in self.ranking.items() if each.values), None)

    def top_versions(self, db: Connection) -> list[VersionScore]:
        return version_scores(db, self._entries, self.chosen, self.run.run_id)

    def score(self, wf_version_id: str | None) -> float | None:
        tally = self.ranking.get(wf_version_id or "")
        return tally.mean if tally else None

    def on_split(self, wf_version_id: str) -> ByCase:
        return ranked_attempts(self.attempts.get(wf_version_id, {}), self.chosen)

    def case_outcomes(self, wf_version_id: str) -> dict[str, Outcome]:
        """A version's results on dataset cases, in every split. A minibatch is the last resort."""
        every = self.attempts.get(wf_version_id, {}) | self.on_split(wf_version_id)
        by_case = outcomes.only(every, self.cases)
        found = {case: outcomes.outcome(attempts, FITNESS) for case, attempts in by_case.items()}
        return {case: outcome for case, outcome in found.items() if outcome.is_tested}

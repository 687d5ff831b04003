"""Makes the ranking of a run agree with that of the optimiser which recorded it.

An optimiser may count a repeated example twice, validate a candidate twice, or take a score from
its cache, so its own score decides. The view `lucky_generation_stats` repeats these rules.
"""

from sqlite3 import Connection

from lucky_local._evaluation import outcomes
from lucky_local._evaluation.outcomes import ByCase
from lucky_local._evaluation.ranking_rule import T
from lucky_local._evaluation.splits import Selection
from lucky_schema.tables.scores import SCORE_VALUE
from lucky_schema.tables.workflows import LARGEST_SCORE

_SCORES = """SELECT wf_version_id, score FROM "Proposal"
    WHERE run_id = :run AND score IS NOT NULL AND coalesce(generation_id = :generation, 1)
    ORDER BY position, proposal_id"""
_HAS_NO_CASES = """SELECT
    EXISTS (SELECT 1 FROM "Proposal" WHERE run_id = :run AND score IS NOT NULL)
    AND NOT EXISTS (SELECT 1 FROM "WorkflowInvocation"
        WHERE run_id = :run AND +dataset_record_id IS NOT NULL)"""


def scores_whole_versions(db: Connection, run_id: str) -> bool:
    """Whether the optimiser's evaluations have no cases, so that one of them is a full test."""
    return bool(db.execute(_HAS_NO_CASES, {"run": run_id}).fetchone()[0])


def ranked_attempts(by_case: ByCase, chosen: Selection) -> ByCase:
    """The attempts on the chosen cases. A minibatch is no validation, even on the same cases."""
    by_case = outcomes.only(by_case, chosen)
    if not chosen.is_validation:
        return by_case
    return {
        case: kept
        for case, attempts in by_case.items()
        if (kept := [each for each in attempts if not each.in_minibatch])
    }


def as_the_optimiser_ranked(
    db: Connection,
    ranking: list[T],
    chosen: Selection,
    run_id: str,
    generation_id: str | None = None,
) -> list[T]:
    """Put first the versions that the optimiser scored, and make its best score their mean.

    Among equal scores, the earliest proposal wins.
    """
    if not chosen.is_validation:
        return ranking
    found = db.execute(_SCORES, {"run": run_id, "generation": generation_id})
    proposed = [(key, SCORE_VALUE.decode(stored)) for key, stored in found]
    valid = [(key, float(score)) for key, score in proposed if abs(score) < LARGEST_SCORE]
    others, first = {each.wf_version_id: each for each in ranking}, []
    for key, score in sorted(valid, key=lambda each: -each[1]):
        if key in others and others[key].values:
            others[key].mean = score
            first.append(others.pop(key))
    return [*first, *others.values()]

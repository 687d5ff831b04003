"""Evaluators, their evals, and people's feedback."""

from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import Write
from lucky_local._recording.workflows import NEWEST_FIRST
from lucky_schema.catalog import table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.kinds import Timestamp
from lucky_schema.tables import Evaluator, Feedback, WorkflowInvocationEval

EVALUATORS = table_of(Evaluator)
EVALS = table_of(WorkflowInvocationEval)
FEEDBACK = table_of(Feedback)


def create_evaluator(
    *,
    name: str,
    evaluator_id: str | None = None,
    config: Any = None,
    rubric: Any = None,
    clerk_id: str | None = None,
    created_at: Timestamp | None = None,
) -> Write[Evaluator]:
    draft = EVALUATORS.new(locals())
    db = yield
    return rows.create(db, EVALUATORS, draft)


def load_evaluator(db: Connection, evaluator_id: str) -> Evaluator:
    return rows.load(db, EVALUATORS, evaluator_id)


def list_evaluators(
    db: Connection, *, name: str | None = None, limit: int | None = None, offset: int = 0
) -> list[Evaluator]:
    """Newest first."""
    return Query(EVALUATORS, name=name).rows(db, NEWEST_FIRST, limit, offset)


def create_eval(
    *,
    wf_inv_id: str | None = None,
    wf_inv_eval_id: str | None = None,
    accuracy: float | None = None,
    feedback: str | None = None,
    created_at: Timestamp | None = None,
) -> Write[WorkflowInvocationEval]:
    """Judge an invocation, which may be a teammate's."""
    draft = EVALS.new(locals())
    db = yield
    return rows.create(db, EVALS, draft)


def load_eval(db: Connection, wf_inv_eval_id: str) -> WorkflowInvocationEval:
    return rows.load(db, EVALS, wf_inv_eval_id)


def list_evals(
    db: Connection, wf_inv_id: str | None = None, *, limit: int | None = None, offset: int = 0
) -> list[WorkflowInvocationEval]:
    """Newest first."""
    return Query(EVALS, wf_inv_id=wf_inv_id).rows(db, NEWEST_FIRST, limit, offset)


def create_feedback(
    *,
    content: str,
    feedback_id: str | None = None,
    context: str | None = None,
    status: str | None = None,
    clerk_id: str | None = None,
    created_at: Timestamp | None = None,
) -> Write[Feedback]:
    draft = FEEDBACK.new(locals())
    db = yield
    return rows.create(db, FEEDBACK, draft)


def load_feedback(db: Connection, feedback_id: str) -> Feedback:
    return rows.load(db, FEEDBACK, feedback_id)


def list_feedback(
    db: Connection,
    *,
    status: str | None = None,
    clerk_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Feedback]:
    """Newest first."""
    return Query(FEEDBACK, status=status, clerk_id=clerk_id).rows(db, NEWEST_FIRST, limit, offset)

"""Evaluators, their evals, and people's feedback."""

from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import Write, store_method
from lucky_local._recording.workflows import NEWEST_FIRST
from lucky_schema.catalog import table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.kinds import Timestamp
from lucky_schema.tables import Evaluator, Feedback, WorkflowInvocationEval
from lucky_sync.local import owners

EVALUATORS = table_of(Evaluator)
EVALS = table_of(WorkflowInvocationEval)
FEEDBACK = table_of(Feedback)


@store_method("evaluators.create")
def create_evaluator(
    *,
    name: str,
    evaluator_id: str | None = None,
    config: Any = None,
    rubric: Any = None,
    clerk_id: str | None = None,
    created_at: Timestamp | None = None,
) -> Write[Evaluator]:
    """Describe a way of scoring outputs, which invocations can name in `evaluator_id`."""
    draft = EVALUATORS.new(locals())
    db = yield
    return rows.create(db, EVALUATORS, draft)


@store_method("evaluators.load")
def load_evaluator(db: Connection, evaluator_id: str) -> Evaluator:
    """Return the evaluator with this ID, or raise `NotFound`."""
    return rows.load(db, EVALUATORS, evaluator_id)


@store_method("evaluators.list")
def list_evaluators(
    db: Connection,
    *,
    name: str | None = None,
    owner: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Evaluator]:
    """List the evaluators, newest first. `owner` is "me", or a teammate's email address."""
    query = owners.restrict(db, Query(EVALUATORS, name=name), owner)
    return query.rows(db, NEWEST_FIRST, limit, offset)


@store_method("evals.create")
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


@store_method("evals.load")
def load_eval(db: Connection, wf_inv_eval_id: str) -> WorkflowInvocationEval:
    """Return the eval with this ID, or raise `NotFound`."""
    return rows.load(db, EVALS, wf_inv_eval_id)


@store_method("evals.list")
def list_evals(
    db: Connection, wf_inv_id: str | None = None, *, limit: int | None = None, offset: int = 0
) -> list[WorkflowInvocationEval]:
    """List evals, of one invocation or of all, newest first."""
    return Query(EVALS, wf_inv_id=wf_inv_id).rows(db, NEWEST_FIRST, limit, offset)


@store_method("feedback.create")
def create_feedback(
    *,
    content: str,
    feedback_id: str | None = None,
    context: str | None = None,
    status: str | None = None,
    clerk_id: str | None = None,
    created_at: Timestamp | None = None,
) -> Write[Feedback]:
    """Store a person's free-text note."""
    draft = FEEDBACK.new(locals())
    db = yield
    return rows.create(db, FEEDBACK, draft)


@store_method("feedback.load")
def load_feedback(db: Connection, feedback_id: str) -> Feedback:
    """Return the feedback note with this ID, or raise `NotFound`."""
    return rows.load(db, FEEDBACK, feedback_id)


@store_method("feedback.list")
def list_feedback(
    db: Connection,
    *,
    status: str | None = None,
    clerk_id: str | None = None,
    owner: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Feedback]:
    """List the feedback notes that match the filters, newest first.

    `owner` is "me", or a teammate's email address.
    """
    query = owners.restrict(db, Query(FEEDBACK, status=status, clerk_id=clerk_id), owner)
    return query.rows(db, NEWEST_FIRST, limit, offset)
